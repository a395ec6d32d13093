"""The probes that `sandbox/checks.py` runs inside a sandbox to test its isolation and limits.

Each line of stdin is a JSON request, and gets one line of JSON in answer.
"""

import ctypes
import errno
import json
import os
import socket
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernelgate.guest.machine.handle import Machine

_CLONE_FILES = 0x400


def _errno_of(action: Callable[[], object]) -> str | None:
    """Returns the name of the errno with which `action` fails, or None if it succeeds."""
    try:
        action()
    except OSError as error:
        return errno.errorcode.get(error.errno or 0, type(error).__name__)
    return None


def _ptrace() -> None:
    """Calls PTRACE_TRACEME, which needs no capability, so only a seccomp filter fails it."""
    libc = ctypes.CDLL(None, use_errno=True)
    if (child := os.fork()) == 0:
        os._exit(ctypes.get_errno() if libc.ptrace(0, 0, None, None) else 0)
    if code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
        raise OSError(code, "ptrace")


def _unshare() -> None:
    """Unshares what needs no capability, so only a seccomp filter fails it."""
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_FILES):
        raise OSError(ctypes.get_errno(), "unshare")


def _kernel_log() -> str:
    buffer = ctypes.create_string_buffer(4096)
    ctypes.CDLL(None).klogctl(3, buffer, len(buffer))
    return buffer.value.decode(errors="replace")


def _fill(path: str, most_mb: int) -> None:
    with open(path, "wb", buffering=0) as file:
        for _ in range(most_mb):
            file.write(bytes(1 << 20))


def _fork(most: int) -> None:
    for _ in range(most):
        if os.fork() == 0:
            time.sleep(60)
            os._exit(0)


def isolation(port: int, host_path: str, fill: str, disk_mb: int, processes: int) -> dict[str, Any]:
    """Tries what a sandbox must not allow, and returns what happened."""
    with open("/proc/self/status") as file:
        status = dict(line.partition(":")[::2] for line in file)
    return {
        "gvisor": "gVisor" in _kernel_log(),
        "uid": os.getuid(),
        "capabilities": int(status["CapEff"], 16) | int(status["CapBnd"], 16),
        "ptrace": _errno_of(_ptrace),
        "unshare": _errno_of(_unshare),
        "read_only": bool(os.statvfs("/").f_flag & os.ST_RDONLY)
        or _errno_of(lambda: os.mkdir("/x")),
        "host_path": os.path.exists(host_path),
        "environment": sorted(os.environ),
        "interfaces": [name for _, name in socket.if_nameindex()],
        "connect": _errno_of(lambda: socket.create_connection(("127.0.0.1", port), 2)),
        "disk": _errno_of(lambda: _fill(fill, disk_mb + 2)),
        "fork": _errno_of(lambda: _fork(processes + 2)),
    }


def spin(seconds: float) -> float:
    """Keeps a CPU busy for that long."""
    began = time.monotonic()
    while time.monotonic() - began < seconds:
        pass
    return seconds


def hog(most_mb: int) -> int:
    """Allocates that many megabytes."""
    return len([b"x" * (1 << 20) for _ in range(most_mb)])


def _probes_of(machine: "Machine") -> dict[str, Callable[..., object]]:
    """Returns the further probes of a machine, in which this process stands in for the relay."""
    from kernelgate.guest.machine.privileges import Identity, acting_as

    def remount(plan: int) -> list[str]:
        """Has the plan carried out, and lists the working directory."""
        machine.apply(plan, carry=False)
        return os.listdir("/mnt/data")

    def become_root() -> None:
        """Answers, and starts this program again with just what a command of root's has."""
        print("null", flush=True)
        with acting_as(Identity(0, 0)):
            os.execv(sys.executable, [sys.executable, "-IS", __file__])

    return {"remount": remount, "become_root": become_root}


def main(machine: "Machine | None" = None) -> None:
    probes: dict[str, Callable[..., object]] = {"isolation": isolation, "spin": spin, "hog": hog}
    probes |= _probes_of(machine) if machine else {}
    for line in sys.stdin:
        request = json.loads(line)
        print(json.dumps(probes[request.pop("probe")](**request)), flush=True)


if __name__ == "__main__":
    main()
