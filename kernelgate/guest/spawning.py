"""Where a command starts, under which limits, and the start itself.

A shared sandbox's supervisor imports this, so it must stay as light as `supervisor` describes.
"""

import _signal  # type: ignore[import-not-found]
import os
import resource

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

WORK_DIR = "/mnt/data"
"""Not taken from `workdir`, whose imports load six libraries that each run would pay for."""
DISKS = (WORK_DIR, "/tmp")
BUILD_DIR = "/dev/shm/.build"
"""For what a compiler writes. It is on neither of the program's disks."""


def prepare_directories() -> None:
    """Enter a run's working directory, and make the folders that its commands expect."""
    os.chdir(WORK_DIR)
    for folder in (os.environ["HOME"], BUILD_DIR):
        os.makedirs(folder, exist_ok=True)


def limit_processes(processes: int, *, final: bool) -> None:
    """Nothing in the sandbox can raise a `final` limit again. One more is for the runner."""
    hard = processes + 1 if final else resource.getrlimit(resource.RLIMIT_NPROC)[1]
    resource.setrlimit(resource.RLIMIT_NPROC, (processes + 1, hard))


def limit_stack(stack_mb: int | None) -> None:
    """For the programs that start from now on, and by default for each of their threads.

    Only pages that are touched take memory. The hard limit stays, since programs that recurse
    deeply often raise the soft one, and fail if they cannot.
    """
    if stack_mb:
        hard = resource.getrlimit(resource.RLIMIT_STACK)[1]
        soft = stack_mb << 20 if hard == resource.RLIM_INFINITY else min(stack_mb << 20, hard)
        resource.setrlimit(resource.RLIMIT_STACK, (soft, hard))


def spawn(argv: "Sequence[str]", env: "Mapping[str, str]", stdio: "Sequence[int]") -> int:
    """If the first descriptor is negative, its input is empty."""
    stdin, stdout, stderr = stdio
    no_input = (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)
    return os.posix_spawnp(
        argv[0],
        list(argv),
        env,
        file_actions=[
            no_input if stdin < 0 else (os.POSIX_SPAWN_DUP2, stdin, 0),
            (os.POSIX_SPAWN_DUP2, stdout, 1),
            (os.POSIX_SPAWN_DUP2, stderr, 2),
        ],
        setpgroup=0,
        setsigdef=(_signal.SIGINT, _signal.SIGPIPE),
    )
