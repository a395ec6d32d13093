"""`/v1/sessions/{id}/commands`: shell commands in a session."""

from kernelgate.gateway.operations import Call, Operations
from kernelgate.schemas import operations as op
from kernelgate.schemas.commands import Command, CommandQuery, CommandRequest, RunningCommands
from kernelgate.schemas.executions import SessionChoice

operations = Operations()
route = operations.route


@route("POST", "/v1/sessions/{id}/commands")
async def run_command(call: Call, id: str, body: CommandRequest) -> Command:
    """Run a shell command: in its turn and as a version, or in the background."""
    where = SessionChoice.model_construct(session_id=id)
    return call.signed(await call.service.call(call.caller, op.RunCommand(where, body)))


@route("GET", "/v1/sessions/{id}/commands")
async def list_commands(call: Call, id: str) -> RunningCommands:
    """The commands and terminals that have not ended."""
    return await call.service.call(call.caller, op.ListCommands(id))


@route("GET", "/v1/sessions/{id}/commands/{command_id}")
async def get_command(call: Call, id: str, command_id: str, query: CommandQuery) -> Command:
    """A command with its output so far."""
    return call.signed(await call.service.call(call.caller, op.ReadCommand(id, command_id, query)))


@route("DELETE", "/v1/sessions/{id}/commands/{command_id}")
async def stop_command(call: Call, id: str, command_id: str) -> Command:
    """Stop a command and all that it has started."""
    return call.signed(await call.service.call(call.caller, op.StopCommand(id, command_id)))
