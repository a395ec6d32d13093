"""Runs a program as a command in its workspace, whether or not it calls LibreChat's tools."""

import time

from pydantic import BaseModel

from kernelgate.errors import InvalidField, Screened, SessionEnded, TooLarge
from kernelgate.gateway.librechat import workspace as workspaces
from kernelgate.gateway.librechat.workspace import ProgramOptions, ProgramWorkspace
from kernelgate.gateway.routes import RouteContext
from kernelgate.schemas import operations as op
from kernelgate.schemas.commands import CommandRequest
from kernelgate.schemas.executions import MAX_WAIT_S, Execution, SessionChoice
from kernelgate.schemas.limits import BudgetRequest
from kernelgate.schemas.sessions import SessionChange

FOR_THE_MODEL = (InvalidField, Screened, SessionEnded, TooLarge)
"""LibreChat replaces the text of any refusal, so those that a model can act on go in stderr."""

_SPARE_S = 60


class StartedProgram(BaseModel):
    """A program that is under way. It is plain data, so it can be stored between two requests."""

    workspace: ProgramWorkspace
    before: dict[str, float]
    """When each of the session's files had last changed, as the program started."""
    execution_id: str
    expires_at: float
    """The time by which the program has ended, however long it waits for tools."""


async def start(
    context: RouteContext,
    workspace: ProgramWorkspace,
    request: ProgramOptions,
    command: CommandRequest,
) -> tuple[StartedProgram, Execution]:
    """Copies the request's files into the workspace, and queues the command."""
    session = workspace.session
    await workspaces.attach(context, workspace, request)
    before = await workspaces.modified_times(context, workspace)
    most_s = (command.timeout_s or 0) + context.gateway.settings.tools.total_wait_s + _SPARE_S
    if command.tools and not workspace.runtime_status:
        # If LibreChat gives the program up, no request comes to end its session.
        age_s = time.time() - session.created_at.timestamp()
        budget = BudgetRequest(lifetime_s=min(age_s + most_s, session.budget.lifetime_s))
        await context.call(op.ChangeSession(session.id, SessionChange(budget=budget)))
    execution = await context.call(op.RunCommand(SessionChoice(session_id=session.id), command))
    program = StartedProgram(
        workspace=workspace,
        before=before,
        execution_id=execution.id,
        expires_at=time.time() + most_s,
    )
    return program, execution


async def wait(context: RouteContext, execution: Execution) -> Execution:
    """Returns the execution once it has ended, or is waiting for tools."""
    while execution.status in ("queued", "running"):
        execution = await context.service.execution(context.caller, execution.id, MAX_WAIT_S)
    return execution
