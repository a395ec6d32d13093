"""CPU time to compile hello world: in a sandbox, and with the same toolchain under chroot.

Run it as root: `python benchmarks/compile.py`. It needs no server.
"""

import asyncio
import shlex
import statistics
import subprocess
import tempfile
from pathlib import Path

from kernelgate import settings as configuration
from kernelgate.cli import host
from kernelgate.guest.spawning import BUILD_DIR
from kernelgate.kernels.languages import Languages
from kernelgate.runs.program import spec_for
from kernelgate.runs.runner import Runner
from kernelgate.runs.toolchains import Toolchain, Toolchains
from kernelgate.sandbox import images
from kernelgate.sandbox.jail import Jail
from kernelgate.schemas.limits import Limits
from kernelgate.settings import Settings

ROUNDS = 5
HELLO = {
    "go": 'package main\nimport "fmt"\nfunc main() { fmt.Println("hello") }\n',
    "cpp": '#include <bits/stdc++.h>\nint main() { std::cout << "hello"; }\n',
}
# What a person would type: its preparation, which is not timed, and the command.
BY_HAND = {
    "go": (
        "cp -r /opt/go-run/cache /tmp/cache; export CGO_ENABLED=0 GOCACHE=/tmp/cache",
        "go build -trimpath -gcflags=all=-dwarf=false main.go",
    ),
    "cpp": (":", "g++ @/opt/cpp/flags main.cpp"),
}
# In a mount namespace of its own, so the image stays as it is.
ENTER = """mount -t proc proc "$1/proc"; mount --rbind /dev "$1/dev"; mount -t tmpfs tmp "$1/tmp"
mount -t tmpfs shm "$1/dev/shm"; exec chroot "$1" bash -ec "$2"
"""


def commands(toolchain: Toolchain, limits: Limits) -> list[list[str]]:
    listed = toolchain.traits.compiler.commands
    return [[toolchain.expand(word, limits) for word in command] for command in listed]


def native(root: Path, toolchain: Toolchain, prepare: str, command: str) -> float:
    """The first round warms the caches. Each has a new comment, so that none is a cache hit."""
    source = toolchain.traits.source
    script = f"""cd /tmp; mkdir {BUILD_DIR}; {prepare}; cat >{source}; TIMEFORMAT='%U %S'
    for round in $(seq {ROUNDS + 1}); do echo "// $round" >>{source}; time {{ {command}; }}; done"""
    done = subprocess.run(
        ["unshare", "--mount", "--pid", "--kill-child", "sh", "-ec", ENTER, "sh", root, script],
        input=HELLO[toolchain.language.name],
        env={"HOME": "/tmp", "PATH": "/usr/sbin:/usr/bin:/bin"},
        capture_output=True,
        text=True,
        check=True,
    )
    return statistics.median(sum(map(float, line.split())) for line in done.stderr.splitlines()[1:])


async def sandboxed(settings: Settings, jail: Jail, toolchain: Toolchain, limits: Limits) -> float:
    async def show(_: str, data: bytes) -> None:
        print(data.decode(errors="replace"), end="")

    seconds = []
    env = {name: toolchain.expand(v, limits) for name, v in toolchain.traits.compiler.env.items()}
    for _ in range(ROUNDS):
        runner = await Runner.start(jail, spec_for(settings.runs, limits))
        try:
            await runner.write(toolchain.traits.source, HELLO[toolchain.language.name].encode())
            used = [await runner.execute(c, env, limits, show) for c in commands(toolchain, limits)]
        finally:
            await runner.stop()
        assert not any(usage.stopped or usage.code for usage in used), used
        seconds.append(sum(usage.cpu_seconds for usage in used))
    return statistics.median(seconds)


def main() -> None:
    settings = host.with_absolute_paths(configuration.load())
    cgroup, root = host.acquire_cgroup(settings), images.chosen(settings).root
    limits = settings.runs.limits.default.model_copy(update=dict(settings.runs.compile))
    toolchains = [*map(Toolchains(Languages(settings)).named, HELLO)]
    for toolchain in toolchains:
        name, ours = toolchain.language.name, commands(toolchain, limits)
        for prepare, command in (BY_HAND[name], (":", "; ".join(map(shlex.join, ours)))):
            label = "the same commands" if command != BY_HAND[name][1] else command
            print(f"{name:4}{native(root, toolchain, prepare, command):6.2f} s  chroot: {label}")
    host.become_server(settings)
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as scratch,
        Jail.open(settings, cgroup, Path(scratch), []) as jail,
    ):
        for toolchain in toolchains:
            seconds = asyncio.run(sandboxed(settings, jail, toolchain, limits))
            print(f"{toolchain.language.name:4}{seconds:6.2f} s  in a fresh sandbox")


if __name__ == "__main__":
    main()
