"""Compiles a program once, and runs it on each case from the same clean state.

The host keeps what the compiler made, and writes it anew for every case. So a case can neither
alter the next one's program nor, by ending its sandbox, lose it. Expected output stays on the host.
"""

import asyncio
import contextlib
import dataclasses
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from kernelgate.runs.files import RunFile
from kernelgate.runs.matcher import OutputMatcher
from kernelgate.runs.program import Program
from kernelgate.runs.runner import BuildTooLarge, Checkout
from kernelgate.runs.transcript import Streams, hold_back
from kernelgate.schemas.runs import CaseResult, RunEnding
from kernelgate.settings.runs import RunSettings

_ALL_CASES_CHARS = 1 << 20
"""The output that a run keeps of all its cases together, as escaped JSON."""
_SMALL_BYTES = 64 << 10
"""The size up to which an expected output is hashed on the event loop."""

CheckOut = Callable[[], contextlib.AbstractAsyncContextManager[Checkout]]


class CaseInput(NamedTuple):
    """What one case gives the program, and the output that it expects."""

    stdin: bytes
    args: Sequence[str]
    expected: bytes | None


class Observer(Protocol):
    """Receives a judge's progress."""

    async def begin(self) -> None:
        """Notes that the judge has a sandbox, in which nothing has run yet."""

    async def output(self, name: str, data: bytes) -> None:
        """Receives some of the compiler's output."""

    def compiled(self, compile_ms: int) -> None: ...

    async def case_done(self, result: CaseResult) -> None:
        """Receives a case's result. If this raises, the remaining cases do not run."""


class Judge:
    """Runs one program on its cases in turn, and replaces the sandbox when it cannot be cleaned."""

    def __init__(self, program: Program, settings: RunSettings, check_out: CheckOut) -> None:
        self._program = program
        self._settings = settings
        self._check_out = check_out
        self._held = contextlib.AsyncExitStack()
        self._room = _ALL_CASES_CHARS
        self._flooded = False

    async def run(self, cases: Sequence[CaseInput], observer: Observer) -> RunEnding | None:
        """Runs the cases, none of them twice. Returns an ending only if some were not run."""
        async with self._held:
            self._checkout = await self._held.enter_async_context(self._check_out())
            await observer.begin()
            files = await self._build(observer)
            if isinstance(files, RunEnding):
                return files
            used = self._program.compiled
            deadline = time.monotonic() + self._settings.cases_s
            for index, case in enumerate(cases):
                if time.monotonic() > deadline:
                    message = (
                        f"The cases reached their limit of {self._settings.cases_s:g} s in all."
                    )
                    return RunEnding(status="timeout", message=message)
                if used:
                    await self._clean()
                used = True
                await self._checkout.runner.write(files)
                share = self._room // (len(cases) - index)
                await observer.case_done(await self._run_case(case, share))
            self._checkout.reusable = not self._flooded
            return None

    async def _build(self, observer: Observer) -> list[RunFile] | RunEnding:
        """Compiles if necessary. Returns the files that each case needs, or a failed ending."""
        program, runner = self._program, self._checkout.runner
        if not program.compiled:
            return program.all_files
        await runner.write(program.all_files)
        ending, compile_ms = await program.compile(runner, self._settings, observer.output)
        observer.compiled(compile_ms)
        if ending:
            self._checkout.reusable = True
            return ending
        try:
            return [*program.all_files, *await runner.read_built(program.all_files)]
        except BuildTooLarge as error:
            return RunEnding(status="compile_error", message=f"The compiler made {error}.")

    async def _clean(self) -> None:
        """Cleans the sandbox for the next case, or replaces it if that fails."""
        if not await self._checkout.runner.clean_for_case():
            await self._held.aclose()
            self._checkout = await self._held.enter_async_context(self._check_out())

    async def _run_case(self, case: CaseInput, share: int) -> CaseResult:
        """Runs the program on one case, and keeps at most `share` characters of its output."""
        streams, matcher = Streams("stdout", "stderr"), await _matcher_for(case.expected)
        unhindered = len(case.expected or b"") + (self._settings.stream_kb << 10)

        async def take(name: str, data: bytes) -> None:
            nonlocal unhindered
            streams.add(name, data)
            if matcher and name == "stdout":
                matcher.add(data)
            if (unhindered := unhindered - len(data)) < 0:
                self._flooded = True
                await hold_back(data)

        program = dataclasses.replace(self._program, args=case.args, stdin=case.stdin)
        outcome = await program.execute(self._checkout.runner, take)
        for name in ("stdout", "stderr"):
            streams.add(name, b"", final=True)
        self._room -= min(streams.needs(), share)
        passed = outcome.status == "ok" and matcher.matches if matcher else None
        return CaseResult(**dict(outcome), **streams.fields(share), passed=passed)


async def _matcher_for(expected: bytes | None) -> OutputMatcher | None:
    if expected is None:
        return None
    if len(expected) < _SMALL_BYTES:
        return OutputMatcher(expected)
    return await asyncio.to_thread(OutputMatcher, expected)
