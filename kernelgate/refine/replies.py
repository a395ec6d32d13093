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
    """Its message tells the model what to do instead."""


class _Function(BaseModel):
    arguments: str | dict[str, Any] = ""


class _ToolCall(BaseModel):
    function: _Function = _Function()


class _Part(BaseModel):
    text: str = ""


class _Message(BaseModel):
    content: str | list[_Part] | None = None
    tool_calls: list[_ToolCall] | None = None


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None


class _Usage(BaseModel):
    total_tokens: int | None = Field(None, ge=0)


class _Arguments(BaseModel):
    code: str


class Reply(BaseModel):
    """Only what the loop reads, since compatible servers differ in the rest."""

    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage | None = None

    @property
    def text(self) -> str:
        """Without the reasoning that some models write first."""
        content = self.choices[0].message.content or ""
        whole = content if isinstance(content, str) else "".join(part.text for part in content)
        return whole.rpartition("</think>")[2]

    def code(self, language_names: Collection[str]) -> str:
        choice = self.choices[0]
        cut_off = choice.finish_reason == "length"
        code = next(_called(choice.message), "") or _fenced(self.text, language_names, cut_off)
        if len(code.encode()) > MAX_CODE_BYTES or (cut_off and not code):
            raise NoCode("The reply was too long. Send shorter code, and nothing else.")
        if not code:
            raise NoCode("The reply held no code. Send the whole program in one fenced block.")
        return code


def _called(message: _Message) -> Iterator[str]:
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
    """The longest block in the language: the others are mostly examples of use or of output."""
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
    if opened and cut_off:
        # Half a program may well run, and do half of something.
        blocks.pop()
    named = [lines for tag, lines in blocks if tag in language_names]
    candidates = named or [lines for tag, lines in blocks if not tag]
    codes = (textwrap.dedent("\n".join(lines)).strip("\n").rstrip() for lines in candidates[::-1])
    return max(codes, key=len, default="")
