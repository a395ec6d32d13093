"""`kernelgate doctor`: checks each layer of isolation, and each language, on this host.

It works in a directory of its own, so a server may be running.
"""

import argparse
import asyncio
import contextlib
import datetime
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from kernelgate.cli import host
from kernelgate.errors import KernelgateError, SandboxError
from kernelgate.kernels.kernel import Kernel
from kernelgate.kernels.languages import Language, Languages
from kernelgate.sandbox import checks, choosing, images, tools
from kernelgate.sandbox.cgroups import Cgroup
from kernelgate.sandbox.install.binaries import NSJAIL_WHEEL
from kernelgate.sandbox.jail import Jail, Snapshot
from kernelgate.sandbox.profile import Profiles
from kernelgate.schemas.messages import Message
from kernelgate.settings import Settings, small_hosts

RUNSC_FAILS = 3
"""The exit code of `doctor --runsc` if that runsc fails and all else is well."""
_OLD_AFTER = datetime.timedelta(days=180)


class Report:
    """Prints a line for each check, and remembers whether any failed."""

    failed = False

    def line(self, holds: bool, subject: str, text: str) -> None:
        self.failed |= not holds
        print(f"{'ok' if holds else 'FAIL':5}{subject:13}{text}", flush=True)

    def attempt(self, subject: str, describe: Callable[[], str]) -> None:
        try:
            self.line(True, subject, describe())
        except KernelgateError as error:
            self.line(False, subject, str(error))


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--runsc", type=Path, metavar="FILE", help="only try this runsc in the jail"
    )


def main(settings: Settings, arguments: argparse.Namespace) -> int:
    settings = settings.model_copy(update={"runsc": arguments.runsc or settings.runsc})
    settings, report = host.with_absolute_paths(settings), Report()
    cgroups: list[Cgroup] = []

    def cgroup() -> str:
        cgroups.append(host.acquire_cgroup(settings))
        return f"v{cgroups[0].version}, beneath {cgroups[0].directories[0]}"

    report.attempt("cgroup", cgroup)
    try:
        tools.find_runsc(settings)
    except KernelgateError as error:
        report.line(False, "runsc", str(error))
        if arguments.runsc:
            return RUNSC_FAILS
    report.attempt("nsjail", lambda: _nsjail(settings))
    report.attempt("image", lambda: str(images.chosen(settings).root))
    report.attempt("profiles", lambda: ", ".join(sorted({p.name for p in Profiles(settings)})))
    if not report.failed:
        host.become_server(settings)
        languages = Languages(settings)
        with contextlib.ExitStack() as stack:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
            folders = [language.folder for language in languages]
            jail = stack.enter_context(Jail.open(settings, cgroups[0], scratch, folders))
            if arguments.runsc:
                problem = asyncio.run(choosing.try_runsc(settings, jail))
                report.line(problem is None, "runsc", problem or _runsc(jail.runsc))
                return RUNSC_FAILS if problem else 0
            asyncio.run(_try_everything(settings, jail, languages, report))
    print("Something does not hold; see above." if report.failed else "Everything holds.")
    return int(report.failed)


def _runsc(runsc: tools.Runsc) -> str:
    text = f"{runsc.path}, version {runsc.version}"
    if runsc.is_older_than(f"{datetime.date.today() - _OLD_AFTER:%Y%m%d}"):
        text += f"\n{'':18}It is old. For production, run `sudo kernelgate setup --gvisor latest`."
    return text


def _nsjail(settings: Settings) -> str:
    path = tools.find_nsjail(settings)
    if path != tools.own_nsjail(settings.home):
        return f"{path}, the host's own"
    return f"{path}\n{'':18}A third party's build ({NSJAIL_WHEEL}). One on PATH would be preferred."


async def _try_everything(
    settings: Settings, jail: Jail, languages: Languages, report: Report
) -> None:
    for problem in await choosing.choose_runsc(settings, jail, afresh=True):
        print(f"{'note':5}{'runsc':13}passed over {problem}", flush=True)
    report.line(True, "runsc", _runsc(jail.runsc))
    for finding in (*await checks.prove(jail), *await checks.prove_root(jail)):
        report.line(finding.holds, finding.layer, str(finding))
    settings, lowered = small_hosts.fitted(settings, jail.memory_bytes >> 20)
    if lowered:
        print(f"{'note':5}{'limits':13}{lowered}", flush=True)
    if failure := await choosing.try_restoring(settings, jail):
        report.line(False, "undo", failure)
        return
    claim = "starts, is saved, and answers when restored"
    claim = claim if settings.checkpoints.enabled else "starts and answers"
    for language in languages:
        if language.kernelspec:
            try:
                await _round_trip(settings, jail, language)
                report.line(True, language.name, f"its kernel {claim}")
            except KernelgateError as error:
                report.line(False, language.name, f"{error}\nRun `sudo kernelgate setup`")


async def _round_trip(settings: Settings, jail: Jail, language: Language) -> None:
    limits, saved = settings.limits.default, jail.scratch_path()
    async with contextlib.AsyncExitStack() as undo:
        undo.callback(shutil.rmtree, saved, ignore_errors=True)
        kernel = await Kernel.boot(jail, jail.profiles.usual, language, limits)
        undo.push_async_callback(kernel.stop)
        if settings.checkpoints.enabled:
            async with kernel.relay_paused():
                await kernel.checkpoint(saved)
            snapshot = Snapshot(saved, kernel.runtime, kernel.spec)
            kernel = await Kernel.restore(jail, jail.profiles.usual, language, limits, snapshot)
            undo.push_async_callback(kernel.stop)
        reply = await kernel.ask(Message.execute_request(language.traits.kernel.doctor_cell))
        if reply.content.get("status") != "ok":
            raise SandboxError(f"it could not run a cell: {reply.content}")
