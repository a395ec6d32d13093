"""A jail profile: a folder of the policy files for nsjail, runsc and the guest."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from string import Template
from typing import Any

from kernelgate import resources
from kernelgate.errors import ConfigurationError

_FILES = ("nsjail.cfg", "runsc.flags", "guest.json.in", "seccomp.json")


def locate(name: str) -> Path:
    """`name` is a folder in `jail_profiles/`, or a path to one of the operator's."""
    return Path(name).resolve() if "/" in name else resources.folder("jail_profiles") / name


class Profile:
    def __init__(self, folder: Path) -> None:
        try:
            texts = [(folder / name).read_text("utf-8-sig") for name in _FILES]
            self.nsjail, flags, self._guest, self._seccomp = texts
            self.oci_spec(["true"], processes=1, disk_mb=1)
        except (OSError, ValueError, KeyError) as error:
            raise ConfigurationError(f"the jail profile {folder} is unusable: {error}") from error
        lines = (line.strip() for line in flags.splitlines())
        self.runsc_flags = [line for line in lines if line and not line.startswith("#")]
        shape = [self.runsc_flags, self.oci_spec([], processes=0, disk_mb=0)]
        self.digest = hashlib.sha256(json.dumps(shape).encode()).hexdigest()[:16]
        """Covers all that a checkpoint depends on; comments and the outer jail are not in it."""

    def oci_spec(self, command: Sequence[str], *, processes: int, disk_mb: int) -> dict[str, Any]:
        text = Template(self._guest).substitute(processes=processes, disk_mb=disk_mb)
        spec: dict[str, Any] = json.loads(text)
        spec["process"]["args"] = list(command)
        spec["linux"]["seccomp"] = json.loads(self._seccomp)
        return spec
