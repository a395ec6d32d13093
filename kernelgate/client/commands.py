"""A session's shell commands, for asyncio."""

from typing import Unpack
from urllib.parse import quote, urlencode

from kernelgate.client import polling
from kernelgate.client.options import BackgroundOptions, CommandOptions
from kernelgate.client.streaming import AsyncStream
from kernelgate.client.terminal import AsyncTerminal
from kernelgate.client.transport import Transport
from kernelgate.errors import InvalidField
from kernelgate.schemas.commands import Command, RunningCommand, RunningCommands


class AsyncCommands:
    """Runs shell commands and terminals in one session's sandbox."""

    def __init__(self, transport: Transport, session_path: str) -> None:
        self._transport = transport
        self._session_path = session_path
        self._path = f"{session_path}/commands"

    async def run(self, command: str, **options: Unpack[CommandOptions]) -> Command:
        """Runs a command to its end, in turn with cells and as a version.

        A command that fails raises nothing.
        """
        body = {"command": command, **options}
        sent = await polling.submit(self._transport, Command, self._path, body)
        return await polling.finish(self._transport, sent, self._path)

    def stream(self, command: str, **options: Unpack[CommandOptions]) -> AsyncStream:
        """Runs a command as `run` does, and iterates over its events as they happen."""
        request = {"command": command, **options}
        return AsyncStream(self._transport, self._session_path, self._path, request)

    async def start(self, command: str, **options: Unpack[BackgroundOptions]) -> Command:
        """Starts a command in the background, where it runs beside cells and makes no version."""
        body = {"command": command, **options, "background": True}
        return await polling.submit(self._transport, Command, self._path, body, wait=False)

    async def get(
        self, command_id: str, *, offset: int | None = None, wait_s: float | None = None
    ) -> Command:
        """Returns a command with its output so far, or from an earlier reply's `next_offset` on."""
        route = self._route(command_id)
        return await self._transport.get(Command, route, offset=offset, wait_s=wait_s)

    async def wait(self, command_id: str, *, offset: int | None = None) -> Command:
        """Returns a command once it has ended, however long that takes."""
        return await polling.poll(self._transport, Command, self._route(command_id), offset=offset)

    async def stop(self, command_id: str) -> Command:
        """Stops a command, and all that it has started."""
        return await self._transport.send(Command, "DELETE", self._route(command_id))

    async def running(self) -> list[RunningCommand]:
        """Lists the commands and terminals that have not ended."""
        return (await self._transport.get(RunningCommands, self._path)).commands

    def terminal(self, cols: int = 80, rows: int = 24, *, user: str | None = None) -> AsyncTerminal:
        """Opens an interactive bash on a pty, as `user` if one is given."""
        query = urlencode({"cols": cols, "rows": rows} | ({} if user is None else {"user": user}))
        return AsyncTerminal(self._transport, f"{self._session_path}/terminal?{query}")

    def _route(self, command_id: str) -> str:
        """Returns a command's route. It refuses `..`, with which `DELETE` would end the session."""
        if not command_id.strip("."):
            raise InvalidField("command_id", "must be a command's id")
        return f"{self._path}/{quote(command_id, safe='')}"
