"""Process 1 of a shared sandbox: gives each run a runner of its own, in new namespaces.

    supervisor (root) ─ runner (process 1 of a run, unprivileged) ─ compiler, program

The supervisor never reads the line, so nothing of a run is ever in the memory from which the next
is forked. It sends one `fresh` frame for each runner. That holds a secret made after the fork, and
repeats the one before, so no run can announce its own end.

It may live in an interpreter that was started as the program would be, and is held in its
`sitecustomize`. A program with that command is then a fork in which `main` returns.
"""

import gc
import json
import os
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from kernelgate.guest import linux, runner
from kernelgate.guest.process import Child
from kernelgate.guest.stdio import Line

PLAN = "KERNELGATE_SUPERVISOR"
"""The variable that holds the host's plan, as JSON."""
CAPABILITIES = {
    "CAP_KILL": 5,
    "CAP_SETGID": 6,
    "CAP_SETUID": 7,
    "CAP_SETPCAP": 8,
    "CAP_SYS_ADMIN": 21,
}
_MOST_DESCRIPTORS = 2**31 - 1


class _Forked(BaseException):
    """Takes a program's process out of the runner's code."""


class _Fork(Child):
    """A program for which the interpreter has started already."""

    def _spawn(self, argv: Sequence[str], env: Mapping[str, str], stdio: Sequence[int]) -> int:
        if pid := os.fork():
            return pid
        signal.set_wakeup_fd(-1)
        os.setpgid(0, 0)
        for number, descriptor in enumerate(stdio):
            os.dup2(descriptor, number)
        os.closerange(3, _MOST_DESCRIPTORS)
        linux.set_inspectable(True)
        raise _Forked(argv)


def main() -> None:
    """Returns only in a program's process, as the interpreter would have been without it."""
    handlers = {n: signal.getsignal(n) for n in (*runner.SHIELDED, signal.SIGCHLD)}
    plan = json.loads(os.environ.pop(PLAN))
    try:
        _supervise(plan)
    except _Forked as forked:
        argv = list(forked.args[0])
    except BaseException as error:
        # The interpreter would report it and go on to the program, perhaps as root.
        try:
            os.write(2, f"the supervisor failed: {error!r}\n".encode())
        finally:
            os._exit(1)
    for number, handler in handlers.items():
        signal.signal(number, handler)
    sys.argv += argv[len(plan["command"]) :]
    sys.orig_argv = argv
    for name in [name for name in sys.modules if name.partition(".")[0] == "kernelgate"]:
        del sys.modules[name]


def _supervise(plan: dict[str, Any]) -> NoReturn:
    line, secret, pid = Line(), "", os.getpid()
    linux.empty_bounding_set([*CAPABILITIES.values()])
    os.setgroups([])
    # A collection would touch every object, and so make each fork copy them.
    gc.freeze()
    while True:
        before, pid = pid, linux.fork_apart()
        if pid == 0:
            _serve(plan, line)
        proof, secret = secret, os.urandom(16).hex()
        # Ids are handed out in order, so the gap counts the last run's processes and threads.
        line.send("fresh", proof=proof, secret=secret, tasks=pid - before - 1)
        if os.waitpid(pid, 0)[1]:
            os._exit(1)
        _await_solitude()


def _await_solitude() -> None:
    """gVisor kills a namespace's processes when its first ends, but does not wait for them."""
    while True:
        try:
            os.kill(-1, signal.SIGKILL)
        except ProcessLookupError:
            return
        time.sleep(0.001)


def _serve(plan: dict[str, Any], line: Line) -> NoReturn:
    os.setsid()
    for kind, destination, options in plan["mounts"]:
        linux.mount(kind, destination, options)
    linux.drop_privileges(plan["uid"], plan["gid"])
    linux.set_inspectable(False)
    command = plan["command"]

    def start(argv: Sequence[str], env: Mapping[str, str], stdin: int) -> Child:
        started = command and argv[: len(command)] == command and env == plan["added"]
        return (_Fork if started else Child)(argv, {**plan["env"], **env}, stdin)

    runner.serve(line, start)
