"""Sets the limits of a cgroup, reads its counters and removes it. Every call here blocks."""

import contextlib
import errno
import os
import signal
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from kernelgate.errors import HostError

V1_CONTROLLERS = ("memory", "pids", "cpu", "cpuacct")
V2_CONTROLLERS = ("memory", "pids", "cpu")
_TABLE_BYTES = 16 << 10
_PERIOD_US = 100_000
_REMOVE_DEADLINE_S = 10


class Cgroup(ABC):
    """One cgroup, behind an interface that is the same on cgroup v1 and v2."""

    version: int

    def __init__(self, paths: Mapping[str, Path]) -> None:
        """`paths` gives each controller's directory. On v2 they are all the same one."""
        self.paths = dict(paths)
        self.directories = list(dict.fromkeys(paths.values()))

    def child(self, name: str) -> Self:
        return type(self)({controller: path / name for controller, path in self.paths.items()})

    def children(self) -> list[Self]:
        names = set()
        for directory in self.directories:
            with contextlib.suppress(FileNotFoundError):
                names |= {entry.name for entry in os.scandir(directory) if entry.is_dir()}
        return [self.child(name) for name in sorted(names)]

    def create(self) -> None:
        for directory in self.directories:
            directory.mkdir(exist_ok=True)

    def pids(self) -> set[int]:
        found: set[int] = set()
        for directory in self.directories:
            with contextlib.suppress(OSError):
                found.update(map(int, (directory / "cgroup.procs").read_text().split()))
        # v2 lists a process of another namespace as 0, which `kill` would read as our own group.
        return found - {0}

    def kill(self, *, spare: int | None = None) -> None:
        """Sends SIGKILL to each process that is directly in this cgroup, except `spare`."""
        for pid in self.pids() - {spare}:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def remove(self) -> None:
        """Kills every process in and beneath this cgroup, and deletes it."""
        for child in self.children():
            child.remove()
        deadline = time.monotonic() + _REMOVE_DEADLINE_S
        for directory in self.directories:
            while directory.exists():
                try:
                    directory.rmdir()
                except OSError as error:
                    if error.errno != errno.EBUSY or time.monotonic() > deadline:
                        raise HostError(f"cannot remove {directory}: {error.strerror}") from error
                    self.kill()
                    time.sleep(0.005)

    def set_oom_score(self, score: int) -> None:
        """Sets the OOM score of its processes. Linux kills those with the highest score first."""
        for pid in self.pids():
            with contextlib.suppress(OSError):
                Path(f"/proc/{pid}/oom_score_adj").write_text(str(score))

    def limit_tasks(self, tasks: int) -> None:
        self._write("pids.max", tasks)

    @abstractmethod
    def allow_children(self) -> None:
        """Lets child cgroups have limits of their own."""

    @abstractmethod
    def join_files(self) -> list[Path]:
        """Returns the files to which a single-threaded process writes 0 to join this cgroup."""

    @abstractmethod
    def limit_memory(self, size: int) -> None:
        """Limits its memory to `size` bytes, and keeps it from using swap to get more."""

    @abstractmethod
    def limit_cpus(self, cpus: float) -> None: ...

    @abstractmethod
    def set_cpu_weight(self, weight: float) -> None:
        """Sets its share of contended CPUs, relative to the 1 that a sibling has by default."""

    @abstractmethod
    def freeze(self) -> None:
        """Takes the CPU from its processes, in a way that still lets SIGKILL end them."""

    @abstractmethod
    def thaw(self, cpus: float) -> None:
        """Undoes `freeze`. `cpus` is the limit to return to."""

    @abstractmethod
    def cpu_seconds(self) -> float: ...

    @abstractmethod
    def memory_bytes(self) -> int:
        """Returns its anonymous and shared memory. The page cache is left out, being
        reclaimable.
        """

    @abstractmethod
    def oom_kills(self) -> int: ...

    def watch_own_limit(self) -> None:  # noqa: B027
        """Prepares for `ran_out_at_own_limit`. Call it before any process joins."""

    @abstractmethod
    def ran_out_at_own_limit(self) -> bool:
        """Returns whether an OOM kill was due to its own limit, and not to an ancestor's."""

    @abstractmethod
    def memory_refusals(self) -> int:
        """Returns how often a page was asked for while the cgroup was at its limit."""

    def _path(self, name: str) -> Path:
        return self.paths[name.partition(".")[0]] / name

    def _write(self, name: str, value: object) -> None:
        self._path(name).write_text(str(value))

    def _read(self, name: str) -> bytes:
        """Reads a file with the fewest system calls, since each running cell polls these files."""
        descriptor = os.open(f"{self.paths[name.partition('.')[0]]}/{name}", os.O_RDONLY)
        try:
            return os.read(descriptor, _TABLE_BYTES)
        finally:
            os.close(descriptor)

    def _total(self, name: str, *rows: bytes) -> int:
        """Returns the sum of these rows in a file of names and numbers."""
        words = self._read(name).split()
        return sum(int(words[words.index(row) + 1]) for row in rows)


