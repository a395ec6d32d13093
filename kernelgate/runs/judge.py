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

from kernelgate.runs.files import File
from kernelgate.runs.program import Program
from kernelgate.runs.runner import BuildTooLarge, Checkout
from kernelgate.runs.transcript import Streams, hold_back
from kernelgate.runs.verdict import Verdict
from kernelgate.schemas.runs import CaseResult, Ending
from kernelgate.settings.runs import RunSettings

_ALL_CASES_CHARS = 1 << 20
"""The output that a run keeps of all its cases together, as escaped JSON."""
_SMALL_BYTES = 64 << 10

CheckOut = Callable[[], contextlib.AbstractAsyncContextManager[Checkout]]


class CaseInput(NamedTuple):
    stdin: bytes
    args: Sequence[str]
    expected: bytes | None


class Observer(Protocol):
    async def begin(self) -> None:
        """There is a sandbox, and nothing has run in it."""

    async def output(self, name: str, data: bytes) -> None:
        """The compiler's."""

    def compiled(self, compile_ms: int) -> None: ...

    async def case_done(self, result: CaseResult) -> None:
        """By raising, it keeps the other cases from running."""


class Judge:
    def __init__(self, program: Program, settings: RunSettings, check_out: CheckOut) -> None:
        self._program = program
        self._settings = settings
        self._check_out = check_out
        self._held = contextlib.AsyncExitStack()
        self._room = _ALL_CASES_CHARS
        self._flooded = False

    async def run(self, cases: Sequence[CaseInput], observer: Observer) -> Ending | None:
        """Gives an ending if some cases were not run. No case is ever run twice."""
        async with self._held:
            self._checkout = await self._held.enter_async_context(self._check_out())
            await observer.begin()
            files = await self._build(observer)
            if isinstance(files, Ending):
                return files
            used = self._program.compiled
            deadline = time.monotonic() + self._settings.cases_s
            for index, case in enumerate(cases):
                if time.monotonic() > deadline:
                    message = (
                        f"The cases reached their limit of {self._settings.cases_s:g} s in all."
                    )
                    return Ending(status="timeout", message=message)
                if used:
                    await self._clean()
                used = True
                await self._checkout.runner.write(files)
                share = self._room // (len(cases) - index)
                await observer.case_done(await self._run_case(case, share))
            self._checkout.reusable = not self._flooded
            return None

    async def _build(self, observer: Observer) -> list[File] | Ending:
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
            return Ending(status="compile_error", message=f"The compiler made {error}.")

    async def _clean(self) -> None:
        if not await self._checkout.runner.clean_for_case():
            await self._held.aclose()
            self._checkout = await self._held.enter_async_context(self._check_out())

    async def _run_case(self, case: CaseInput, share: int) -> CaseResult:
        streams, verdict = Streams("stdout", "stderr"), await _verdict(case.expected)
        unhindered = len(case.expected or b"") + (self._settings.stream_kb << 10)

        async def take(name: str, data: bytes) -> None:
            nonlocal unhindered
            streams.add(name, data)
            if verdict and name == "stdout":
                verdict.add(data)
            if (unhindered := unhindered - len(data)) < 0:
                self._flooded = True
                await hold_back(data)

        program = dataclasses.replace(self._program, args=case.args, stdin=case.stdin)
        outcome = await program.execute(self._checkout.runner, take)
        for name in ("stdout", "stderr"):
            streams.add(name, b"", final=True)
        self._room -= min(streams.needs(), share)
        passed = outcome.status == "ok" and verdict.matches if verdict else None
        return CaseResult(**dict(outcome), **streams.fields(share), passed=passed)


async def _verdict(expected: bytes | None) -> Verdict | None:
    if expected is None:
        return None
    if len(expected) < _SMALL_BYTES:
        return Verdict(expected)
    return await asyncio.to_thread(Verdict, expected)
