"""`kernelgate run --cases`: reads a folder of cases, and prints a line for each."""

import contextlib
import re
from collections.abc import AsyncIterator
from pathlib import Path

from kernelgate.cli.passthrough import OutputWriter
from kernelgate.errors import InvalidField
from kernelgate.runs.judge import CaseInput, Judge
from kernelgate.runs.program import Program, shared_spec_for, spec_for
from kernelgate.runs.runner import Checkout, Runner
from kernelgate.runs.shared_runner import SharedRunner
from kernelgate.sandbox.jail import Jail
from kernelgate.schemas.runs import MAX_CASES, MAX_STDIN_BYTES, CaseResult
from kernelgate.settings.runs import RunSettings


def read_input(path: Path, most: int = MAX_STDIN_BYTES) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(most + 1)
    except OSError as error:
        raise InvalidField(str(path), f"cannot read it: {error.strerror}") from error
    if len(data) > most:
        raise InvalidField(str(path), f"it is over the limit of {most:,} bytes")
    return data


def read_cases(folder: Path, args: list[str]) -> dict[str, CaseInput]:
    """Reads each NAME.in, with its NAME.out or NAME.ans if any. `2` is sorted before `10`."""
    inputs = sorted(
        folder.glob("*.in"), key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), path.name)
    )
    if not 1 <= len(inputs) <= MAX_CASES:
        raise InvalidField(str(folder), f"it must be a folder with 1 to {MAX_CASES} files NAME.in")
    cases = {}
    for path in inputs:
        answer = next(filter(Path.exists, map(path.with_suffix, (".out", ".ans"))), None)
        cases[path.stem] = CaseInput(read_input(path), args, read_input(answer) if answer else None)
    return cases


class _Report:
    """The judge's observer, which prints a line for each case."""

    def __init__(self, names: list[str], output: OutputWriter) -> None:
        self.output = output.write
        self.passed = 0
        self._names = iter(names)
        self._width = max(map(len, names))

    async def begin(self) -> None:
        pass

    def compiled(self, compile_ms: int) -> None:
        pass

    async def case_done(self, result: CaseResult) -> None:
        verdicts = {None: "ok", True: "passed", False: "wrong_output"}
        verdict = verdicts[result.passed] if result.status == "ok" else result.status
        self.passed += verdict in ("ok", "passed")
        figures = f"{result.duration_ms:6} ms{result.peak_memory_mb:8.1f} MB"
        line = f"{next(self._names):{self._width}}  {verdict:13}{figures}\n"
        await self.output("stdout", line.encode(errors="replace"))
        if verdict == "error":
            await self.output("stderr", result.stderr.encode())


async def judge(
    settings: RunSettings,
    jail: Jail,
    program: Program,
    cases: dict[str, CaseInput],
    output: OutputWriter,
) -> int:
    """Runs the program on every case, and returns the command's exit code."""
    ready = program.toolchain if program.toolchain.traits.program.prestarted else None

    @contextlib.asynccontextmanager
    async def check_out() -> AsyncIterator[Checkout]:
        runner: Runner
        if jail.profiles.usual.shares_cases:
            runner = await SharedRunner.start(
                jail, shared_spec_for(settings, program.limits, ready)
            )
        else:
            runner = await Runner.start(jail, spec_for(settings, program.limits))
        try:
            yield Checkout(runner)
        finally:
            await runner.stop()

    report = _Report([*cases], output)
    if ending := await Judge(program, settings, check_out).run([*cases.values()], report):
        await output.write("stderr", f"kernelgate: {ending.message}\n".encode())
    await output.write("stdout", f"{report.passed} of {len(cases)} passed\n".encode())
    await output.flush()
    return int(report.passed < len(cases))
