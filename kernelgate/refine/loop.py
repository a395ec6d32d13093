"""Drives one refinement: asks a model for code, runs it, and sends back why it failed."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass

from kernelgate.errors import NotFound, NotRestorable, OverQuota, Refusal, SessionEnded
from kernelgate.feedback.parts import headline
from kernelgate.feedback.redact import Redactor
from kernelgate.refine import session_state
from kernelgate.refine.model import BrokenToolCall, Model, PromptTooLong
from kernelgate.refine.prompts import CHARS_PER_TOKEN, Messages, PromptBuilder, estimated_tokens
from kernelgate.refine.replies import NoCode, OnlyReasoning, Reply
from kernelgate.refine.stopping import RefinementStop, StopSignal
from kernelgate.refine.trials import Trials
from kernelgate.schemas import operations as op
from kernelgate.schemas.executions import Execution
from kernelgate.schemas.refine import Attempt, Refinement, RefineRequest, Trial
from kernelgate.schemas.sessions import Caller, SecretScope
from kernelgate.schemas.tries import Try
from kernelgate.service.interface import Service
from kernelgate.settings import Settings

_SHORTEST_REPLY_TOKENS = 32
_PROBLEM_CHARS = 300
_BROKEN_CALL = "The tool call was cut off or malformed. Send shorter code, in one fenced block."
_SHORTEST_CUT_PROMPT_TOKENS = 1000
"""Ollama cuts a prompt to at least half of its context, whose smallest default was 2,048 tokens."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Dependencies:
    """The service, settings, model and redactor that all loops share."""

    service: Service
    settings: Settings
    model: Model
    redactor: Redactor


@dataclass(frozen=True)
class Job:
    """One refinement's request, with its caller and the bounds that apply to it."""

    caller: Caller
    request: RefineRequest
    language_names: Collection[str]
    max_iterations: int
    max_tokens: int
    timeout_s: float


