"""A Jupyter kernel in its sandbox, as the host sees it."""

import asyncio
import contextlib
import math
import secrets
import signal
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import NamedTuple, Self

from kernelgate.egress import environment
from kernelgate.errors import SandboxError
from kernelgate.guest.frames import Frame, FrameError
from kernelgate.kernels import wire
from kernelgate.kernels.files import KernelFiles
from kernelgate.kernels.languages import Language
from kernelgate.kernels.link import Death, Link
from kernelgate.kernels.tunnels import Tunnels
from kernelgate.sandbox.jail import Jail, Snapshot
from kernelgate.sandbox.profile import Profile
from kernelgate.sandbox.sandbox import Allotment, Sandbox, Spec
from kernelgate.sandbox.staging import guest_command
from kernelgate.schemas.limits import Limits
from kernelgate.schemas.messages import Message
from kernelgate.store.pages import Layout

_START_DEADLINE_S = 90
_RELAY_DEADLINE_S = 60
_STARTING_CPUS = 2
_GVISORS_CPUS = 0.25
"""While code computes, gVisor's own threads use up to this share of a CPU beside it."""
_MAX_UNHEARD_BYTES = 4 << 20


class KernelMessage(NamedTuple):
    message: Message
    size: int
    cut: bool
    """Whether the relay had to shorten it."""


Listener = Callable[[KernelMessage], None]


def spec_for(language: Language, limits: Limits) -> Spec:
    overhead = language.traits.kernel.overhead_processes + math.ceil(limits.cpus)
    return Spec(
        command=guest_command("kernelgate.guest.relay"),
        processes=limits.processes + overhead,
        disk_mb=limits.disk_mb,
    )


def _allotment(language: Language, limits: Limits, cpus: float, background: bool) -> Allotment:
    return Allotment(limits.memory_mb + language.traits.kernel.overhead_mb, cpus, background)


