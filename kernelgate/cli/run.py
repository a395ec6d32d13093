"""`kernelgate run`: runs one program. It opens its own jail, so it needs no server."""

import argparse
import asyncio
import contextlib
import os
import re
import signal
import sys
import tempfile
from pathlib import Path

from pydantic import ValidationError

from kernelgate.cli import host, passthrough, run_cases
from kernelgate.errors import InvalidField, KernelgateError
from kernelgate.kernels.languages import Languages
from kernelgate.runs import files, intake
from kernelgate.runs.judge import CaseInput
from kernelgate.runs.program import Program, spec_for
from kernelgate.runs.runner import Runner
from kernelgate.runs.toolchains import Toolchains
from kernelgate.sandbox.choosing import choose_runsc
from kernelgate.sandbox.jail import Jail
from kernelgate.schemas.runs import MAX_FILES, MAX_STDIN_BYTES, RunLimitsRequest
from kernelgate.settings import Settings, describe

_MAX_SOURCE_BYTES = 1_000_000
_OWN_FAILURE = 125
_EXIT_CODES = {"compile_error": 1, "timeout": 124, "out_of_memory": 137}
_OPTIONS = {
    "timeout_s": ("--timeout", "seconds"),
    "memory_mb": ("--memory", "memory in MB"),
    "cpus": ("--cpus", "CPUs"),
    "processes": ("--processes", "processes and threads"),
    "disk_mb": ("--disk", "disk in MB"),
    "stack_mb": ("--stack", "the stack in MB"),
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Options come before FILE; all that follows it goes to the program."
    parser.add_argument("--language", "-l", metavar="NAME", help="by default, FILE's extension")
    for name, (option, what) in _OPTIONS.items():
        spellings = dict.fromkeys([option, "--" + name.replace("_", "-")])
        parser.add_argument(*spellings, dest=name, metavar="N", help=f"the limit on {what}")
    parser.add_argument(
        "--file",
        dest="others",
        type=Path,
        action="append",
        default=[],
        metavar="PATH",
        help="another file for the program to find beside its source; may be repeated",
    )
    parser.add_argument(
        "--cases", type=Path, metavar="DIR", help="judge it on each NAME.in, against NAME.out"
    )
    parser.add_argument("file", type=Path, metavar="FILE", help="the program's source")
    parser.add_argument("args", nargs=argparse.REMAINDER, metavar="ARGS", default=[])


def main(settings: Settings, arguments: argparse.Namespace) -> int:
    try:
        return _main(host.with_absolute_paths(settings), arguments)
    except KernelgateError as error:
        print(f"kernelgate: {error}", file=sys.stderr)
        return _OWN_FAILURE


def _main(settings: Settings, arguments: argparse.Namespace) -> int:
    languages = Languages(settings)
    toolchains, path = Toolchains(languages), arguments.file
    named = arguments.language
    toolchain = toolchains.named(named) if named else toolchains.for_file(path)
    try:
        asked = RunLimitsRequest(**{name: getattr(arguments, name) for name in _OPTIONS})
    except ValidationError as error:
        raise KernelgateError(describe(error)) from None
    limits = intake.resolve_limits(settings.runs.limits, asked, "")
    cgroup = host.acquire_cgroup(settings)
    # Read while we are still the user who named it.
    source, stdin = read_source(path), passthrough.stdin()
    others = _read_others(arguments.others, path.parent)
    files.check(files.RunFile(toolchain.traits.source, source), others, limits.disk_mb)
    cases = run_cases.read_cases(arguments.cases, arguments.args) if arguments.cases else None
    terminal = os.isatty(1) and not cases
    program = Program(toolchain, source, arguments.args, stdin, limits, others, terminal)
    host.become_server(settings)
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        jail = stack.enter_context(
            Jail.open(settings, cgroup, scratch, [each.folder for each in toolchains.languages])
        )
        asyncio.run(choose_runsc(settings, jail))
        return asyncio.run(_until_signalled(settings, jail, program, cases))


def _read_others(paths: list[Path], folder: Path) -> list[files.RunFile]:
    """Reads the `--file` files. Those beneath the source's folder keep their relative paths."""
    if len(paths) > MAX_FILES:
        raise InvalidField("--file", f"there may be at most {MAX_FILES}")
    found, room, base = [], MAX_STDIN_BYTES, os.path.abspath(folder)
    for path in paths:
        whole, data = Path(os.path.abspath(path)), run_cases.read_input(path)
        if (room := room - len(data)) < 0:
            raise InvalidField("--file", f"all together are over {MAX_STDIN_BYTES:,} bytes")
        name = str(whole.relative_to(base)) if whole.is_relative_to(base) else whole.name
        found.append(files.RunFile(name, data, os.access(path, os.X_OK)))
    return found


def read_source(path: Path) -> bytes:
    """Returns a source file as UTF-8, without a byte order mark and with LF line endings."""
    raw = run_cases.read_input(path, _MAX_SOURCE_BYTES)
    if b"\0" in raw:
        problem = "it holds NUL bytes, so it is binary, UTF-16 or UTF-32. Save it as UTF-8"
        raise InvalidField(str(path), problem)
    try:
        text = raw.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidField(str(path), f"line {line} is not valid UTF-8. Save it as UTF-8") from None
    return re.sub(r"\r+\n|\r", "\n", text).encode()


async def _until_signalled(
    settings: Settings, jail: Jail, program: Program, cases: dict[str, CaseInput] | None
) -> int:
    loop = asyncio.get_running_loop()
    signalled: asyncio.Future[int] = loop.create_future()

    def on_signal(number: int) -> None:
        if not signalled.done():
            signalled.set_result(number)

    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, on_signal, number)
    output = passthrough.OutputWriter(on_closed=lambda: on_signal(signal.SIGPIPE))
    work = asyncio.create_task(
        run_cases.judge(settings.runs, jail, program, cases, output)
        if cases
        else _run(settings, jail, program, output)
    )
    await asyncio.wait((work, signalled), return_when="FIRST_COMPLETED")
    work.cancel()
    await asyncio.wait([work])
    await jail.destroy_all()
    return 128 + signalled.result() if signalled.done() else work.result()


async def _run(
    settings: Settings, jail: Jail, program: Program, output: passthrough.OutputWriter
) -> int:
    runner = await Runner.start(jail, spec_for(settings.runs, program.limits))
    try:
        ending = await program.run(runner, settings.runs, output.write)
    finally:
        await runner.stop()
    if ending.message:
        await output.write("stderr", f"kernelgate: {ending.message}\n".encode())
    await output.flush()
    return (
        _EXIT_CODES.get(ending.status, _OWN_FAILURE)
        if ending.exit_code is None
        else ending.exit_code
    )
