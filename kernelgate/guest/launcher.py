"""The launcher: one run's process in a shared sandbox.

It confines itself, starts the compilers, and finally becomes the program.
"""

import _signal  # type: ignore[import-not-found]
import os

from kernelgate.guest import channel, linux, spawning
from kernelgate.guest.channel import Channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def serve(plan: "dict[str, Any]", agent: Channel) -> list[str]:
    """Confines this process, and then starts each program that the run agent sends.

    A compiler's start is answered with 0 or an errno, and later with its exit code. The last
    program replaces this process, so the agent learns of its start when the channel closes.

    Returns only if the last program is the Python command that this interpreter was started with.
    The result is the program's argv, and the caller lets the interpreter go on to run it.
    """
    _confine(plan)
    disks = [
        os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        for path in (*spawning.DISKS, spawning.BUILD_DIR)
    ]
    channel.send(agent, 0, disks)
    for disk in disks:
        os.close(disk)
    while True:
        options, stdio = channel.receive_options(agent)
        argv, env, command = options["argv"], {**plan["env"], **options["env"]}, plan["command"]
        spawning.limit_processes(
            options["processes"] + (not options["last"]), final=options["last"]
        )
        spawning.limit_stack(options["stack_mb"])
        try:
            if not options["last"]:
                _compile(agent, argv, env, stdio)
                continue
            _redirect_stdio(stdio)
            if command and argv[: len(command)] == command and options["env"] == plan["added"]:
                linux.reclaim_proc_files()
                agent.close()
                return list(argv)
            _signal.signal(_signal.SIGPIPE, _signal.SIG_DFL)
            _exec(argv, env)
        except OSError as error:
            channel.send(agent, error.errno or -1)


def _confine(plan: "dict[str, Any]") -> None:
    linux.enter_other_namespaces()
    for kind, destination, options in plan["mounts"]:
        linux.mount(kind, destination, options)
    linux.drop_privileges(plan["uid"], plan["gid"])
    os.setpgid(0, 0)
    spawning.prepare_directories()


def _compile(agent: Channel, argv: list[str], env: dict[str, str], stdio: list[int]) -> None:
    """Runs one compiler to its end, kills what it left running, and reports its exit code."""
    try:
        pid = spawning.spawn(argv, env, stdio)
    finally:
        for descriptor in stdio:
            os.close(descriptor)
    channel.send(agent, 0)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    try:  # noqa: SIM105
        os.kill(-1, _signal.SIGKILL)
    except ProcessLookupError:
        pass
    channel.send(agent, code)


def _exec(argv: list[str], env: dict[str, str]) -> None:
    """Does what `os.execvpe` does, without the cost of its import of `warnings`."""
    folders = [""] if "/" in argv[0] else env.get("PATH", os.defpath).split(":")
    *others, last = (os.path.join(folder, argv[0]) for folder in folders)
    os.execve(next((path for path in others if os.access(path, os.X_OK)), last), argv, env)


def _redirect_stdio(stdio: list[int]) -> None:
    for number, descriptor in enumerate(stdio):
        os.dup2(descriptor, number)
        os.close(descriptor)
