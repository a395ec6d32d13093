"""All that the model is told. Every part of it is redacted here."""

import re
from collections import deque

from kernelgate.feedback.redact import Redactor
from kernelgate.feedback.text import shorten
from kernelgate.schemas.executions import Execution
from kernelgate.schemas.refine import RefineRequest

CHARS_PER_TOKEN = 3
"""A low estimate, for use until the endpoint reports its own count."""

_REMEMBERED = 3
"""How many of the latest attempts a prompt retells."""
_QUOTED_CHARS = 1000
_REPEATED_TASK_CHARS = 1000

Messages = list[dict[str, str]]


def estimated_tokens(messages: Messages) -> int:
    return sum(len(message["content"]) for message in messages) // CHARS_PER_TOKEN


class PromptBuilder:
    """Builds the messages for the model from the task and the latest attempts.

    An attempt is retold as a fenced block even if it came as a tool call: every server takes that.
    The last message always ends with the task. A server that shortens a prompt without saying so,
    as Ollama does, drops the first messages, and then the start of what is left.
    """

    def __init__(
        self, request: RefineRequest, language: str, redactor: Redactor, feedback_chars: int
    ) -> None:
        self.session_state = ""
        self._language = language
        self.redactor = redactor
        self._feedback_chars = feedback_chars
        self._turns: deque[tuple[str, str]] = deque(maxlen=_REMEMBERED)
        self._last_error: tuple[str, str] | None = None
        self._repeats = 0
        self._task = request.task
        if request.check:
            self._task += "\n\nThis check will run after your code. Do not include it:\n"
            self._task += self._fenced(request.check)

    def messages(self) -> Messages:
        system = (
            f"You write {self._language} code. It runs as one notebook cell, in a sandbox with no "
            "network and no keyboard input. Reply with the whole program in one fenced block."
        )
        state = f"{self.session_state}\n\nThe task:\n" if self.session_state else ""
        is_said_once = self._turns and len(self._task) > _REPEATED_TASK_CHARS
        task = "My last message ends with the task." if is_said_once else self._task
        said = [("system", system), ("user", state + task)]
        for reply, feedback in self._turns:
            said += [("assistant", reply), ("user", feedback)]
        if self._turns:
            said[-1] = ("user", f"{said[-1][1]}\n\nThe task, in {self._language}:\n{self._task}")
        return self._redacted(said)

    def task_alone(self) -> Messages:
        """Returns a prompt that holds only the task, so that its tokens can be counted.

        Its system message is there to displace the endpoint's default one.
        """
        return self._redacted([("system", "."), ("user", self._task)])

    def _redacted(self, said: list[tuple[str, str]]) -> Messages:
        return [{"role": role, "content": self.redactor.text(text)} for role, text in said]

    def shrink(self) -> bool:
        """Drops the part that is needed least. Returns False if nothing more can go."""
        if len(self._turns) > 1:
            self._turns.popleft()
        elif self.session_state:
            self.session_state = ""
        else:
            return False
        return True

    def no_code(self, reply: str, problem: str) -> None:
        """Adds a turn in which the model sent no usable code."""
        quoted = shorten(self.redactor.text(reply), _QUOTED_CHARS).strip()
        self._turns.append((quoted or "(nothing)", problem))

    def failed(self, code: str, execution: Execution, check: Execution | None, left: int) -> None:
        """Adds a failed attempt and its feedback. `left` is the number of attempts that remain."""
        if check is None:
            told = f"The code failed:\n{self._feedback(execution, left)}"
        else:
            told = f"The code ran:\n{self._feedback(execution, left)}\n\n"
            told += f"But the check failed:\n{self._feedback(check, left)}"
        told += "\n\nAll that it did has been undone. Send the whole program again, corrected."
        self._turns.append((self._fenced(code), told))

    def _feedback(self, execution: Execution, left: int) -> str:
        """Renders feedback with the loop's own counts, since the session's would mislead."""
        error = execution.error
        if error:
            same = self._last_error == (error.name, error.message)
            self._last_error = error.name, error.message
            self._repeats = self._repeats + 1 if same else 1
            error = error.model_copy(update={"repeats": self._repeats})
        retold = execution.model_copy(
            update={"version": None, "state_change": None, "error": error, "iterations_left": left}
        )
        return self.redactor.execution(retold, self._feedback_chars).feedback

    def _fenced(self, code: str) -> str:
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
        return f"{fence}{self._language}\n{code}\n{fence}"