class Kernel:
    def __init__(self, sandbox: Sandbox, language: Language) -> None:
        self.language = language
        self.link = Link(sandbox, self._on_frame)
        self.tunnels = Tunnels(self.link)
        self.files = KernelFiles(self.link)
        self.pages: Layout | None = None
        """The stored checkpoint that this kernel's memory is most like."""
        self._listener: Listener | None = None
        self._unheard: list[KernelMessage] = []
        self._unheard_bytes = 0
        self._replies: dict[str, asyncio.Future[Message]] = {}

    @classmethod
    async def boot(
        cls,
        jail: Jail,
        profile: Profile,
        language: Language,
        limits: Limits,
        *,
        background: bool = False,
    ) -> Self:
        assert language.kernelspec
        allotment = _allotment(language, limits, max(limits.cpus, _STARTING_CPUS), background)
        kernel = cls(await jail.start(profile, spec_for(language, limits), allotment), language)
        env = {k: language.expand(v, limits) for k, v in language.kernelspec.env.items()}
        way_out = environment.variables(profile.proxied, profile.mirrors)
        async with kernel.starting():
            await kernel.link.request(
                "start",
                deadline_s=_START_DEADLINE_S,
                resource_dir=language.guest_folder,
                argv=[language.expand(word, limits) for word in language.kernelspec.argv],
                env=way_out | env,
                tunnel=bool(way_out),
            )
        kernel.listen(None)
        return kernel

    @classmethod
    async def restore(
        cls,
        jail: Jail,
        profile: Profile,
        language: Language,
        limits: Limits,
        snapshot: Snapshot,
        *,
        background: bool = False,
    ) -> Self:
        allotment = _allotment(language, limits, max(limits.cpus, _STARTING_CPUS), background)
        kernel = cls(await jail.start(profile, snapshot.spec, allotment, snapshot), language)
        async with kernel.starting():
            await kernel.link.request("resume", deadline_s=_START_DEADLINE_S, restored=True)
        return kernel

    @contextlib.asynccontextmanager
    async def starting(self) -> AsyncIterator[None]:
        """Stops the kernel if the block fails, and adds what the operator needs to know why."""
        try:
            yield
        except BaseException as error:
            await self.stop()
            if isinstance(error, SandboxError):
                said = "".join(
                    str(heard.message.content.get("text", "")) for heard in self._unheard
                )
                printed = f"{said[-4000:]}\n{self.link.sandbox.log}".strip()
                name = self.language.name
                raise SandboxError(f"a {name} kernel did not start: {error}\n{printed}") from error
            raise

    @property
    def alive(self) -> bool:
        return self.link.death is None

    def listen(self, listener: Listener | None) -> None:
        """The listener first gets what arrived while there was none. None discards that."""
        self._listener = listener
        unheard, self._unheard, self._unheard_bytes = self._unheard, [], 0
        for heard in unheard if listener else ():
            self._on_message(heard)

    async def stop(self) -> None:
        await self.link.stop()

    async def apply(self, limits: Limits) -> None:
        cpus = limits.cpus + _GVISORS_CPUS * min(limits.cpus, 1)
        allotment = _allotment(self.language, limits, cpus, False)
        try:
            await asyncio.to_thread(self.link.sandbox.allot, allotment)
        except OSError as error:
            raise SandboxError(f"cannot set the sandbox's limits: {error}") from error

    def send(self, message: Message) -> None:
        self.link.send("message", wire.to_parts(message), channel=message.channel)

    def interrupt(self) -> None:
        assert self.language.kernelspec
        if self.language.kernelspec.interrupt_mode == "message":
            self.send(Message.make("control", "interrupt_request", {}))
        else:
            self.link.send("interrupt")

    async def ask(self, request: Message, deadline_s: float = _RELAY_DEADLINE_S) -> Message:
        """Send a request of the server's own. The listener hears nothing that it causes."""
        request.header["session"] = "host"
        reply: asyncio.Future[Message] = asyncio.Future()
        self._replies[request.id] = reply
        died = asyncio.ensure_future(self.link.died.wait())
        try:
            self.send(request)
            await asyncio.wait((reply, died), timeout=deadline_s, return_when="FIRST_COMPLETED")
        finally:
            died.cancel()
            del self._replies[request.id]
        if not reply.done():
            raise SandboxError(f"the kernel did not answer a {request.type}")
        return reply.result()

    async def refresh(self) -> None:
        """Make this clone of a template differ from the others."""
        seed = {"seed": secrets.token_hex(32)}
        reply = await self.ask(Message.make("shell", "kernelgate_refresh_request", seed))
        if reply.content.get("status") != "ok":
            raise SandboxError(f"the kernel could not reseed itself: {reply.content}")
        self.listen(None)

    def silenced(self) -> contextlib.AbstractAsyncContextManager[None]:
        """Its code runs on, but nothing passes in or out: no message, and no network traffic."""
        return self.link.paused(_RELAY_DEADLINE_S)

    async def checkpoint(self, destination: Path) -> None:
        async with self.silenced():
            await self.link.sandbox.checkpoint(destination)

    async def _on_frame(self, frame: Frame) -> None:
        if frame.kind == "message":
            size = sum(map(len, frame.parts))
            self._on_message(
                KernelMessage(wire.from_frame(frame), size, bool(frame.fields.get("cut")))
            )
        elif frame.kind == "data":
            await self.files.on_frame(frame)
        elif frame.kind == "tunnel":
            self.tunnels.hear(frame)
        elif frame.kind == "exited":
            self.link.die(Death("exited", f"the kernel {_ending(frame.fields.get('code'))}"))
        else:
            raise FrameError("it sent a frame out of turn")

    def _on_message(self, heard: KernelMessage) -> None:
        message = heard.message
        if message.parent_header.get("session") == "host":
            reply = self._replies.get(message.parent_id)
            if reply and not reply.done() and message.channel != "iopub":
                reply.set_result(message)
        elif self._listener:
            self._listener(heard)
        elif self._unheard_bytes < _MAX_UNHEARD_BYTES:
            self._unheard.append(heard)
            self._unheard_bytes += heard.size + 1000


def _ending(code: object) -> str:
    if not isinstance(code, int) or not -signal.SIGRTMAX <= code <= 255:
        return "exited"
    if code >= 0:
        return f"exited with code {code}"
    return f"was ended by signal {-code} ({signal.strsignal(-code)})"
