"""Runs the compilers. `image/cmd/go-cell/session.go` describes go-cell's requests and replies."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

from kernelgate.guest.kernel import Content
from kernelgate_go import failures

# Builds are kept off the session's disk, which may be smaller than a program.
_DIRECTORY = "/dev/shm/.go-cell"
_BUILD_PROGRAM = os.path.join(os.path.dirname(os.path.dirname(__file__)), "build.sh")
# The tools collect garbage only to stay within the kernel's overhead.
_TOOLS_ENV = {"GOGC": "off", "GOMEMLIMIT": "56MiB", "GOPROXY": "off"}
_TAIL_BYTES = 32 << 10


@contextlib.contextmanager
def build_directory() -> Iterator[None]:
    os.makedirs(_DIRECTORY, exist_ok=True)
    try:
        yield
    finally:
        shutil.rmtree(_DIRECTORY, ignore_errors=True)


@contextlib.contextmanager
def in_memory(library: str) -> Iterator[None]:
    """Makes the path a link to an anonymous copy, since a loaded library would fill /dev/shm."""
    with open(os.memfd_create(os.path.basename(library)), "wb") as copy:
        with open(library, "rb") as built:
            shutil.copyfileobj(built, copy)
        copy.flush()
        os.remove(library)
        os.symlink(f"/proc/{os.getpid()}/fd/{copy.fileno()}", library)
        yield


def go_cell(action: str, session: Content, code: str, **fields: object) -> Any:
    """Runs one action of go-cell, the compiler's front end, and returns its reply."""
    request = {"Action": action, "Session": session, "Code": code, "Directory": _DIRECTORY} | fields
    ran = _run_tool(["/opt/go-kernel/go-cell"], json.dumps(request))
    if ran.returncode:
        said = ran.stderr.decode(errors="replace")[:1000]
        raise OSError(f"the Go compiler ended with status {ran.returncode}. {said}".strip())
    return json.loads(ran.stdout)


def run_program(code: str, directory: str, environment: list[str]) -> Content:
    """Builds and runs a whole program, and returns the fields of the reply."""
    built = _run_tool(["sh", _BUILD_PROGRAM, _DIRECTORY], code)
    if built.returncode:
        return failures.of_build((built.stdout + built.stderr).decode(errors="replace"))
    env = {name: value for name, _, value in (entry.partition("=") for entry in environment)}
    tail = b""
    with subprocess.Popen(
        [f"{_DIRECTORY}/main"], cwd=directory or "/", env=env, stderr=subprocess.PIPE, bufsize=0
    ) as program:
        while program.stderr and (chunk := program.stderr.read(1 << 16)):
            sys.stderr.buffer.write(chunk)
            sys.stderr.buffer.flush()
            tail = (tail + chunk)[-_TAIL_BYTES:]
    return failures.of_program(program.returncode, tail.decode(errors="replace"))


def _run_tool(command: list[str], text: str) -> subprocess.CompletedProcess[bytes]:
    source, env = text.encode(errors="replace"), os.environ | _TOOLS_ENV
    return subprocess.run(command, input=source, capture_output=True, cwd="/", env=env)
