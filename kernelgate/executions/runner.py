"""Runs one cell, or any other shell message, on a kernel and holds it to its limits."""

import asyncio
import contextlib
import time
from typing import NamedTuple

from kernelgate.accounts.meter import CpuMeter
from kernelgate.errors import StorageError, TooManyRequests
from kernelgate.executions.output import Output
from kernelgate.kernels.kernel import Kernel, KernelMessage
from kernelgate.kernels.link import Death
from kernelgate.schemas.executions import CellError, Status
from kernelgate.schemas.messages import Message
from kernelgate.tasks import wait_briefly

_TICK_S = 0.05
_STRAGGLER_S = 2


class Stop(NamedTuple):
    status: Status
    name: str
    message: str


INTERRUPTED = Stop("interrupted", "Interrupted", "The cell was interrupted.")
_CPU_SPENT = Stop("timeout", "Timeout", "The cell used up the session's budget of CPU seconds.")
_DEATHS: dict[str, tuple[Status, str]] = {
    "exited": ("crashed", "KernelCrashed"),
    "garbled": ("crashed", "KernelCrashed"),
    "out_of_memory": ("out_of_memory", "OutOfMemory"),
}


class Cell:
    def __init__(self, request: Message, timeout_s: float) -> None:
        self.request = request
        self.wants_reply = request.type.endswith("_request")
        self.output = Output()
        self.reply: Message | None = None
        self.prompt: Message | None = None
        """The `input_request` that the code is waiting on."""
        self.stopped: Stop | None = None
        self.heard_status = False
        self._timeout_s = timeout_s
        self._running = request.type != "execute_request"
        self._idle_at: float | None = None
        self._started_at: float | None = None
        self._ended_at: float | None = None
        self._changed = asyncio.Event()

    @property
    def idle(self) -> bool:
        return self._idle_at is not None

    @property
    def over(self) -> bool:
        answered = self.reply is not None or not self.wants_reply
        return self._ended_at is not None or (answered and self.idle)

    @property
    def duration_s(self) -> float:
        now = self._ended_at or time.monotonic()
        return now - (self._started_at or now)

    def hear(self, heard: KernelMessage) -> None:
        message = heard.message
        self.output.cut |= heard.cut
        mine = message.parent_id == self.request.id
        if mine and message.channel == "shell":
            self.reply = message
        elif mine and message.type == "status":
            self.heard_status = True
            idle = message.content.get("execution_state") == "idle"
            self._idle_at = time.monotonic() if idle else None
        elif mine and message.type == "input_request":
            self.prompt = message
        elif mine:
            self._running = True
        if mine or (message.channel == "iopub" and message.type not in ("error", "execute_result")):
            self.output.add(message)
        if self.over:
            self._changed.set()

    def stop(self, why: Stop) -> None:
        if not self.stopped and not self.over:
            self.stopped = why
            self._changed.set()

    async def run(self, kernel: Kernel, meter: CpuMeter, grace_s: float) -> None:
        """Returns when the cell has finished or the kernel is dead."""
        self._started_at = time.monotonic()
        kernel.link.peak_bytes, kernel.link.attended = 0, True
        try:
            kernel.send(self.request)
            while kernel.alive and not self.over and not self.stopped:
                await self._tick(kernel, meter)
                if self.duration_s >= self._timeout_s:
                    limit = f"The cell ran past its time limit of {self._timeout_s:g} s."
                    self.stop(Stop("timeout", "Timeout", limit))
                elif meter.budget.cpu_s_left == 0:
                    self.stop(_CPU_SPENT)
            if self.stopped:
                await self._escalate(kernel, meter, grace_s)
        except TooManyRequests:
            kernel.link.die(Death("garbled", "the kernel stopped reading its messages"))
        self._ended_at, kernel.link.attended = time.monotonic(), False
        meter.read(kernel)
        kernel.link.check_memory()

    def verdict(self, death: Death | None) -> tuple[Status, CellError | None]:
        """The status, and the error to report in place of the kernel's own."""
        succeeded = (
            self.reply.content.get("status", "ok") == "ok"
            if self.reply
            else self.idle and not self.wants_reply
        )
        if death and death.kind in _DEATHS and not (self.stopped and death.kind == "exited"):
            status, name = _DEATHS[death.kind]
            return status, CellError(name=name, message=f"{death.detail.capitalize()}.")
        if self.stopped and not (succeeded and self.stopped is INTERRUPTED):
            return self.stopped.status, CellError(
                name=self.stopped.name, message=self.stopped.message
            )
        if death and self.reply is None:
            message = f"{death.detail.capitalize()}. The cell may have run in part or in full."
            return "lost", CellError(name="Lost", message=message)
        return ("ok" if succeeded else "error"), None

    async def _tick(self, kernel: Kernel, meter: CpuMeter) -> None:
        self._changed.clear()
        if not await wait_briefly(self._changed, _TICK_S):
            if self._idle_at and time.monotonic() - self._idle_at > _STRAGGLER_S:
                # A kernel sends no reply to a request that it does not know, or when an
                # interrupt lands in its own code.
                self._ended_at = time.monotonic()
            kernel.link.check_memory()
            meter.read(kernel)
            with contextlib.suppress(StorageError):
                await meter.settle()

    async def _escalate(self, kernel: Kernel, meter: CpuMeter, grace_s: float) -> None:
        """Interrupt, interrupt again, and then kill."""
        if not kernel.language.traits.kernel.interruptible:
            if not self.over:
                kernel.link.die(Death("stopped", "this kernel can be stopped but not interrupted"))
            return
        began = time.monotonic()
        interrupt_at = began
        while kernel.alive and not self.over:
            now = time.monotonic()
            if not self.idle and now - began > grace_s:
                kernel.link.die(Death("stopped", "the kernel ignored an interrupt and was killed"))
            elif (
                not self.idle
                and now >= interrupt_at
                and (self._running or now - began > grace_s / 2)
            ):
                # A kernel ignores an interrupt that comes before the code has started.
                kernel.interrupt()
                interrupt_at = now + grace_s / 2
            await self._tick(kernel, meter)