class _OomCounter:
    """Counts the OOM events of a v1 cgroup and its ancestors, which no file shows."""

    def __init__(self, directory: Path) -> None:
        self._count = 0
        self._events = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        weakref.finalize(self, os.close, self._events)
        with open(directory / "memory.oom_control", "rb") as control:
            (directory / "cgroup.event_control").write_text(f"{self._events} {control.fileno()}")

    def read(self) -> int:
        with contextlib.suppress(BlockingIOError):
            self._count += os.eventfd_read(self._events)
        return self._count


class CgroupV1(Cgroup):
    """A cgroup on v1, which has a directory in each controller's hierarchy."""

    version = 1
    _oom_counters: tuple[_OomCounter, _OomCounter] | None = None

    def allow_children(self) -> None:
        # Old kernels let this be off, and then a parent's limit does not bind its children.
        with contextlib.suppress(OSError):
            self._write("memory.use_hierarchy", 1)

    def join_files(self) -> list[Path]:
        # Unlike cgroup.procs, `tasks` takes no machine-wide lock when a thread moves itself.
        return [directory / "tasks" for directory in self.directories]

    def limit_memory(self, size: int) -> None:
        self._write("memory.swappiness", 0)
        names = ["memory.limit_in_bytes"]
        if self._path("memory.memsw.limit_in_bytes").exists():
            # The limit with swap may at no moment be the lower of the two.
            raising = size > int(self._path(names[0]).read_text())
            names.insert(0 if raising else 1, "memory.memsw.limit_in_bytes")
        for name in names:
            self._write(name, size)

    def limit_cpus(self, cpus: float) -> None:
        try:
            self._write("cpu.cfs_quota_us", round(cpus * _PERIOD_US))
        except OSError as error:
            # v1 refuses a quota above an ancestor's, which then binds more tightly than ours.
            if error.errno != errno.EINVAL:
                raise
            self._write("cpu.cfs_quota_us", -1)

    def set_cpu_weight(self, weight: float) -> None:
        self._write("cpu.shares", max(round(1024 * weight), 2))

    def freeze(self) -> None:
        # A process in v1's freezer cannot be killed, and would outlive a killed server. So the
        # cgroup gets the smallest possible quota instead.
        self.limit_cpus(0.01)

    def thaw(self, cpus: float) -> None:
        self.limit_cpus(cpus)

    def cpu_seconds(self) -> float:
        return int(self._read("cpuacct.usage")) / 1e9

    def memory_bytes(self) -> int:
        return self._total("memory.stat", b"total_rss", b"total_shmem")

    def oom_kills(self) -> int:
        return self._total("memory.oom_control", b"oom_kill")

    def watch_own_limit(self) -> None:
        directory = self.paths["memory"]
        # A real-time kernel has no such events. A kill then counts as one at the own limit.
        with contextlib.suppress(OSError):
            self._oom_counters = _OomCounter(directory.parent), _OomCounter(directory)

    def ran_out_at_own_limit(self) -> bool:
        if (counters := self._oom_counters) is None:
            return True
        outer, own = counters
        # Linux tells a parent before its children, so the parent's count is read last.
        return own.read() > outer.read()

    def remove(self) -> None:
        super().remove()
        self._oom_counters = None

    def memory_refusals(self) -> int:
        """Sums all counters: where swap is accounted, its limit is met first and counts apart."""
        counters = self.paths["memory"].glob("memory*.failcnt")
        return sum(int(counter.read_text()) for counter in counters)


class CgroupV2(Cgroup):
    """A cgroup on v2, which is one directory."""

    version = 2

    @classmethod
    def at(cls, path: Path) -> Self:
        return cls(dict.fromkeys((*V2_CONTROLLERS, "cgroup"), path))

    def allow_children(self) -> None:
        self._write("cgroup.subtree_control", " ".join(f"+{name}" for name in V2_CONTROLLERS))

    def join_files(self) -> list[Path]:
        return [self._path("cgroup.procs")]

    def limit_memory(self, size: int) -> None:
        self._write("memory.max", size)
        if self._path("memory.swap.max").exists():
            self._write("memory.swap.max", 0)

    def limit_cpus(self, cpus: float) -> None:
        self._write("cpu.max", f"{round(cpus * _PERIOD_US)} {_PERIOD_US}")

    def set_cpu_weight(self, weight: float) -> None:
        self._write("cpu.weight", max(round(100 * weight), 1))

    def freeze(self) -> None:
        self._write("cgroup.freeze", 1)

    def thaw(self, cpus: float) -> None:
        self._write("cgroup.freeze", 0)

    def cpu_seconds(self) -> float:
        return self._total("cpu.stat", b"usage_usec") / 1e6

    def memory_bytes(self) -> int:
        return self._total("memory.stat", b"anon", b"shmem")

    def oom_kills(self) -> int:
        return self._total("memory.events", b"oom_kill")

    def ran_out_at_own_limit(self) -> bool:
        return self._total("memory.events", b"oom") > 0

    def memory_refusals(self) -> int:
        return self._total("memory.events", b"max")
