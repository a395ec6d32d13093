"""Finds or enters a cgroup that the server may divide among its sandboxes.

    <the cgroup that we were started in>/kernelgate/            belongs to the server's user
                                                    server      v2 only: the server itself
                                                    <claim>/    one for each running server
                                                            <sandbox>

Cgroups do not outlast a reboot, so this happens at every start and not in `kernelgate setup`.
"""

import contextlib
import fcntl
import json
import os
import shutil
import subprocess
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from kernelgate.errors import HostError
from kernelgate.sandbox.cgroups import V1_CONTROLLERS, V2_CONTROLLERS, Cgroup, CgroupV1, CgroupV2

_BASE = "kernelgate"
_LEAF = "server"
_INIT = "init"
_IN_SCOPE = "_KERNELGATE_IN_SCOPE"
_FIRST_PROCESS_NAME = Path("/proc/1/comm")


def locate(membership: str, mountinfo: str) -> Cgroup:
    """Returns a process's cgroup, given the text of its /proc/PID/cgroup and mountinfo."""
    member_of = {}
    for line in membership.splitlines():
        _, names, path = line.split(":", 2)
        member_of.update(dict.fromkeys(names.split(","), PurePosixPath(path)))
    found = {}
    for line in mountinfo.splitlines():
        mount, _, source = line.partition(" - ")
        root, point = mount.split()[3:5]
        kind, options = source.split()[0], source.split()[-1]
        for name in {"cgroup": options.split(","), "cgroup2": [""]}.get(kind, []):
            if name in member_of and member_of[name].is_relative_to(root):
                found[name] = Path(point, member_of[name].relative_to(root))
    if all(name in found for name in V1_CONTROLLERS):
        return CgroupV1({name: found[name] for name in V1_CONTROLLERS})
    if "" in found:
        return CgroupV2.at(found[""])
    raise HostError("no cgroup file system with the memory, pids and cpu controllers is mounted")


def own() -> Cgroup:
    """Returns the cgroup that this process is in."""
    return locate(Path("/proc/self/cgroup").read_text(), Path("/proc/self/mountinfo").read_text())


def acquire(uid: int, gid: int) -> Cgroup:
    """Makes the base cgroup, gives it to `uid` and returns it.

    If this process's cgroup cannot be divided, the whole command is executed again under systemd.
    """
    mine = own()
    try:
        base = _enter_v2(mine.directories[0]) if mine.version == 2 else mine.child(_BASE)
        base.create()
        base.allow_children()
        for directory in base.directories:
            if os.geteuid() == 0:
                for name in (".", "cgroup.procs", "cgroup.subtree_control", "cgroup.threads"):
                    with contextlib.suppress(FileNotFoundError):
                        os.chown(directory / name, uid, gid)
            elif not os.access(directory, os.W_OK):
                raise PermissionError(0, "it belongs to another user", str(directory))
    except OSError as error:
        raise HostError(
            f"cannot use the cgroup {error.filename or mine.directories[0]}: {error.strerror}. "
            "Start the command with sudo, which it gives up before it listens, "
            "or in a systemd unit with Delegate=yes"
        ) from error
    return base


def booted_with_systemd() -> bool:
    """Returns whether systemd is process 1 here. A container may merely see its host's files."""
    try:
        return _FIRST_PROCESS_NAME.read_text().strip() == "systemd"
    except OSError:
        # /proc hides other users' processes.
        return Path("/run/systemd/system").is_dir()


