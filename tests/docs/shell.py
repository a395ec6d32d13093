"""Runs the manual's examples in a folder, as someone would who has exported a URL and a key."""

import shlex
import subprocess

from tests.harness import KERNELGATE, environment

# The tests are root already.
_COMMANDS = f'sudo() {{ "$@"; }}; kernelgate() {{ {shlex.join(KERNELGATE)} "$@"; }}\n'


def printed_by(server, folder, *command):
    done = subprocess.run(
        command,
        env=environment(url=server.url, token=server.client.token, data_dir=server.data),
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def printed_by_bash(server, folder, block):
    return printed_by(server, folder, "bash", "-e", "-o", "pipefail", "-c", _COMMANDS + block)
