"""Chooses the runsc and nsjail to use: the operator's, else one on PATH, else our own."""

import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from kernelgate.errors import HostError
from kernelgate.settings import Settings

OLDEST_RUNSC = "20240729"
"""Earlier releases cannot write the uncompressed checkpoints that we store by page."""

_SETUP = "Run `sudo kernelgate setup`"


@dataclass(frozen=True)
class Runsc:
    path: Path
    version: str

    @property
    def date(self) -> str | None:
        """A release is named for its date. A build from source may have none."""
        found = re.search(r"20\d{6}", self.version)
        return found[0] if found else None


def own_runsc(home: Path) -> Path:
    return home / "tools/runsc/runsc"


def own_nsjail(home: Path) -> Path:
    return home / "tools/nsjail/nsjail/bin/nsjail"


def find_runsc(settings: Settings) -> Runsc:
    problem = "runsc is not installed"
    for path in _candidates("runsc", settings.runsc, own_runsc(settings.home)):
        try:
            printed = subprocess.run([path, "--version"], capture_output=True, timeout=30).stdout
        except (OSError, subprocess.TimeoutExpired) as error:
            problem = f"{path} does not run ({error})"
            continue
        version = re.match(r"runsc version (\S+)", printed.decode(errors="replace"))
        if version is None:
            problem = f"{path} is not runsc"
        elif ((runsc := Runsc(path, version[1])).date or OLDEST_RUNSC) < OLDEST_RUNSC:
            problem = (
                f"{path} is runsc {runsc.version}, and the oldest that works is {OLDEST_RUNSC}"
            )
        else:
            return runsc
    raise HostError(f"{problem}. {_SETUP}")


def find_nsjail(settings: Settings) -> Path:
    for path in _candidates("nsjail", settings.nsjail, own_nsjail(settings.home)):
        return path
    raise HostError(f"nsjail is not installed. {_SETUP}")


def find_program(name: str) -> str:
    """One of util-linux's programs, which every Debian and Ubuntu has."""
    path = shutil.which(name, path="/usr/bin:/bin:/usr/sbin:/sbin")
    if path is None:
        raise HostError(f"{name} is not installed. Install util-linux")
    return path


def _candidates(name: str, named: Path | None, own: Path) -> list[Path]:
    if named and not named.is_file():
        raise HostError(f"the setting `{name}` names {named}, which is not a file")
    paths = [named] if named else [shutil.which(name), own]
    return [Path(path).resolve() for path in paths if path and Path(path).is_file()]
