"""Finds the host's runsc and nsjail: the operator's, else one on PATH, else our own."""

import hashlib
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from kernelgate.errors import HostError
from kernelgate.sandbox import corruption
from kernelgate.settings import Settings

OLDEST_RUNSC = "20240729"
"""Earlier releases cannot write the uncompressed checkpoints that we store by page."""
SIDECARS = "gvisor-bin"
"""The directory beside runsc in which it looks for the programs that it starts."""

_SETUP = "Run `sudo kernelgate setup`"


@dataclass(frozen=True)
class Runsc:
    """One runsc executable on the host."""

    path: Path
    version: str
    build: str = ""
    """The digest of its files, if it is one of our copies."""

    @property
    def date(self) -> str | None:
        """The date in the release's name. A build from source may have none."""
        found = re.search(r"20\d{6}", self.version)
        return found[0] if found else None

    def is_older_than(self, date: int | str | None) -> bool:
        return bool(date and self.date and self.date < str(date))

    def objection(self, oldest: int | None) -> str | None:
        """Returns why this runsc must not be used here, as words to follow its name, or None."""
        if self.is_older_than(OLDEST_RUNSC):
            return f"is too old: the oldest that works is {OLDEST_RUNSC}"
        if self.is_older_than(oldest):
            return f"is no longer allowed, since `oldest_runsc` is {oldest}"
        if bug := corruption.bug_of(self.date, corruption.this_host()):
            return (
                f"can silently corrupt memory on this host ({bug.hosts}), "
                f"which needs gVisor {bug.fixed_in} or later"
            )
        return None

    def sidecars(self) -> list[Path]:
        return sorted(path for path in self.path.with_name(SIDECARS).glob("*") if path.is_file())

    def fingerprint(self) -> str:
        """Returns a digest that changes when any of its files does, without reading them."""
        statuses = {path: path.stat() for path in (self.path, *self.sidecars())}
        marks = [(path, s.st_ino, s.st_size, s.st_ctime_ns) for path, s in statuses.items()]
        return hashlib.sha256(ascii(marks).encode()).hexdigest()


def own_runsc(home: Path) -> Path:
    """Returns the path at which `setup` installs Debian's runsc."""
    return home / "tools/runsc/runsc"


def own_nsjail(home: Path) -> Path:
    return home / "tools/nsjail/nsjail/bin/nsjail"


def runsc_paths(settings: Settings) -> list[Path]:
    """Returns the operator's runsc alone, or else the downloaded one, PATH's and Debian's."""
    found = _candidates("runsc", settings.runsc, own_runsc(settings.home))
    downloaded = settings.home / "tools/gvisor/current/runsc"
    first = [downloaded.resolve()] if downloaded.is_file() and not settings.runsc else []
    return [*dict.fromkeys(first + found)]


def identify(path: Path, oldest: int | None = None) -> Runsc:
    """Asks a runsc for its version. Raises `HostError` unless it may be used on this host."""
    try:
        ran = subprocess.run([path, "--version"], capture_output=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise HostError(f"{path} does not run ({error})") from error
    version = re.match(r"runsc version (\S+)", ran.stdout.decode(errors="replace"))
    if version is None:
        said = ran.stderr.decode(errors="replace").strip()[-2000:]
        raise HostError(f"{path} is not runsc" + (f", or is broken ({said})" if said else ""))
    runsc = Runsc(path, version[1])
    if objection := runsc.objection(oldest):
        raise HostError(f"{path} is runsc {runsc.version}, which {objection}")
    return runsc


def find_all_runsc(settings: Settings) -> tuple[list[Runsc], list[str]]:
    """Returns the usable runsc builds, best first, and why any before the first are not.

    Raises `HostError` if there is none.
    """
    found, problems = list[Runsc](), []
    for path in runsc_paths(settings):
        try:
            found.append(identify(path, settings.oldest_runsc))
        except HostError as error:
            problems += [] if found else [str(error)]
    if not found:
        advice = "Change the setting `runsc`" if settings.runsc else _SETUP
        raise HostError(f"{'; '.join(problems) or 'runsc is not installed'}. {advice}")
    return found, problems


def find_runsc(settings: Settings) -> Runsc:
    """Returns the preferred runsc by its version alone. `choosing.py` tests whether it works."""
    return find_all_runsc(settings)[0][0]


def find_nsjail(settings: Settings) -> Path:
    for path in _candidates("nsjail", settings.nsjail, own_nsjail(settings.home)):
        return path
    raise HostError(f"nsjail is not installed. {_SETUP}")


def find_program(name: str) -> str:
    """Returns the path of one of util-linux's programs, which every Debian and Ubuntu has."""
    path = shutil.which(name, path="/usr/bin:/bin:/usr/sbin:/sbin")
    if path is None:
        raise HostError(f"{name} is not installed. Install util-linux")
    return path


def _candidates(name: str, named: Path | None, own: Path) -> list[Path]:
    if named and not named.is_file():
        raise HostError(f"the setting `{name}` names {named}, which is not a file")
    paths = [named] if named else [shutil.which(name), own]
    return [Path(path).resolve() for path in paths if path and Path(path).is_file()]
