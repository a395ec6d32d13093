"""Starts the `kernelgate` command as a fork of a process that has already imported it.

The tests start the command several hundred times, and importing takes about a second each time.
A fork is still a process of its own, which parses its arguments, drops root and proves its jail.
The tests of installation, of the manual and of the lowest versions start a new interpreter instead.
"""

import multiprocessing
import os
import signal
import subprocess
import sys

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["tests.preloaded"])


class Forked:
    """The part of `subprocess.Popen` that the tests use. The three streams are paths of files."""

    def __init__(self, arguments, *, env, cwd, stdin, stdout, stderr):
        self.args = arguments
        given = (arguments, env, cwd, (stdin, stdout, stderr))
        self._process = _forks.Process(target=_become_command, args=given, daemon=True)
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _become_command(arguments, env, cwd, streams):
    from kernelgate.cli.main import main

    for number, path in enumerate(streams):
        with open(path, "a" if number else "r") as file:
            os.dup2(file.fileno(), number)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = ["kernelgate", *arguments]
    # Under cgroup v2 the command may execute itself again, in a systemd scope.
    sys.orig_argv = [sys.executable, "-m", *sys.argv]
    main()
