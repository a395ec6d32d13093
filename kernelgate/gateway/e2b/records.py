"""What is stored of a sandbox, and the list of the times at which sandboxes are due."""

import time
from collections.abc import AsyncIterator, Callable
from typing import Literal

from pydantic import BaseModel

from kernelgate.errors import NotFound
from kernelgate.schemas.records import Record
from kernelgate.schemas.sessions import Caller
from kernelgate.service.interface import Service

HOME = "/home/user"
"""In the image, a link to the working directory."""

_SANDBOX, _DUE = "e2b_sandbox", "e2b_due"


class Gone(NotFound):
    """The SDKs know a sandbox that is not running by the words `was not found`."""

    code = "sandbox_gone"

    def __init__(self, why: str = "it was killed, has timed out or never existed") -> None:
        super().__init__(f"the sandbox was not found: {why}")


class Context(BaseModel):
    id: str
    """Its first session's. A fork keeps it, so that a client's context works there too."""
    session_id: str
    language: str
    cwd: str = HOME
    default: bool = False
    """Code that names only a language runs here."""


class Sandbox(BaseModel):
    id: str
    key_id: str
    template: str
    metadata: dict[str, str]
    contexts: list[Context]
    """The first is the session that also has the commands and the live files."""
    state: Literal["running", "paused", "killed"] = "running"
    started_at: float
    end_at: float
    """When it times out, or when it was paused."""
    expires_at: float
    """The end of its session's lifetime."""
    timeout_s: float
    auto_pause: bool = False
    auto_pause_memory: bool = True
    auto_resume: bool = False
    paused_retention_s: int | None = None

    @property
    def caller(self) -> Caller:
        return Caller(key_id=self.key_id)

    @property
    def due_at(self) -> float:
        """When it leaves its state by itself."""
        if self.state != "paused":
            return self.end_at if self.state == "running" else 0
        if self.paused_retention_s is None:
            return self.expires_at
        return min(self.end_at + self.paused_retention_s, self.expires_at)


class SandboxRecords:
    def __init__(self, service: Service) -> None:
        self._records = service.records

    async def add(self, sandbox: Sandbox) -> None:
        await self._records.put(_record(sandbox))
        await self._schedule(sandbox)

    async def get(self, sandbox_id: str) -> Sandbox | None:
        record = await self._records.get(_SANDBOX, sandbox_id)
        return Sandbox.model_validate_json(record.value) if record else None

    async def change(self, sandbox_id: str, edit: Callable[[Sandbox], None]) -> Sandbox:
        """`edit` is called again if another request has changed the sandbox meanwhile."""
        while record := await self._records.get(_SANDBOX, sandbox_id):
            sandbox = Sandbox.model_validate_json(record.value)
            if sandbox.state == "killed":
                break
            was_due = _due_name(sandbox)
            edit(sandbox)
            if await self._records.swap(_record(sandbox), record.value):
                if _due_name(sandbox) != was_due:
                    await self._schedule(sandbox)
                    await self._records.take(_DUE, was_due)
                return sandbox
        raise Gone

    async def remove(self, sandbox: Sandbox) -> None:
        await self._records.take(_SANDBOX, sandbox.id)
        await self._records.take(_DUE, _due_name(sandbox))

    async def of_key(self, key_id: str) -> AsyncIterator[Sandbox]:
        async for record in self._records.scan(_SANDBOX, key_id):
            yield Sandbox.model_validate_json(record.value)

    async def due(self) -> list[Sandbox]:
        """Also mends the list, which is written after the sandbox and so may be behind it."""
        found = []
        for entry in await self._records.page(_DUE):
            if float(entry.name.partition(":")[0]) > time.time():
                break
            sandbox = await self.get(entry.value)
            if sandbox and _due_name(sandbox) == entry.name:
                found.append(sandbox)
                continue
            if sandbox:
                await self._schedule(sandbox)
            await self._records.take(_DUE, entry.name)
        return found

    async def _schedule(self, sandbox: Sandbox) -> None:
        owner = {"key_id": sandbox.key_id, "session_id": sandbox.id}
        await self._records.put(
            Record(kind=_DUE, name=_due_name(sandbox), value=sandbox.id, **owner)
        )


def _record(sandbox: Sandbox) -> Record:
    return Record(
        kind=_SANDBOX,
        name=sandbox.id,
        value=sandbox.model_dump_json(),
        key_id=sandbox.key_id,
        session_id=sandbox.id,
    )


def _due_name(sandbox: Sandbox) -> str:
    """Names sort by time."""
    return f"{int(sandbox.due_at + 1):012d}:{sandbox.id}"
