"""Releases of gVisor that silently corrupt a sandbox's memory on certain CPUs.

No short trial reveals these bugs reliably, so they are recognized by version.
"""

import functools
import os
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

Version = tuple[int, ...]


class Host(NamedTuple):
    """The facts about a machine that decide whether a bug occurs on it."""

    cpu_features: Collection[str]
    linux: str
    """The kernel's release, as `uname -r` prints it."""


class Bug(NamedTuple):
    """A known bug of gVisor, and the machines on which it occurs."""

    cpu_feature: str
    """The CPU feature that triggers the bug, as /proc/cpuinfo names it."""
    shows_under: Callable[[Version], bool]
    """Returns whether the bug occurs under that version of Linux."""
    hosts: str
    """The affected machines, in words for the operator."""
    fixed_in: str
    """The date of gVisor's first release without it."""


def _ignores_size_of_signal_frames(linux: Version) -> bool:
    """Returns whether it may have Linux's commit dc8aa31a7ac2. 6.12 is the last known without."""
    reverted = linux >= (7, 0, 12) or (6, 18, 35) <= linux < (6, 19)
    return linux >= (6, 13) and not reverted


BUGS = (
    # https://github.com/google/gvisor/issues/12741
    Bug(
        "amx_tile",
        _ignores_size_of_signal_frames,
        "Intel CPUs with AMX, under Linux 6.13 to 6.18.34 or 6.19 to 7.0.11",
        "20260427",
    ),
    # https://github.com/google/gvisor/issues/10900 does not say which versions of Linux are spared.
    Bug("sve", lambda _: True, "Arm CPUs with SVE", "20241021"),
)


@functools.cache
def this_host() -> Host:
    found = re.search(r"^(?:flags|Features)\s*:(.*)$", Path("/proc/cpuinfo").read_text(), re.M)
    return Host(found[1].split() if found else (), os.uname().release)


def bug_of(release: str | None, host: Host) -> Bug | None:
    """Returns the bug that gVisor's release of that date has on `host`, or None.

    A build without a date is assumed to have every bug.
    """
    linux = tuple(map(int, re.findall(r"\d+", host.linux.partition("-")[0])))
    for bug in BUGS:
        unfixed = release is None or release < bug.fixed_in
        if unfixed and bug.cpu_feature in host.cpu_features and bug.shows_under(linux):
            return bug
    return None
