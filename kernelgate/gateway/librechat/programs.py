"""`/exec`: one whole program, as a command in a session."""

from pydantic import Field

from kernelgate.errors import InvalidField, Screened, SessionEnded, TooLarge
from kernelgate.gateway.librechat import workspace as workspaces
from kernelgate.gateway.librechat.storage import new_id
from kernelgate.gateway.librechat.workspace import Placement, Result, Workspace
from kernelgate.gateway.operations import Call, Operations
from kernelgate.schemas.commands import CommandRequest
from kernelgate.schemas.executions import MAX_WAIT_S, UNFINISHED, Execution, Name, SessionChoice
from kernelgate.schemas.runs import MAX_ARGS, Argument

operations = Operations()

FOR_THE_MODEL = (InvalidField, Screened, SessionEnded, TooLarge)
"""LibreChat replaces the text of any refusal, so those that a model can act on go in stderr."""


class Program(Placement):
    lang: Name
    code: str
    args: list[Argument] | None = Field(None, max_length=MAX_ARGS)


@operations.route("POST", "/librechat/exec")
async def run_program(call: Call, body: Program) -> Result:
    """Run it to its end, and give its output and the files that it changed."""
    workspace = await workspaces.choose(call, body)
    try:
        return await _run(call, workspace, body)
    except FOR_THE_MODEL as refusal:
        return Result(session_id=new_id(), stderr=f"The code was not run: {refusal}.\n")
    finally:
        await workspaces.close(call, workspace)


async def _run(call: Call, workspace: Workspace, program: Program) -> Result:
    service, session = call.service, workspace.session
    script = await service.script(program.lang, program.code, program.args or [], session.limits)
    await workspaces.attach(call, workspace, program)
    before = await workspaces.listing(call, workspace)
    timeout_s = workspaces.timeout_s(call, workspace, program)
    request = CommandRequest(**dict(script), timeout_s=timeout_s, wait_s=MAX_WAIT_S)
    where = SessionChoice(session_id=session.id)
    execution: Execution = await service.commands.run(call.caller, where, request)
    while execution.status in UNFINISHED:
        execution = await service.execution(call.caller, execution.id, MAX_WAIT_S)
    return await workspaces.conclude(call, workspace, before, execution)