class RefinementLoop:
    """Asks the model for code and tries it, until an attempt passes or a bound is reached.

    It changes `state` as it goes, and calls `publish` to store each change.
    """

    def __init__(
        self,
        dependencies: Dependencies,
        job: Job,
        state: Refinement,
        publish: Callable[[], Awaitable[None]],
    ) -> None:
        self.stop_signal = StopSignal()
        self._dependencies = dependencies
        self._job = job
        self._state = state
        self._publish = publish
        self._trials = Trials(dependencies.service, job.caller, state.session_id, self.stop_signal)
        self._prompt = PromptBuilder(
            job.request, state.language, dependencies.redactor, dependencies.settings.feedback_chars
        )
        self._has_asked = False
        self._offers_tool = True
        self._last_problem: NoCode | None = None
        self._task_tokens: int | None = None

    async def run(self) -> None:
        """Runs the loop, and closes `state` with a stop reason whatever happens."""
        seconds = self._job.timeout_s
        timer = asyncio.get_running_loop().call_later(
            seconds, self.stop_signal.set, "time", f"The time of {seconds:g} s ran out."
        )
        try:
            stop = await self._iterate()
        except Exception as error:
            stop = _as_stop(error)
        timer.cancel()
        self._state.close(stop.reason, str(stop))

    async def _iterate(self) -> RefinementStop:
        most = self._job.max_iterations
        for number in range(1, most + 1):
            await self._trials.require_ready()
            given = self._job.request.code if number == 1 else None
            code = given if given and given.strip() else await self._generate_code(number)
            if code and (tried := await self._attempt(number, code)).kept is not None:
                self._state.check_stays = tried.check_stays
                stays = " The check was not undone." if tried.check_stays else ""
                return RefinementStop("passed", f"Attempt {number} passed.{stays}")
            self.stop_signal.raise_if_set()
        return RefinementStop("iterations", f"No attempt passed, of the {most} allowed.")

    async def _generate_code(self, number: int) -> str | None:
        """Asks the model for the next attempt's code. Returns None if its reply held none."""
        if not self._has_asked:
            self._has_asked = True
            self._prompt.session_state = await self._describe_session()
        try:
            reply = await self._ask_within_context()
            code = reply.code(self._job.language_names)
        except BrokenToolCall:
            self._offers_tool = False
            await self._note_no_code(number, "", NoCode(_BROKEN_CALL))
            return None
        except NoCode as problem:
            await self._note_no_code(number, reply.text, problem)
            return None
        self._last_problem = None
        for earlier in self._state.attempts:
            if earlier.code and _normalized(earlier.code) == _normalized(code):
                raise RefinementStop("repeated", f"The model sent attempt {earlier.number} again.")
        return code

    async def _describe_session(self) -> str:
        dependencies = self._dependencies
        # A small allowance of tokens goes to the task and the replies first.
        limit = min(dependencies.settings.model.state_chars, self._job.max_tokens // 2)
        if not limit:
            return ""
        return await session_state.describe(
            dependencies.service,
            self._job.caller,
            self._state.session_id,
            dependencies.redactor,
            limit,
        )

    async def _note_no_code(self, number: int, said: str, problem: NoCode) -> None:
        """Records a reply without code as a failed attempt, and tells the model the problem."""
        self._prompt.no_code(said, str(problem))
        attempt = Attempt(number=number, code=None, feedback=str(problem), passed=False)
        attempt.problem = attempt.feedback
        self._state.attempts.append(attempt)
        await self._publish()
        if isinstance(problem, OnlyReasoning) and isinstance(self._last_problem, OnlyReasoning):
            raise RefinementStop(
                "tokens",
                "Twice in a row, the model spent its reply's tokens on reasoning. "
                "Lower reasoning_effort, or have the operator raise model.reply_tokens.",
            )
        self._last_problem = problem

    async def _ask_within_context(self) -> Reply:
        """Asks the model, and shrinks the prompt for as long as it overflows the context."""
        while True:
            try:
                return await self._ask()
            except PromptTooLong:
                if not self._prompt.shrink():
                    raise

    async def _ask(self) -> Reply:
        dependencies, state, job = self._dependencies, self._state, self._job
        if (await dependencies.service.access.standing(job.caller)).revoked:
            raise RefinementStop("cancelled", "Its key was revoked.")
        self.stop_signal.raise_if_set()
        scope = SecretScope(session_id=state.session_id)
        secrets = await dependencies.service.secret_values(job.caller, scope)
        self._prompt.redactor = await asyncio.to_thread(dependencies.redactor.including, secrets)
        most = dependencies.settings.model.reply_tokens
        reply = await self._call_model(self._prompt.messages(), most, tools=self._offers_tool)
        await self._require_whole_task(reply.tokens_read_by_ollama or 0)
        return reply

    async def _require_whole_task(self, tokens_read: int) -> None:
        """Raises if the model read fewer tokens than the task has, which ends the prompt.

        Only the endpoint can count them, so a task that may be that long is once sent alone.
        """
        alone = self._prompt.task_alone()
        most_tokens = sum(len(message["content"].encode()) for message in alone)
        if not _SHORTEST_CUT_PROMPT_TOKENS <= tokens_read <= most_tokens:
            return
        if self._task_tokens is None:
            counted = await self._call_model(alone, 1, tools=False)
            self._task_tokens = counted.tokens_read_by_ollama or 0
        if tokens_read <= self._task_tokens:
            raise PromptTooLong(
                "model_error",
                f"Ollama cut the prompt to {tokens_read} tokens, so the model did not get the "
                "whole task. Shorten the task and the check, or have the operator raise "
                "OLLAMA_CONTEXT_LENGTH.",
            )

    async def _call_model(self, messages: Messages, reply_tokens: int, *, tools: bool) -> Reply:
        """Calls the model within the job's and the API key's token limits, and charges both."""
        dependencies, state, job = self._dependencies, self._state, self._job
        prompt = estimated_tokens(messages)
        room = job.max_tokens - state.tokens - prompt
        if room < _SHORTEST_REPLY_TOKENS:
            raise RefinementStop(
                "tokens", f"Too few of the {job.max_tokens} tokens are left for a call."
            )
        most = min(room, reply_tokens)
        service = dependencies.service
        try:
            least = prompt + min(most, _SHORTEST_REPLY_TOKENS)
            reserved = await service.call(job.caller, op.ReserveTokens(least, prompt + most))
        except OverQuota as refusal:
            raise RefinementStop("tokens", _sentence(refusal)) from None
        call = dependencies.model.complete(
            messages, reserved - prompt, tools=tools, effort=job.request.reasoning_effort
        )
        # A call that was abandoned, or whose reply was lost, may have used all that it could.
        used = reserved
        try:
            reply = await self.stop_signal.run_until_set(call)
            guess = prompt + len(reply.choices[0].model_dump_json()) // CHARS_PER_TOKEN
            used = (reply.usage and reply.usage.total_tokens) or guess
            state.tokens += used
            return reply
        except BrokenToolCall:
            state.tokens += used
            raise
        except RefinementStop as stop:
            used = 0 if stop.reason == "model_error" else used
            raise
        finally:
            await service.call(job.caller, op.SettleTokens(reserved, used))

    async def _attempt(self, number: int, code: str) -> Try:
        """Runs the code and its check as a try, and adds a failure to the next prompt.

        It raises `RefinementStop` if the attempt was lost or refused, or passed but was not kept.
        """
        state, attempt = self._state, Attempt(number=number, code=code)
        state.attempts.append(attempt)
        state.code = code
        await self._publish()
        tried = await self._trials.run(code, self._job.request.check or None, state.snippet)
        ran = tried.attempts[0] if tried.attempts else None
        if ran:
            _record(attempt, ran)
            attempt.check = _record(Trial(), ran.check) if ran.check else None
        attempt.passed = tried.kept is not None
        await self._publish()
        if attempt.passed:
            return tried
        self.stop_signal.raise_if_set()
        if ran is None or ran.version is None or (ran.check or ran).status == "lost":
            fault = (ran.check or ran) if ran else tried
            why = fault.error.message if fault.error else ""
            raise RefinementStop("lost" if fault.status == "lost" else "refused", why)
        if ran.passed:
            why = tried.error.message if tried.error else " ".join(tried.warnings)
            raise RefinementStop("refused", f"Attempt {number} passed, but it was not kept. {why}")
        self._prompt.failed(code, ran, ran.check, self._job.max_iterations - number)
        return tried


def _record(trial: Trial, execution: Execution) -> Trial:
    """Copies an execution's outcome into the trial, and returns the trial."""
    trial.execution_id, trial.version = execution.id, execution.version
    trial.status, trial.feedback = execution.stored_status, execution.feedback
    trial.problem = headline(execution).partition("\n")[0][:_PROBLEM_CHARS]
    return trial


def _normalized(code: str) -> list[str]:
    return [line.rstrip() for line in code.splitlines() if line.strip()]


def _sentence(refusal: Refusal) -> str:
    return f"{str(refusal)[:1].upper()}{str(refusal)[1:]}."


def _as_stop(error: Exception) -> RefinementStop:
    if isinstance(error, RefinementStop):
        return error
    if not isinstance(error, Refusal):
        log.error("a refinement failed", exc_info=error)
        return RefinementStop("lost", "The server failed; its log has the cause.")
    sentence = _sentence(error)
    if isinstance(error, SessionEnded | NotFound):
        return RefinementStop("session_ended", sentence)
    if isinstance(error, NotRestorable):
        return RefinementStop("not_restorable", sentence)
    return RefinementStop("lost" if error.status >= 500 else "refused", sentence)
