"""A sandbox that serves one key's runs in turn, each in namespaces of its own."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping, Sequence

from kernelgate.errors import SandboxError
from kernelgate.runs.files import RunFile
from kernelgate.runs.runner import ProcessResult, Runner, Sink
from kernelgate.sandbox.sandbox import Sandbox
from kernelgate.schemas.limits import Limits

_RENEW_DEADLINE_S = 10
_RELEASE_S, _RELEASE_POLL_S = 0.25, 0.002
_DRIFT_BYTES, _MOST_DRIFT_BYTES = 6 << 20, 16 << 20
"""How much a sandbox may grow with one run, and in all: gVisor's own heap comes and goes."""
_MOST_CASES_DRIFT_BYTES = 64 << 20
"""How much a sandbox may grow within one run, in which a compiler fills gVisor's caches."""
_DISK_SLACK_BYTES = 64 << 10


class SharedRunner(Runner):
    """A sandbox that can be cleaned and reused. After each run, `renew` or `stop` it."""

    def __init__(self, sandbox: Sandbox) -> None:
        super().__init__(sandbox)
        self.runs = 0
        self._unusable = False
        self._processes = 0
        self._compiled_last = False
        self._first_bytes = self._most_bytes = 0

    async def write(self, files: Sequence[RunFile]) -> None:
        if not self._first_bytes:
            self._first_bytes = self._most_bytes = self.link.sandbox.memory_bytes()
        await super().write(files)

    async def execute(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        limits: Limits,
        sink: Sink,
        stdin: bytes | AsyncIterator[bytes] | None = None,
        stack_mb: int | None = None,
    ) -> ProcessResult:
        unusable, self._unusable = self._unusable, True
        usage = await super().execute(argv, env, limits, sink, stdin, stack_mb)
        full = self._exit and self._exit.disk_bytes > (limits.disk_mb << 20) - _DISK_SLACK_BYTES
        self._unusable = unusable or bool(usage.stopped or full)
        self._processes, self._compiled_last = limits.processes, stdin is None
        return usage

    async def renew(self) -> bool:
        """Ends the run, and returns whether the sandbox can serve another."""
        if self._unusable or not await self._new_namespaces() or self._unusable:
            return False
        bound = min(self._most_bytes + _DRIFT_BYTES, self._first_bytes + _MOST_DRIFT_BYTES)
        held = await self._wait_for_memory(bound)
        self._most_bytes = max(held or 0, self._most_bytes)
        return held is not None

    async def clean_for_case(self) -> bool:
        """Cleans the sandbox for the next case. Reaching a limit bars only later runs from it."""
        if not self._exit:
            return False
        before = await self._settled_memory() if self._compiled_last else self._held_bytes
        bound = min(before + _DRIFT_BYTES, self._first_bytes + _MOST_CASES_DRIFT_BYTES)
        return await self._new_namespaces() and await self._wait_for_memory(bound) is not None

    async def _new_namespaces(self) -> bool:
        """Has the guest replace the run's namespaces, and returns whether it did."""
        self._exit, self.link.awaited = None, False
        try:
            tasks = int(await self.link.request("renew", deadline_s=_RENEW_DEADLINE_S))
        except (SandboxError, ValueError):
            return False
        # A refused fork leaves no trace, but it takes this many tasks before one is refused.
        self._unusable |= not 0 <= tasks < self._processes
        return True

    async def _wait_for_memory(self, bound: int) -> int | None:
        """Returns the sandbox's memory once it has fallen to `bound`, or None if it does not.

        What a sandbox holds as a program starts is added to the program's limit, so the sandbox
        must hold little.
        """
        deadline = time.monotonic() + _RELEASE_S
        while (held := self.link.sandbox.memory_bytes()) > bound:
            if time.monotonic() > deadline:
                return None
            await asyncio.sleep(_RELEASE_POLL_S)
        return held if self.alive else None
