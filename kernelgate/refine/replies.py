"""Finds the code in a chat completion: in a tool call, or else in a fenced block."""

import json
import re
import textwrap
from collections.abc import Collection, Iterator
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from kernelgate.schemas.executions import MAX_CODE_BYTES

_FENCE = re.compile(r"[ \t]*(`{3,}|~{3,})[ \t]*([^`\s]*+)[^`]*")


class NoCode(ValueError):
    """The reply holds no usable code. The message tells the model what to do instead."""


class OnlyReasoning(NoCode):
    """The model thought until its tokens were gone."""


class _Function(BaseModel):
    """The function of a tool call. Some servers send its arguments as an object, not as text."""

    arguments: str | dict[str, Any] = ""


class _ToolCall(BaseModel):
    """A tool call in the model's message."""

    function: _Function = _Function()


class _Part(BaseModel):
    """One part of a message whose content is a list."""

    text: str = ""


class _Message(BaseModel):
    """The model's message. Servers differ in the name of the field for reasoning."""

    content: str | list[_Part] | None = None
    tool_calls: list[_ToolCall] | None = None
    reasoning: Any = None
    reasoning_content: Any = None


class _Choice(BaseModel):
    """One completion, and why it ended."""

    message: _Message
    finish_reason: str | None = None


class _CompletionDetails(BaseModel):
    """OpenAI's breakdown of the reply's tokens."""

    reasoning_tokens: int | None = None


class _Usage(BaseModel):
    """The tokens that the endpoint counted."""

    total_tokens: int | None = Field(None, ge=0)
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    completion_tokens_details: _CompletionDetails | None = None


class _Arguments(BaseModel):
    """The arguments of a call to `execute_code`."""

    code: str


class Reply(BaseModel):
    """A chat completion, with only the fields that the loop reads. Servers differ in the rest."""

    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage | None = None
    system_fingerprint: Any = None

    @property
    def tokens_read_by_ollama(self) -> int | None:
        """How much of the prompt the model got, if the endpoint is Ollama, which may cut it."""
        is_ollama = self.system_fingerprint == "fp_ollama"
        return self.usage.prompt_tokens if is_ollama and self.usage else None

    @property
    def text(self) -> str:
        """The reply's text, without the reasoning that some models write first."""
        answer = self._content.rpartition("</think>")[2]
        # Reasoning that was cut off has no closing tag, and the code in it is only a draft.
        return "" if answer.lstrip().startswith("<think>") else answer

    @property
    def _content(self) -> str:
        content = self.choices[0].message.content or ""
        return content if isinstance(content, str) else "".join(part.text for part in content)

    @property
    def _is_mostly_reasoning(self) -> bool:
        """Whether reasoning took most of the reply. OpenAI only counts it, and others send it."""
        message, usage = self.choices[0].message, self.usage or _Usage(total_tokens=None)
        details = usage.completion_tokens_details
        if details and details.reasoning_tokens and usage.completion_tokens:
            return 2 * details.reasoning_tokens > usage.completion_tokens
        answer = self.text.strip() + "".join(
            str(call.function.arguments) for call in message.tool_calls or ()
        )
        thought = len(str(message.reasoning or message.reasoning_content or ""))
        thought += len(self._content) - len(self.text)
        return thought > len(answer) or not (answer or message.tool_calls)

    def code(self, language_names: Collection[str]) -> str:
        """Returns the code in the reply, or raises `NoCode`."""
        choice = self.choices[0]
        cut_off = choice.finish_reason == "length"
        code = next(_called(choice.message), "") or _fenced(self.text, language_names, cut_off)
        if cut_off and not code and self._is_mostly_reasoning:
            raise OnlyReasoning(
                "Reasoning used up the reply's tokens. Think briefly, then send the program."
            )
        if len(code.encode()) > MAX_CODE_BYTES or (cut_off and not code):
            raise NoCode("The reply was too long. Send shorter code, and nothing else.")
        if not code:
            raise NoCode("The reply held no code. Send the whole program in one fenced block.")
        return code


def _called(message: _Message) -> Iterator[str]:
    """Yields the code of each well-formed tool call in the message."""
    for call in message.tool_calls or ():
        given = call.function.arguments
        try:
            text = given if isinstance(given, str) else json.dumps(given)
            code = _Arguments.model_validate_json(text).code
        except ValidationError:
            continue
        if code.strip():
            yield code


def _fenced(text: str, language_names: Collection[str], cut_off: bool) -> str:
    """Returns the longest block in the language. Others are mostly examples of use or of output."""
    blocks: list[tuple[str, list[str]]] = []
    opened = None
    for line in text.replace("\r\n", "\n").split("\n"):
        fence = _FENCE.fullmatch(line)
        if opened is None and fence:
            opened = fence[1]
            blocks.append((fence[2].lower(), []))
        elif opened and fence and fence[1].startswith(opened) and not fence[2]:
            opened = None
        elif opened:
            blocks[-1][1].append(line)
    named = [lines for tag, lines in blocks if tag in language_names]
    candidates = named or [lines for tag, lines in blocks if not tag]
    longest = max(candidates[::-1], key=lambda lines: len(_joined(lines)), default=[])
    # Half a program may well run, and do half of something. An example before it is no substitute.
    return "" if opened and cut_off and longest is blocks[-1][1] else _joined(longest)


def _joined(lines: list[str]) -> str:
    return textwrap.dedent("\n".join(lines)).strip("\n").rstrip()
