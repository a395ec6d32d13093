"""One run's process in a shared sandbox: it confines itself, compiles, and becomes the program."""

import contextlib
import os
import signal
import socket
from typing import Any

from kernelgate.guest import channel, linux, process
from kernelgate.guest.stack import limit_stack


def serve(plan: dict[str, Any], runner: socket.socket) -> list[str]:
    """Returns only for the command for which this interpreter was started, with its words.

    An order is answered with an error number or 0, and a compiler's also with its exit code. The
    program's start is told by closing the channel instead.
    """
    _confine(plan)
    disks = [
        os.open(path, os.O_RDONLY | os.O_DIRECTORY) for path in (*process.DISKS, process.BUILD_DIR)
    ]
    channel.send(runner, None, disks)
    for disk in disks:
        os.close(disk)
    while True:
        order, stdio = channel.receive(runner)
        argv, env, command = order["argv"], {**plan["env"], **order["env"]}, plan["command"]
        process.limit_processes(order["processes"] + (not order["last"]), final=order["last"])
        limit_stack(order["stack_mb"])
        try:
            if not order["last"]:
                _compile(runner, argv, env, stdio)
                continue
            _take(stdio)
            if command and argv[: len(command)] == command and order["env"] == plan["added"]:
                linux.own_proc_files()
                runner.close()
                return list(argv)
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            os.execvpe(argv[0], argv, env)
        except OSError as error:
            channel.send(runner, error.errno)


def _confine(plan: dict[str, Any]) -> None:
    linux.enter_other_namespaces()
    for kind, destination, options in plan["mounts"]:
        linux.mount(kind, destination, options)
    linux.drop_privileges(plan["uid"], plan["gid"])
    os.setpgid(0, 0)
    process.prepare_directories()


def _compile(runner: socket.socket, argv: list[str], env: dict[str, str], stdio: list[int]) -> None:
    try:
        pid = process.spawn(argv, env, stdio)
    finally:
        for descriptor in stdio:
            os.close(descriptor)
    channel.send(runner, 0)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with contextlib.suppress(ProcessLookupError):
        os.kill(-1, signal.SIGKILL)
    channel.send(runner, code)


def _take(stdio: list[int]) -> None:
    for number, descriptor in enumerate(stdio):
        os.dup2(descriptor, number)
        os.close(descriptor)
