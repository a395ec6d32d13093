"""Takes a context's new kernel to the context's `cwd`."""

import json
import shlex
from collections.abc import Callable

from kernelgate.errors import InvalidField
from kernelgate.gateway.e2b.records import HOME, CodeContext
from kernelgate.schemas import operations as op
from kernelgate.schemas.executions import MAX_WAIT_S, UNFINISHED, ExecuteRequest
from kernelgate.schemas.sessions import Caller
from kernelgate.service.interface import Service

_CELLS: dict[str, Callable[[str], str]] = {
    "python": lambda path: f"__import__('os').chdir({path!r})",
    "javascript": lambda path: f"process.chdir({json.dumps(path)})",
    "typescript": lambda path: f"process.chdir({json.dumps(path)})",
    "bash": lambda path: f"cd {shlex.quote(path)}",
}


async def change_to_cwd(service: Service, caller: Caller, context: CodeContext) -> None:
    """Changes the kernel's directory in an ordinary cell, so that a replay does it too."""
    if context.cwd == HOME:
        return
    if context.language not in _CELLS:
        raise InvalidField("cwd", f"a {context.language} context can only start in {HOME}")
    code = _CELLS[context.language](context.cwd)
    cell = await service.call(
        caller, op.RunCell(ExecuteRequest(code=code, session_id=context.session_id))
    )
    while cell.status in UNFINISHED:
        cell = await service.execution(caller, cell.id, MAX_WAIT_S)
    if cell.status != "ok":
        why = cell.stderr.strip() or (cell.error.message if cell.error else cell.status)
        raise InvalidField("cwd", f"cannot be entered: {why[:500]}")
