"""`/v1/sessions/{id}/commands`: shell commands in a session."""

from kernelgate.gateway.routes import RouteContext, Routes
from kernelgate.schemas import operations as op
from kernelgate.schemas.commands import Command, CommandQuery, CommandRequest, RunningCommands
from kernelgate.schemas.executions import SessionChoice

routes = Routes()


@routes.add("POST", "/v1/sessions/{id}/commands")
async def run_command(context: RouteContext, id: str, body: CommandRequest) -> Command:
    """Run a shell command: in its turn and as a version, or in the background."""
    where = SessionChoice.model_construct(session_id=id)
    return context.sign(await context.call(op.RunCommand(where, body)))


@routes.add("GET", "/v1/sessions/{id}/commands")
async def list_commands(context: RouteContext, id: str) -> RunningCommands:
    """List the commands and terminals that have not ended."""
    return await context.call(op.ListCommands(id))


@routes.add("GET", "/v1/sessions/{id}/commands/{command_id}")
async def get_command(
    context: RouteContext, id: str, command_id: str, query: CommandQuery
) -> Command:
    """Get a command with its output so far."""
    return context.sign(await context.call(op.ReadCommand(id, command_id, query)))


@routes.add("DELETE", "/v1/sessions/{id}/commands/{command_id}")
async def stop_command(context: RouteContext, id: str, command_id: str) -> Command:
    """Stop a command and all that it has started."""
    return context.sign(await context.call(op.StopCommand(id, command_id)))
