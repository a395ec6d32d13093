"""One execution's state machine. It does no I/O and reads no clock.

    queued ─ starting ─ running ─ interrupting ─ storing ─ done

Any phase before `storing` may lead straight to it. Each input returns the one action that the
driver must then perform, or None.
"""

from enum import Enum, auto
from typing import NamedTuple

from kernelgate.errors import Refusal
from kernelgate.kernels.link import Death
from kernelgate.schemas.executions import CellError, Status
from kernelgate.schemas.messages import Message

NOT_RUN = "NotRun"
"""The error of an execution whose code never reached the kernel."""
_REPLY_WAIT_S = 2
_FATAL: dict[str, tuple[Status, str]] = {
    "exited": ("crashed", "KernelCrashed"),
    "garbled": ("crashed", "KernelCrashed"),
    "out_of_memory": ("out_of_memory", "OutOfMemory"),
    "evicted": ("out_of_memory", "ServerOutOfMemory"),
}


class ExecutionPhase(Enum):
    """How far an execution has come."""

    QUEUED = auto()
    STARTING = auto()
    RUNNING = auto()
    INTERRUPTING = auto()
    STORING = auto()
    DONE = auto()


class Action(Enum):
    """What the driver must do next."""

    SEND = auto()
    INTERRUPT = auto()
    KILL = auto()
    STORE = auto()


class Stop(NamedTuple):
    """Why code is being stopped, and the status and the error that it then ends with."""

    status: Status
    name: str
    message: str
    """The error's message, in which `{noun}` stands for `cell` or `command`."""

    def describe(self, noun: str) -> str:
        return self.message.replace("{noun}", noun)


INTERRUPTED = Stop("interrupted", "Interrupted", "The {noun} was interrupted.")
CPU_SPENT = Stop("timeout", "Timeout", "The {noun} used up the session's budget of CPU seconds.")


