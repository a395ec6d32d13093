"""Prints what `setup` is about to do, and runs the programs that do it."""

import collections
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from kernelgate.errors import HostError
from kernelgate.sandbox.install import changes


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def run(command: Sequence[str | Path], env: Mapping[str, str] | None = None) -> None:
    """Runs a program and shows its progress. If it fails, raises with the end of its output."""
    tail: collections.deque[str] = collections.deque(maxlen=30)
    with subprocess.Popen(
        command,
        env=env or {**os.environ, "DEBIAN_FRONTEND": "noninteractive"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        for line in process.stdout or ():
            tail.append(line)
            if line.startswith(("I: downloading", "I: extracting", "I: installing")):
                say(f"    {line[3:].rstrip()}")
    if process.returncode != 0:
        raise HostError(f"{command[0]} failed with code {process.returncode}:\n{''.join(tail)}")


def is_installed(package: str) -> bool:
    command = ["dpkg-query", "--show", "--showformat=${db:Status-Status}", package]
    return subprocess.run(command, capture_output=True, text=True).stdout == "installed"


def install_packages(*packages: str) -> None:
    if not shutil.which("apt-get"):
        raise HostError(f"install {' and '.join(packages)} first; only apt is driven from here")
    say(f"  installing system packages: {' '.join(packages)}")
    for package in packages:
        if not is_installed(package):
            changes.note(package=package)
    run(["apt-get", "update", "--quiet"])
    run(["apt-get", "install", "--yes", "--quiet", "--no-install-recommends", *packages])