def _enter_v2(path: Path) -> Cgroup:
    """Makes the base cgroup beneath `path`, moves this process into its leaf, and returns it."""
    if path.parts[-2:] == (_BASE, _LEAF):
        return CgroupV2.at(path.parent)
    if path.name == _INIT and (path.parent / _BASE).is_dir():
        # An earlier command in this container moved our parent here.
        path = path.parent
    mine = CgroupV2.at(path)
    # v2 gives controllers to a cgroup's children only while no process is in the cgroup itself.
    # The machine's root cgroup, the only one without a type, is exempt.
    others = mine.pids() - {os.getpid()} if (path / "cgroup.type").exists() else set()
    # A privileged pod sees the node's whole tree, so only its first process marks its top.
    at_top = not (path.parent / "cgroup.procs").exists() or 1 in mine.pids()
    # On WSL2 a shell shares a cgroup with the first process too, but there that is systemd.
    if at_top and others and os.access(path, os.W_OK) and not booted_with_systemd():
        # This is the top of a container, whose processes all stay under its limits.
        _move(others, mine.child(_INIT))
    elif others or not os.access(path, os.W_OK):
        _start_again_in_a_scope(path)
    missing = set(V2_CONTROLLERS) - set((path / "cgroup.controllers").read_text().split())
    if missing:
        raise HostError(
            f"the cgroup {path} lacks the {' and '.join(sorted(missing))} controller. Run "
            "`sudo kernelgate setup` and log in again, or start the command with sudo"
        )
    base = mine.child(_BASE)
    base.create()
    _move({os.getpid()}, base.child(_LEAF))
    mine.allow_children()
    return base


def _move(pids: set[int], cgroup: Cgroup) -> None:
    cgroup.create()
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            cgroup.join_files()[0].write_text(str(pid))


def _start_again_in_a_scope(path: Path) -> None:
    """Executes this command again in a systemd scope of its own, or raises `PermissionError`.

    A login shell's cgroup is shared with other processes, and belongs to systemd.
    """
    systemd_run = shutil.which("systemd-run")
    problem = "no systemd is there to delegate another"
    if systemd_run and booted_with_systemd() and _IN_SCOPE not in os.environ:
        scope = [systemd_run, *(["--user"] if os.geteuid() else []), "--scope", "--quiet"]
        scope += ["--collect", "--property=Delegate=yes", "--property=OOMPolicy=continue"]
        # Scopes take OOMPolicy from systemd 253 on. Without it one sandbox's OOM stops them all.
        for command in (scope, scope[:-1]):
            trial = subprocess.run([*command, "true"], capture_output=True, text=True, timeout=60)
            if trial.returncode == 0:
                again = [*command, "--", sys.executable, *sys.orig_argv[1:]]
                os.execve(systemd_run, again, {**os.environ, _IN_SCOPE: "1"})
            problem = f"systemd-run failed ({trial.stderr.strip()})"
    raise PermissionError(0, f"it is not ours alone, and {problem}", str(path))


@contextlib.contextmanager
def claim(base: Cgroup, record: Path) -> Iterator[Cgroup]:
    """Yields a new cgroup for this server's sandboxes, after removing those of dead servers.

    A claim's directory is locked for as long as its server lives. `record` names it, because
    the next start on this data directory may find itself beneath another base.
    """
    with contextlib.ExitStack() as undo:
        with _locked(base, fcntl.LOCK_EX):
            for stale in (*_recorded(record, base), *base.children()):
                if stale.directories[0].name != _LEAF:
                    with contextlib.suppress(OSError, HostError), _locked(stale):
                        stale.remove()
            mine = base.child(uuid.uuid4().hex[:12])
            record.write_text(json.dumps({name: str(path) for name, path in mine.paths.items()}))
            mine.create()
            undo.enter_context(_locked(mine))
        undo.callback(record.unlink, missing_ok=True)
        undo.callback(mine.remove)
        mine.allow_children()
        yield mine


def _recorded(record: Path, base: Cgroup) -> list[Cgroup]:
    """Returns the claim that `record` names, as a list that is empty if there is no valid one."""
    try:
        paths = {name: Path(path) for name, path in json.loads(record.read_text()).items()}
    except (OSError, ValueError):
        return []
    ours = paths.keys() == base.paths.keys() and all(p.parent.name == _BASE for p in paths.values())
    return [type(base)(paths)] if ours else []


@contextlib.contextmanager
def _locked(cgroup: Cgroup, how: int = fcntl.LOCK_EX | fcntl.LOCK_NB) -> Iterator[None]:
    descriptor = os.open(cgroup.directories[0], os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)