class ExecutionState:
    """Decides when an execution is interrupted, killed or over, and which status it has.

    A stop, a refusal, the kernel's messages and its death may come in any order. Whatever the
    order, the code is sent at most once, only after its start is stored, and it ends exactly once.
    """

    def __init__(
        self, request: Message, timeout_s: float, grace_s: float, noun: str = "cell"
    ) -> None:
        """`noun` is the word for the code in errors."""
        self.noun = noun
        self.request = request
        self.phase = ExecutionPhase.QUEUED
        self.stop: Stop | None = None
        self.refusal: Refusal | None = None
        """Why the code never began. Its client may send it again."""
        self.reply: Message | None = None
        self.prompt: Message | None = None
        """The `input_request` that the code is waiting on."""
        self.saw_status = False
        self.interruptible = True
        self._timeout_s = timeout_s
        self._grace_s = grace_s
        self._beginning = False
        self._in_code = request.type != "execute_request"
        self.death: Death | None = None
        self._sent_at: float | None = None
        self._idle_at: float | None = None
        self._ended_at: float | None = None
        self._interrupt_at = self._kill_at = 0.0

    @property
    def sent(self) -> bool:
        return self._sent_at is not None

    @property
    def idle(self) -> bool:
        return self._idle_at is not None

    @property
    def in_kernel(self) -> bool:
        """Whether the kernel's messages are this execution's."""
        return self.phase in (ExecutionPhase.RUNNING, ExecutionPhase.INTERRUPTING)

    @property
    def over(self) -> bool:
        return self.phase in (ExecutionPhase.STORING, ExecutionPhase.DONE)

    @property
    def wants_reply(self) -> bool:
        return self.request.type.endswith("_request")

    @property
    def left_nothing_running(self) -> bool:
        """Whether the kernel's reply says that no thread, task, timer or child is left."""
        return self.reply is not None and self.reply.content.get("quiet") is True

    def duration_s(self, now: float) -> float:
        return 0 if self._sent_at is None else (self._ended_at or now) - self._sent_at

    def on_turn(self) -> Action | None:
        """The execution has reached the front of its queue."""
        assert self.phase is ExecutionPhase.QUEUED
        self.phase = ExecutionPhase.STARTING
        return self._end(None) if self.refusal or self.stop else None

    def on_kernel(self, *, interruptible: bool) -> Action | None:
        """A kernel is ready. Unless this ends the execution, it can no longer be refused."""
        assert self.phase is ExecutionPhase.STARTING and not self._beginning
        if self.refusal or self.stop:
            return self._end(None)
        self._beginning, self.interruptible = True, interruptible
        return None

    def on_begun(self, now: float) -> Action:
        """The start is in the store, so no crash can make the code run twice."""
        assert self.phase is ExecutionPhase.STARTING and self._beginning
        if self.stop:
            return self._end(None)
        self.phase, self._sent_at = ExecutionPhase.RUNNING, now
        return Action.SEND

    def on_refusal(self, refusal: Refusal) -> None:
        if not self._beginning and not self.over:
            self.refusal = self.refusal or refusal

    def on_failure(self, refusal: Refusal, now: float) -> Action | None:
        """The server has failed, and cannot go on with the execution."""
        if self.over:
            return None
        if not self.sent:
            self.refusal = self.refusal or refusal
        return self._end(now)

    def on_stop(self, why: Stop, now: float) -> Action | None:
        """A client or a limit wants the code stopped. Only the first reason counts."""
        if self.stop or self.over:
            return None
        self.stop = why
        if self.phase is not ExecutionPhase.RUNNING:
            return None
        self.phase = ExecutionPhase.INTERRUPTING
        self._interrupt_at, self._kill_at = now, now + self._grace_s
        return self._escalate(now)

    def on_message(self, message: Message, now: float) -> Action | None:
        """The kernel has sent a message. The execution ends once it has both reply and `idle`."""
        if not self.in_kernel or message.parent_id != self.request.id:
            return None
        if message.channel == "shell":
            self.reply = message
        elif message.type == "status":
            self.saw_status = True
            self._idle_at = now if message.content.get("execution_state") == "idle" else None
        else:
            self._in_code = True
            if message.type == "input_request":
                self.prompt = message
        return self._end(now) if self.idle and (self.reply or not self.wants_reply) else None

    def on_input(self) -> Message | None:
        """Input has come. Returns the prompt that it answers, if there is one."""
        prompt, self.prompt = self.prompt, None
        return prompt if self.in_kernel else None

    def on_tick(self, now: float, *, cpu_spent: bool, excused_s: float = 0) -> Action | None:
        """Time has passed. `excused_s` of the time so far do not count toward the limit."""
        if not self.in_kernel:
            return None
        if self._idle_at is not None:
            # A kernel sends no reply to a request that it does not know, or when an interrupt
            # lands in its own code.
            return self._end(now) if now - self._idle_at > _REPLY_WAIT_S else None
        if self.phase is ExecutionPhase.INTERRUPTING:
            return self._escalate(now)
        if self.duration_s(now) - excused_s >= self._timeout_s:
            limit = f"The {{noun}} ran past its time limit of {self._timeout_s:g} s."
            return self.on_stop(Stop("timeout", "Timeout", limit), now)
        return self.on_stop(CPU_SPENT, now) if cpu_spent else None

    def on_death(self, death: Death, now: float) -> Action | None:
        """The kernel has died. That counts even after its reply, since the effects are lost."""
        if self.sent and self.phase is not ExecutionPhase.DONE:
            self.death = self.death or death
        return self._end(now) if self.in_kernel else None

    def on_stored(self) -> None:
        assert self.phase is ExecutionPhase.STORING
        self.phase = ExecutionPhase.DONE

    def verdict(self) -> tuple[Status, CellError | None]:
        """Returns the status, and the error to report in place of the kernel's own."""
        stop, death, refusal = self.stop, self.death, self.refusal
        if not self.sent:
            ours = refusal is not None and refusal.status >= 500
            why = refusal or "it was stopped before it started"
            message = f"The {self.noun} did not run: {why}."
            return "lost" if ours else "interrupted", CellError(name=NOT_RUN, message=message)
        succeeded = (
            self.reply.content.get("status", "ok") == "ok"
            if self.reply
            else self.idle and not self.wants_reply
        )
        if death and death.kind in _FATAL and not (stop and death.kind == "exited"):
            status, name = _FATAL[death.kind]
            return status, CellError(name=name, message=f"{death.detail.capitalize()}.")
        # The cell's code was over, and the kernel was waiting for work that may outlast it.
        only_waited = self.reply is not None and self.reply.content.get("only_waited") is True
        if stop and not (succeeded and (stop is INTERRUPTED or only_waited)):
            return stop.status, CellError(name=stop.name, message=stop.describe(self.noun))
        if death and self.reply is None:
            cause = death.detail.capitalize()
            message = f"{cause}. The {self.noun} may have run in part or in full."
            return "lost", CellError(name="Lost", message=message)
        return ("ok" if succeeded else "error"), None

    def _escalate(self, now: float) -> Action | None:
        """Interrupts, interrupts again, and then kills."""
        if self.idle:
            return None
        if not self.interruptible or now > self._kill_at:
            return Action.KILL
        # A kernel ignores an interrupt that comes before the code has started.
        if now >= self._interrupt_at and (self._in_code or now > self._kill_at - self._grace_s / 2):
            self._interrupt_at = now + self._grace_s / 2
            return Action.INTERRUPT
        return None

    def _end(self, now: float | None) -> Action:
        self.phase, self._ended_at = ExecutionPhase.STORING, now
        return Action.STORE
