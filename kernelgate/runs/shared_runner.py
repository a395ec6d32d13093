"""A sandbox that serves one key's runs in turn, each in namespaces of its own."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping, Sequence

from kernelgate.errors import SandboxError
from kernelgate.runs.runner import Runner, Sink, Usage
from kernelgate.sandbox.sandbox import Sandbox
from kernelgate.schemas.limits import Limits

_RENEW_DEADLINE_S = 10
_RELEASE_S, _RELEASE_POLL_S = 0.25, 0.002
_DRIFT_BYTES, _MOST_DRIFT_BYTES = 6 << 20, 16 << 20
"""How much a sandbox may grow with one run, and in all: gVisor's own heap comes and goes."""
_DISK_SLACK_BYTES = 64 << 10


class SharedRunner(Runner):
    """After each run, whoever holds it must `renew` or `stop` it."""

    def __init__(self, sandbox: Sandbox) -> None:
        super().__init__(sandbox)
        self.runs = 0
        self._unusable = False
        self._processes = 0
        self._first_bytes = self._most_bytes = 0

    async def execute(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        limits: Limits,
        sink: Sink,
        stdin: AsyncIterator[bytes] | None = None,
    ) -> Usage:
        if not self._first_bytes:
            self._first_bytes = self._most_bytes = self.link.sandbox.memory_bytes()
        unusable, self._unusable = self._unusable, True
        usage = await super().execute(argv, env, limits, sink, stdin)
        full = self._exit and self._exit.disk_bytes > (limits.disk_mb << 20) - _DISK_SLACK_BYTES
        self._unusable = unusable or bool(usage.stopped or full)
        self._processes = limits.processes
        return usage

    async def renew(self) -> bool:
        """End the run, and say whether the sandbox can serve another."""
        if self._unusable:
            return False
        self._exit, self.link.attended = None, False
        try:
            tasks = int(await self.link.request("renew", deadline_s=_RENEW_DEADLINE_S))
        except (SandboxError, ValueError):
            return False
        # A refused fork leaves no trace, but it takes this many tasks before one is refused.
        return 0 <= tasks < self._processes and await self._released()

    async def _released(self) -> bool:
        """What it holds when a run starts is added to that run's limit, so it must be little."""
        deadline = time.monotonic() + _RELEASE_S
        bound = min(self._most_bytes + _DRIFT_BYTES, self._first_bytes + _MOST_DRIFT_BYTES)
        while (held := self.link.sandbox.memory_bytes()) > bound:
            if time.monotonic() > deadline:
                return False
            await asyncio.sleep(_RELEASE_POLL_S)
        self._most_bytes = max(held, self._most_bytes)
        return self.alive
