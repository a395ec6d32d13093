"""`/exec`: one whole program, as a command in a session."""

import contextlib
import posixpath
import re

from pydantic import Field

from kernelgate.errors import Refusal
from kernelgate.gateway.librechat import running
from kernelgate.gateway.librechat import workspace as workspaces
from kernelgate.gateway.librechat.storage import new_id
from kernelgate.gateway.librechat.workspace import ExecResult, ProgramOptions, ProgramWorkspace
from kernelgate.gateway.routes import RouteContext, Routes
from kernelgate.guest.spawning import WORK_DIR
from kernelgate.schemas import operations as op
from kernelgate.schemas.commands import CommandRequest
from kernelgate.schemas.executions import MAX_WAIT_S, Name
from kernelgate.schemas.filesystem import FileCall
from kernelgate.schemas.runs import MAX_ARGS, Argument

routes = Routes()


_READ_FILE = re.compile(r"cat '((?:[^'\0]|'\\''){1,4096})'")
"""The program with which LibreChat's `read_file` and `edit_file` get a file's text."""
_NOT_EXACT = (
    "This file is too long, is not UTF-8 or holds a secret, so the text below is not exactly the "
    "file's, and must not be written back. To change the file, use a command such as sed.\n"
)


class ExecRequest(ProgramOptions):
    """A whole program to run."""

    lang: Name
    code: str
    args: list[Argument] | None = Field(None, max_length=MAX_ARGS)


@routes.add("POST", "/librechat/exec")
async def run_program(context: RouteContext, body: ExecRequest) -> ExecResult:
    """Run a program to its end, and give its output and the files that it changed."""
    workspace = await workspaces.choose(context, body)
    try:
        return await _run(context, workspace, body)
    except running.FOR_THE_MODEL as refusal:
        return ExecResult(session_id=new_id(), stderr=f"The code was not run: {refusal}.\n")
    finally:
        await workspaces.close(context, workspace)


async def _run(
    context: RouteContext, workspace: ProgramWorkspace, program: ExecRequest
) -> ExecResult:
    service, session = context.service, workspace.session
    script = await service.script(program.lang, program.code, program.args or [], session.limits)
    timeout_s = workspaces.timeout_s(context, workspace, program)
    command = CommandRequest(**dict(script), timeout_s=timeout_s, wait_s=MAX_WAIT_S)
    started, execution = await running.start(context, workspace, program, command)
    execution = await running.wait(context, execution)
    result = await workspaces.build_result(context, workspace, started.before, execution)
    read = _READ_FILE.fullmatch(program.code) if program.lang == "bash" else None
    if read and result.stdout:
        path = posixpath.join(WORK_DIR, read[1].replace("'\\''", "'"))
        if result.stdout.encode() != await _first_bytes(context, session.id, path):
            # `edit_file` writes all of stdout back, unless that is empty and stderr is not.
            result.stdout, result.stderr = "", _NOT_EXACT + result.stdout + result.stderr
    return result


async def _first_bytes(context: RouteContext, session_id: str, path: str) -> bytes | None:
    """Returns the file's first megabyte, which is more than stdout can hold."""
    with contextlib.suppress(Refusal):
        asked = FileCall(action="read", path=path)
        if reply := await context.call(op.AccessLiveFiles(session_id, asked)):
            return reply.data
    return None
