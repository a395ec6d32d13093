"""Describes what a session already holds, as a short, redacted text for the model."""

import asyncio
import re
from dataclasses import dataclass

from pydantic import BaseModel, ValidationError

from kernelgate.errors import Conflict
from kernelgate.feedback.redact import Redactor
from kernelgate.feedback.text import clip, fair_shares, plain, shorten
from kernelgate.schemas.executions import Variable, VersionDetail
from kernelgate.schemas.files import FilePage, FileQuery
from kernelgate.schemas.sessions import Caller
from kernelgate.service.interface import Service
from kernelgate.service.questions import ask_kernel

_VARIABLES = 100
_FILES = 50
_CELLS = 5
_LINE_CHARS = 1500
_TEXT_TYPES = ("str", "bytes", "string", "String")
"""The types whose values are never shown, since a password would be kept in one."""
_SPLIT_WORD = re.compile(r"(?<![\w+/=.-])[\w+/=.-]+…$")
_INTRODUCTION = "The session already has the state below. Your code can use it as it is."
_MORE = "(and more)"


class _ListedVariable(Variable):
    """A variable as the kernel lists it, with a preview of its value or its columns."""

    value: str | None = None
    columns: list[str] | None = None


class _Listing(BaseModel):
    """The kernel's reply to a request for its variables."""

    variables: list[_ListedVariable]


@dataclass(frozen=True)
class SessionSummary:
    """A session's variables, files and last cells. Variables and cells are newest first."""

    variables: list[_ListedVariable]
    files: FilePage
    cells: list[VersionDetail]

    def text(self, redactor: Redactor, limit: int) -> str:
        """Returns at most `limit` characters. Each piece is redacted before it is cut."""

        def safe(text: str) -> str:
            return redactor.text(plain(text))

        variables = [clip(safe(_described(v)), _LINE_CHARS) for v in self.variables[:_VARIABLES]]
        files = [f"{safe(file.path)} ({file.size} bytes)" for file in self.files.files]
        cells = [
            f"--- {cell.status}{', a shell command' * (cell.kind == 'command')}\n{safe(cell.code)}"
            for cell in self.cells
        ]
        sections = {
            "Variables:": variables + [_MORE] * (len(self.variables) > _VARIABLES),
            "Files in the working directory:": files + [_MORE] * bool(self.files.next),
            "The last cells, newest first:": [shorten(cell, limit // 5) for cell in cells],
        }
        needs = [len("\n".join([title, *lines])) + 2 for title, lines in sections.items()]
        shares = fair_shares(needs, max(limit - len(_INTRODUCTION), 0))
        shown = [
            _fitted(title, lines, share - 2)
            for (title, lines), share in zip(sections.items(), shares, strict=True)
            if lines
        ]
        return "\n\n".join([_INTRODUCTION, *filter(None, shown)]) if any(shown) else ""


async def describe(
    service: Service, caller: Caller, session_id: str, redactor: Redactor, limit: int
) -> str:
    """Returns the description, which is empty for a session with neither cells nor files."""
    history = service.history
    version: int | None = (await service.session(caller, session_id)).version
    variables = await _variables(service, caller, session_id) if version else []
    cells: list[VersionDetail] = []
    for _ in range(2 * _CELLS):
        if version and len(cells) < _CELLS:
            cell = await history.version(caller, session_id, version)
            if cell.kind == "restart":
                break
            if cell.code.strip() and not cell.execution.undone:
                cells.append(cell)
            version = cell.parent
    files = await history.files(caller, session_id, FileQuery(limit=_FILES))
    return await asyncio.to_thread(SessionSummary(variables, files, cells).text, redactor, limit)


async def _variables(service: Service, caller: Caller, session_id: str) -> list[_ListedVariable]:
    """Returns the kernel's variables newest first, or none if it cannot list them."""
    try:
        reply, _ = await ask_kernel(service, caller, session_id, "kernelgate_variables", {})
        return _Listing.model_validate(reply).variables[::-1]
    except (Conflict, ValidationError):
        return []


def _described(variable: _ListedVariable) -> str:
    """Returns a line in the form of an assignment, in which the redactor knows a secret by name."""
    kind = variable.type + (f" ({variable.shape.strip('(,)')})" if variable.shape else "")
    if variable.columns:
        return f"{variable.name}  # {kind}, columns {', '.join(variable.columns)}"
    if not variable.value or variable.type in _TEXT_TYPES:
        return f"{variable.name}  # {kind}"
    # The kernel's own cut may have split a key, whose beginning looks like any other word.
    return f"{variable.name} = {_SPLIT_WORD.sub('…', variable.value)}  # {kind}"


def _fitted(title: str, lines: list[str], limit: int) -> str:
    """Returns the title and the lines that fit in `limit` characters, and notes any left out."""
    if len(whole := "\n".join([title, *lines])) <= limit:
        return whole
    kept, room = [], limit - len(title) - len(_MORE) - 1
    for line in lines:
        if line != _MORE and len(line) < room:
            kept.append(line)
            room -= len(line) + 1
    return "\n".join([title, *kept, _MORE]) if room >= 0 else ""
