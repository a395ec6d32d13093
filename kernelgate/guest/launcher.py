"""One run's process in a shared sandbox: it confines itself, compiles, and becomes the program."""

import _signal  # type: ignore[import-not-found]
import os

from kernelgate.guest import channel, linux, spawning
from kernelgate.guest.channel import Channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def serve(plan: "dict[str, Any]", runner: Channel) -> list[str]:
    """Returns only for the command for which this interpreter was started, with its words.

    An order is answered with an error number or 0, and a compiler's also with its exit code. The
    program's start is told by closing the channel instead.
    """
    _confine(plan)
    disks = [
        os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        for path in (*spawning.DISKS, spawning.BUILD_DIR)
    ]
    channel.send(runner, 0, disks)
    for disk in disks:
        os.close(disk)
    while True:
        order, stdio = channel.receive_order(runner)
        argv, env, command = order["argv"], {**plan["env"], **order["env"]}, plan["command"]
        spawning.limit_processes(order["processes"] + (not order["last"]), final=order["last"])
        spawning.limit_stack(order["stack_mb"])
        try:
            if not order["last"]:
                _compile(runner, argv, env, stdio)
                continue
            _take(stdio)
            if command and argv[: len(command)] == command and order["env"] == plan["added"]:
                linux.own_proc_files()
                runner.close()
                return list(argv)
            _signal.signal(_signal.SIGPIPE, _signal.SIG_DFL)
            _become(argv, env)
        except OSError as error:
            channel.send(runner, error.errno or -1)


def _confine(plan: "dict[str, Any]") -> None:
    linux.enter_other_namespaces()
    for kind, destination, options in plan["mounts"]:
        linux.mount(kind, destination, options)
    linux.drop_privileges(plan["uid"], plan["gid"])
    os.setpgid(0, 0)
    spawning.prepare_directories()


def _compile(runner: Channel, argv: list[str], env: dict[str, str], stdio: list[int]) -> None:
    try:
        pid = spawning.spawn(argv, env, stdio)
    finally:
        for descriptor in stdio:
            os.close(descriptor)
    channel.send(runner, 0)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    try:  # noqa: SIM105
        os.kill(-1, _signal.SIGKILL)
    except ProcessLookupError:
        pass
    channel.send(runner, code)


def _become(argv: list[str], env: dict[str, str]) -> None:
    """`os.execvpe` would import `warnings` first."""
    folders = [""] if "/" in argv[0] else env.get("PATH", os.defpath).split(":")
    *others, last = (os.path.join(folder, argv[0]) for folder in folders)
    os.execve(next((path for path in others if os.access(path, os.X_OK)), last), argv, env)


def _take(stdio: list[int]) -> None:
    for number, descriptor in enumerate(stdio):
        os.dup2(descriptor, number)
        os.close(descriptor)
