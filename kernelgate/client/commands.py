"""A session's shell commands, for asyncio."""

import asyncio
import time
import uuid
from collections.abc import Mapping
from typing import Any, TypedDict, Unpack
from urllib.parse import quote, urlencode

from kernelgate.client.cells import WAIT_S
from kernelgate.client.streaming import AsyncStream
from kernelgate.client.terminal import AsyncTerminal
from kernelgate.client.transport import Transport
from kernelgate.errors import InvalidField
from kernelgate.schemas.commands import Command, RunningCommand, RunningCommands
from kernelgate.schemas.executions import UNFINISHED

_LEAST_POLL_S = 0.2


class BackgroundOptions(TypedDict, total=False):
    cwd: str | None
    """Absolute, or from the working directory."""
    env: Mapping[str, str] | None
    """Over the session's variables. It is no place for a secret."""
    stdin: str | None
    timeout_s: float | None
    """By default the session's time limit, and none in the background."""
    idempotency_key: str | None
    """A repeat gives the first command. By default, each call makes a key of its own."""


class CommandOptions(BackgroundOptions, total=False):
    atomic: bool
    """Unless the command ends `ok`, all that it changed is undone."""


class AsyncCommands:
    def __init__(self, transport: Transport, session_path: str) -> None:
        self._transport = transport
        self._session_path = session_path
        self._path = f"{session_path}/commands"

    async def run(self, command: str, **options: Unpack[CommandOptions]) -> Command:
        """Run it in its turn, as a version, to its end. One that fails raises nothing here."""
        sent = await self._send({"command": command, **options}, WAIT_S)
        return await self.wait(sent.id) if sent.status in UNFINISHED else sent

    def stream(self, command: str, **options: Unpack[CommandOptions]) -> AsyncStream:
        """Like `run`, but iterate over its events as they happen."""
        request = {"command": command, **options}
        return AsyncStream(self._transport, self._session_path, request, self._path)

    async def start(self, command: str, **options: Unpack[BackgroundOptions]) -> Command:
        """Start it in the background, where it runs beside the cells and makes no version."""
        return await self._send({"command": command, **options, "background": True}, 0)

    async def get(
        self, command_id: str, *, offset: int | None = None, wait_s: float | None = None
    ) -> Command:
        """Its output so far. With an earlier reply's `next_offset`, only what is newer."""
        query = {"offset": offset, "wait_s": wait_s}
        reply = await self._transport.request("GET", self._route(command_id), query=query)
        return Command.model_validate_json(reply)

    async def wait(self, command_id: str, *, offset: int | None = None) -> Command:
        """Gives it once it has ended, however long that takes."""
        while True:
            asked_at = time.monotonic()
            now = await self.get(command_id, offset=offset, wait_s=WAIT_S)
            if now.status not in UNFINISHED:
                return now
            await asyncio.sleep(asked_at + _LEAST_POLL_S - time.monotonic())

    async def stop(self, command_id: str) -> Command:
        """Stop it and all that it has started."""
        reply = await self._transport.request("DELETE", self._route(command_id))
        return Command.model_validate_json(reply)

    async def running(self) -> list[RunningCommand]:
        """The commands and terminals that have not ended."""
        reply = await self._transport.request("GET", self._path)
        return RunningCommands.model_validate_json(reply).commands

    def terminal(self, cols: int = 80, rows: int = 24) -> AsyncTerminal:
        """An interactive bash on a pty."""
        size = urlencode({"cols": cols, "rows": rows})
        return AsyncTerminal(self._transport, f"{self._session_path}/terminal?{size}")

    async def _send(self, request: dict[str, Any], wait_s: float) -> Command:
        key = request.get("idempotency_key") or uuid.uuid4().hex
        body = {**request, "idempotency_key": key, "wait_s": wait_s}
        reply = await self._transport.request("POST", self._path, body=body)
        return Command.model_validate_json(reply)

    def _route(self, command_id: str) -> str:
        """An HTTP client resolves `..`, and a `DELETE` of that would end the session."""
        if not command_id.strip("."):
            raise InvalidField("command_id", "must be a command's id")
        return f"{self._path}/{quote(command_id, safe='')}"
