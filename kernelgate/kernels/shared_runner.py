"""A sandbox that serves one key's runs in turn, each in namespaces of its own."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping, Sequence

from kernelgate.errors import SandboxError
from kernelgate.guest.frames import Frame, FrameError
from kernelgate.kernels.runner import Runner, Sink, Usage
from kernelgate.sandbox.sandbox import Sandbox
from kernelgate.schemas.limits import Limits

_RENEW_DEADLINE_S = 10
_RELEASE_S, _RELEASE_POLL_S = 0.25, 0.002
_DRIFT_BYTES = 4 << 20
"""How much more a sandbox may hold after a run than before it: gVisor's own heap comes and goes."""
_DISK_SLACK_BYTES = 64 << 10


class SharedRunner(Runner):
    """After each run, whoever holds it must `renew` or `stop` it."""

    def __init__(self, sandbox: Sandbox) -> None:
        super().__init__(sandbox)
        self.runs = 0
        self._spent = False
        self._secret = ""
        self._expecting = True
        self._fresh = asyncio.Event()
        self._tasks = 0
        self._processes = 0
        self._idle_bytes = 0

    async def execute(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        limits: Limits,
        sink: Sink,
        stdin: AsyncIterator[bytes] | None = None,
    ) -> Usage:
        spent, self._spent = self._spent, True
        usage = await super().execute(argv, env, limits, sink, stdin)
        full = self._exit and self._exit.disk_bytes > (limits.disk_mb << 20) - _DISK_SLACK_BYTES
        self._spent = spent or bool(usage.stopped or full)
        self._processes = limits.processes
        return usage

    async def renew(self) -> bool:
        """End the run, and say whether the sandbox is fit for another."""
        self.runs += 1
        if self._spent or not self.alive:
            return False
        self.link.attended = False
        self._exit, self._expecting = None, True
        self._fresh.clear()
        try:
            self.link.send("end")
            await self._announced()
        except SandboxError:
            return False
        # A refused fork leaves no trace, but it takes this many before one is refused.
        return 0 <= self._tasks < self._processes and await self._released()

    async def _greet(self) -> None:
        await super()._greet()
        await self._announced()
        self._idle_bytes = self.link.sandbox.memory_bytes()

    async def _announced(self) -> None:
        waits = [asyncio.create_task(event.wait()) for event in (self._fresh, self.link.died)]
        try:
            await asyncio.wait(waits, timeout=_RENEW_DEADLINE_S, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()
        if self.link.death:
            raise SandboxError(self.link.death.detail)
        if not self._fresh.is_set():
            raise SandboxError("the supervisor did not announce a runner in time")

    async def _released(self) -> bool:
        """What it holds when a run starts is added to that run's limit, so it must be little."""
        deadline = time.monotonic() + _RELEASE_S
        while (held := self.link.sandbox.memory_bytes()) > self._idle_bytes + _DRIFT_BYTES:
            if time.monotonic() > deadline:
                return False
            await asyncio.sleep(_RELEASE_POLL_S)
        self._idle_bytes = max(held, self._idle_bytes)
        return self.alive

    async def _on_frame(self, frame: Frame) -> None:
        if frame.kind != "fresh":
            await super()._on_frame(frame)
            return
        proof, secret, tasks = map(frame.fields.get, ("proof", "secret", "tasks"))
        genuine = self._expecting and proof == self._secret
        if not (genuine and isinstance(secret, str) and isinstance(tasks, int)):
            raise FrameError("it announced a new runner out of turn")
        self._secret, self._tasks, self._expecting = secret, tasks, False
        self._fresh.set()
