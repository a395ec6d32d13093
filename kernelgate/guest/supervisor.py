"""Process 1 of a shared sandbox, and the only one that keeps any privilege.

    supervisor ─┬─ runner     lasts; is connected to the host; no run can see it
                ├─ init       process 1 of a run's namespace; only sleeps
                └─ launcher   process 2; starts the compiler, then becomes the program

The supervisor is told only when to begin, so nothing of a run is ever in the memory from which the
next launcher is forked. It may live in an interpreter that was started as a program would be, and
is held in its `sitecustomize`. Such a program is then a launcher in which `main` returns.

Each fork copies all of its memory, and each Python program's exit takes all its modules apart. So
it and the modules that it imports do without `json`, `signal`, `socket`, `typing` and the like,
which would double both.
"""

import _signal  # type: ignore[import-not-found]
import marshal
import os
import sys

from kernelgate.guest import channel, launcher, linux
from kernelgate.guest.channel import Channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PLAN = "KERNELGATE_SUPERVISOR"
"""The variable that holds the host's plan, marshalled and in hexadecimal."""
CAPABILITIES = {"CAP_SETGID": 6, "CAP_SETUID": 7, "CAP_SETPCAP": 8, "CAP_SYS_ADMIN": 21}


def main() -> None:
    """Returns only in a launcher, leaving the interpreter as if it had started for the program."""
    try:
        plan = marshal.loads(bytes.fromhex(os.environ.pop(PLAN)))
        argv = launcher.serve(plan, _supervise(plan))
    except BaseException as error:
        # The interpreter would report it and go on to the program, perhaps as root.
        try:
            os.write(2, f"process {os.getpid()} of a shared sandbox failed: {error!r}\n".encode())
        finally:
            os._exit(1)
    sys.argv += argv[len(plan["command"]) :]
    sys.orig_argv = argv
    for name in [name for name in sys.modules if name.partition(".")[0] == "kernelgate"]:
        del sys.modules[name]


def _supervise(plan: "dict[str, Any]") -> Channel:
    """Returns in each new launcher, with its channel to the runner."""
    linux.empty_bounding_set(CAPABILITIES.values())
    os.setgroups([])
    runner = _start_runner(plan)
    merged = False
    while True:
        # First, or its init would hold the launcher's channel open.
        init = linux.start_process_namespace()
        _, (theirs,) = channel.receive(runner)
        if (pid := _fork_for(plan["uid"])) == 0:
            runner.close()
            return channel.from_descriptor(theirs)
        os.close(theirs)
        channel.send(runner, pid)
        channel.send(runner, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os.kill(init, _signal.SIGKILL)
        os.waitpid(init, 0)
        # After the first round, in which it has made every system call that it ever will.
        if not merged:
            linux.merge_libc_mappings()
            merged = True


def _start_runner(plan: "dict[str, Any]") -> Channel:
    ours, theirs = channel.pair()
    if _fork_for(plan["uid"]) == 0:
        ours.close()
        os.setsid()
        linux.drop_privileges(plan["uid"], plan["gid"])
        # Only now, since all that the supervisor loads makes each fork dearer.
        from kernelgate.guest.shared_runner import SharedRunner

        SharedRunner(theirs).run()
    theirs.close()
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1):
        os.dup2(nothing, descriptor)
    os.close(nothing)
    return ours


def _fork_for(uid: int) -> int:
    """gVisor counts a process against the limit of the user who made it, not the one it becomes."""
    os.setresuid(uid, 0, 0)
    if pid := os.fork():
        os.setresuid(0, 0, 0)
    return pid
