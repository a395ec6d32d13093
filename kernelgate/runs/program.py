"""Takes one program through a sandbox: writes it, compiles it, runs it and says how it ended."""

import contextlib
import signal
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass

from kernelgate.errors import SandboxError
from kernelgate.guest.spawning import BUILD_DIR
from kernelgate.kernels.link import GuestError
from kernelgate.runs.files import RunFile
from kernelgate.runs.runner import ProcessResult, Runner, Sink
from kernelgate.runs.toolchains import Toolchain
from kernelgate.sandbox.sandbox import SharedSpec, Spec
from kernelgate.sandbox.staging import guest_command
from kernelgate.schemas.limits import Limits
from kernelgate.schemas.runs import ProgramOutcome, RunEnding, RunLimits
from kernelgate.settings.runs import RunSettings

_SPARE_PROCESSES = 32
"""Processes that a sandbox allows beyond the limit, for its own and a runtime's threads."""
_STDERR_TAIL_BYTES = 16 << 10


def spec_for(settings: RunSettings, limits: Limits) -> Spec:
    """Returns the spec of a run's sandbox.

    The guest lowers the process limit itself, so most runs can use the same kind of sandbox.
    """
    most = max(limits.processes, settings.limits.default.processes, settings.compile.processes)
    return Spec(
        command=guest_command("kernelgate.guest.run_agent"),
        processes=most + _SPARE_PROCESSES,
        disk_mb=limits.disk_mb,
    )


def shared_spec_for(settings: RunSettings, limits: Limits, ready: Toolchain | None) -> Spec:
    """Returns the spec of a shared sandbox.

    With `ready`, its first process is that toolchain's interpreter, started under `limits`.
    """
    spec = spec_for(settings, limits)
    command = ready.command(limits) if ready else guest_command("kernelgate.guest.supervisor")
    return SharedSpec(
        command=tuple(command),
        processes=spec.processes,
        disk_mb=spec.disk_mb,
        prestarted=ready is not None,
        env=tuple(ready.env(limits).items()) if ready else (),
    )


@dataclass(frozen=True)
class Program:
    """A program's source, input and limits, with the toolchain that compiles and runs it."""

    toolchain: Toolchain
    source: bytes
    args: Sequence[str]
    stdin: bytes | AsyncIterator[bytes]
    limits: RunLimits
    files: Sequence[RunFile] = ()
    terminal: bool = False
    """Whether a person is watching, so that a runtime should flush its output at each line."""

    @property
    def all_files(self) -> list[RunFile]:
        return [RunFile(self.toolchain.traits.source, self.source), *self.files]

    @property
    def compiled(self) -> bool:
        return bool(self.toolchain.traits.compiler.commands)

    async def run(self, runner: Runner, settings: RunSettings, sink: Sink) -> RunEnding:
        """Writes, compiles and runs the program.

        `sink` gets `compile_output`, `stdout` and `stderr`. This raises `SandboxError` only while
        the program has not started.
        """
        await runner.write(self.all_files)
        ending, compile_ms = await self.compile(runner, settings, sink)
        ending = ending or RunEnding(**dict(await self.execute(runner, sink)))
        ending.compile_ms = compile_ms
        return ending

    async def compile(
        self, runner: Runner, settings: RunSettings, sink: Sink
    ) -> tuple[RunEnding | None, int]:
        """Compiles the program. Returns an ending if that failed, and the milliseconds taken."""
        if not self.compiled:
            return None, 0
        began = time.monotonic()
        ending = await self._compile(runner, settings, sink)
        return ending, round(1000 * (time.monotonic() - began))

    async def _compile(self, runner: Runner, settings: RunSettings, sink: Sink) -> RunEnding | None:
        compiler = self.toolchain.traits.compiler
        limits = self.limits.model_copy(update=dict(settings.compile))
        env = {"TMPDIR": BUILD_DIR, **compiler.env}
        for command in compiler.commands:
            with self._starting(command):
                usage = await runner.execute(
                    self.toolchain.compiler_command(command, limits, self.all_files),
                    {name: self.toolchain.expand(value, limits) for name, value in env.items()},
                    limits,
                    lambda _, data: sink("compile_output", data),
                )
            if usage.stopped in ("crashed", "lost"):
                raise SandboxError("the sandbox ended while it was compiling")
            if usage.stopped:
                message = f"The compiler {_reached(usage, limits)}."
                await sink("compile_output", f"{message}\n".encode())
                if usage.stopped == "interrupted":
                    return RunEnding(status="interrupted", message=message)
                return RunEnding(status="compile_error", message=message)
            if usage.code:
                return RunEnding(status="compile_error", message="The program did not compile.")
        return None

    async def execute(self, runner: Runner, sink: Sink) -> ProgramOutcome:
        """Runs the compiled program, with its runtime's overhead allowed on top of its limits."""
        traits, limits = self.toolchain.traits.program, self.limits
        stderr_tail = b""

        async def keep_tail(name: str, data: bytes) -> None:
            nonlocal stderr_tail
            if name == "stderr":
                stderr_tail = (stderr_tail + data)[-_STDERR_TAIL_BYTES:]
            await sink(name, data)

        granted = {
            "memory_mb": limits.memory_mb + traits.overhead_mb,
            "processes": limits.processes + min(traits.overhead_processes, _SPARE_PROCESSES - 1),
        }
        env = self.toolchain.env(limits) | ({"KERNELGATE_TERMINAL": "1"} if self.terminal else {})
        with self._starting(traits.command):
            usage = await runner.execute(
                [*self.toolchain.command(limits), *self.args],
                env,
                limits.model_copy(update=granted),
                keep_tail,
                self.stdin,
                (limits.stack_mb or limits.memory_mb) + traits.overhead_stack_mb,
            )
        if usage.code and traits.out_of_memory and traits.out_of_memory.encode() in stderr_tail:
            usage.stopped = "out_of_memory"
        return _ending(usage, limits)

    @contextlib.contextmanager
    def _starting(self, command: Sequence[str]) -> Iterator[None]:
        try:
            yield
        except GuestError as error:
            raise SandboxError(
                f"cannot start {command[0]} for {self.toolchain.language.name}: {error}. "
                "Run `sudo kernelgate setup`"
            ) from error


def _ending(usage: ProcessResult, limits: Limits) -> ProgramOutcome:
    ending = ProgramOutcome(
        status=usage.stopped or ("error" if usage.code else "ok"),
        duration_ms=round(1000 * usage.seconds),
        cpu_ms=round(1000 * usage.cpu_seconds),
        peak_memory_mb=round(usage.peak_bytes / 2**20, 1),
    )
    if usage.stopped == "lost":
        ending.message = "The sandbox ended unexpectedly, so the outcome is unknown."
    elif usage.stopped == "crashed":
        ending.message = "The program broke its sandbox."
    elif usage.stopped:
        ending.message = f"The program {_reached(usage, limits)}."
    elif usage.code < 0:
        ending.exit_code = 128 - usage.code
        name = signal.strsignal(-usage.code)
        ending.message = f"The program was ended by signal {-usage.code} ({name})."
    else:
        ending.exit_code = usage.code
    return ending


def _reached(usage: ProcessResult, limits: Limits) -> str:
    """Returns the words for why a process was stopped, to follow its name in a sentence."""
    if usage.cause:
        return f"was stopped: {usage.cause}"
    if usage.stopped == "timeout":
        return f"reached its time limit of {limits.timeout_s:g} s"
    return f"went over its memory limit of {limits.memory_mb} MB"
