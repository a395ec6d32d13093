"""The supervisor: process 1 of a shared sandbox, and the only one that keeps any privilege.

    supervisor ─┬─ run agent  outlives the runs; is connected to the host; no run can see it
                ├─ init       process 1 of a run's namespace; only sleeps
                └─ launcher   process 2; starts the compiler, then becomes the program

The supervisor is told only when to begin, so nothing of a run is ever in the memory from which the
next launcher is forked. It may live in an interpreter that was started as a program would be, and
is held in its `sitecustomize`. Such a program is then a launcher in which `main` returns.

Each fork copies all of the supervisor's memory, and each Python program's exit tears down all of
its modules. So this module and those that it imports do without `json`, `signal`, `socket`,
`typing` and the like, which would double both costs.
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
"""The variable that holds the host's plan from `sandbox/sharing.py`, marshalled and in hex."""
CAPABILITIES = {"CAP_SETGID": 6, "CAP_SETUID": 7, "CAP_SETPCAP": 8, "CAP_SYS_ADMIN": 21}


def main() -> None:
    """Supervises runs for ever. It returns only in a forked launcher that is to run Python.

    The interpreter then looks as if it had been started for that program.
    """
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
    """Forks a launcher for each run. It returns in the launcher, with its channel to the agent."""
    linux.empty_bounding_set(CAPABILITIES.values())
    os.setgroups([])
    agent = _start_agent(plan)
    merged = False
    while True:
        # This comes first, or the namespace's init would hold the launcher's channel open.
        init = linux.start_process_namespace()
        _, (theirs,) = channel.receive(agent)
        if (pid := _fork_for(plan["uid"])) == 0:
            agent.close()
            return channel.from_descriptor(theirs)
        os.close(theirs)
        channel.send(agent, pid)
        channel.send(agent, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os.kill(init, _signal.SIGKILL)
        os.waitpid(init, 0)
        # After one run, the supervisor has made every kind of system call that it ever will.
        if not merged:
            linux.merge_libc_mappings()
            merged = True


def _start_agent(plan: "dict[str, Any]") -> Channel:
    ours, theirs = channel.pair()
    if _fork_for(plan["uid"]) == 0:
        ours.close()
        os.setsid()
        linux.drop_privileges(plan["uid"], plan["gid"])
        # This is imported late, since all that the supervisor loads makes each fork slower.
        from kernelgate.guest.shared_run_agent import SharedRunAgent

        SharedRunAgent(theirs).run()
    theirs.close()
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1):
        os.dup2(nothing, descriptor)
    os.close(nothing)
    return ours


def _fork_for(uid: int) -> int:
    """Forks a process that counts against the process limit of `uid`.

    gVisor counts a process against the user who created it, not the one that it becomes.
    """
    os.setresuid(uid, 0, 0)
    if pid := os.fork():
        os.setresuid(0, 0, 0)
    return pid
