"""Proves each layer of isolation, and each limit, by trying it in a real sandbox."""

import asyncio
import contextlib
import json
import mmap
import os
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, NamedTuple

from kernelgate.errors import HostError
from kernelgate.sandbox.install.host import restricts_user_namespaces
from kernelgate.sandbox.jail import Jail
from kernelgate.sandbox.profile import Profile
from kernelgate.sandbox.sandbox import CgroupLimits, Sandbox, Spec
from kernelgate.sandbox.staging import guest_command

_SPEC = Spec(command=guest_command("kernelgate.guest.probes"), processes=4, disk_mb=4)
_MEMORY_MB = 160
_DEADLINE_S = 120
_SLOW_CPUS = 0.2
_SPIN_S = 0.5
_NAMESPACES = ("user", "mnt", "pid", "net", "ipc", "uts")
_PROFILE_ADVICE = "Compare the jail profile with the default one"
_CGROUP_ADVICE = "The cgroup did not hold. Check that its controller is on in this Linux kernel"


class Finding(NamedTuple):
    """The result of one check: whether its `claim` holds, and `advice` in case it does not."""

    layer: str
    holds: bool
    claim: str
    advice: str = _PROFILE_ADVICE


async def prove(jail: Jail) -> list[Finding]:
    """Runs every check under each distinct profile. Raises `HostError` if no sandbox starts."""
    usual, *others = jail.profiles.distinct()
    findings = await _prove(jail, usual)
    for profile in others:
        findings += [
            finding._replace(claim=f"{finding.claim}, under the profile {profile.name}")
            for finding in await _prove(jail, profile)
        ]
    return findings


async def start_one(jail: Jail) -> None:
    """Raises unless a sandbox starts and answers."""
    sandbox = await jail.start(jail.profiles.usual, _SPEC, CgroupLimits(_MEMORY_MB, cpus=2))
    try:
        await _probe(sandbox, "spin", seconds=0)
    finally:
        await sandbox.destroy()


async def _prove(jail: Jail, profile: Profile) -> list[Finding]:
    sandbox = await jail.start(profile, _SPEC, CgroupLimits(_MEMORY_MB, cpus=2))
    try:
        findings = [*await _check_isolation(jail, sandbox), _check_outer_jail(sandbox)]
        # The cgroup is no part of a profile.
        if profile is jail.profiles.usual:
            findings += [await _check_cpu(sandbox), await _check_memory(sandbox)]
        return findings
    finally:
        await sandbox.destroy()


async def _probe(sandbox: Sandbox, probe: str, **arguments: object) -> Any:
    """Runs one probe of `guest/probes.py` in the sandbox, and returns its answer."""
    sandbox.stdin.write(json.dumps({"probe": probe, **arguments}).encode() + b"\n")
    try:
        return json.loads(await asyncio.wait_for(sandbox.stdout.readline(), _DEADLINE_S))
    except (TimeoutError, ValueError):
        await sandbox.destroy()
    advice = "It needs Linux with unprivileged user namespaces, and python3 in the image"
    if restricts_user_namespaces():
        advice = "AppArmor restricts user namespaces here. Run `sudo kernelgate setup`"
    which = f"a sandbox with the jail profile {sandbox.profile.name}"
    raise HostError(f"{which} did not run. {advice}. It said:\n{sandbox.log}")


@contextlib.asynccontextmanager
async def _listener(callers: list[object]) -> AsyncIterator[int]:
    """Yields the port of a loopback listener that adds each connection to `callers`."""
    async with await asyncio.start_server(
        lambda *pair: callers.append(pair), "127.0.0.1", 0
    ) as server:
        yield server.sockets[0].getsockname()[1]


async def _check_isolation(jail: Jail, sandbox: Sandbox) -> list[Finding]:
    callers: list[object] = []
    async with _listener(callers) as port:
        seen = await _probe(
            sandbox,
            "isolation",
            port=port,
            host_path=str(jail.scratch),
            disk_mb=_SPEC.disk_mb,
            processes=_SPEC.processes,
        )
    spec = sandbox.profile.oci_spec([], processes=1, disk_mb=1)
    allowed = {entry.partition("=")[0] for entry in spec["process"]["env"]}
    no_network = bool(seen["connect"]) and not callers and set(seen["interfaces"]) <= {"lo"}
    unprivileged = seen["uid"] != 0 and seen["capabilities"] == 0
    return [
        Finding("gVisor", seen["gvisor"], "system calls are answered by gVisor, not by the host"),
        Finding("guest user", unprivileged, "code runs as an ordinary user with no capabilities"),
        Finding(
            "seccomp",
            seen["ptrace"] == "EPERM",
            "the guest's filter is loaded: ptrace is denied",
            "runsc.flags needs --oci-seccomp, and seccomp.json must deny ptrace",
        ),
        Finding("root", seen["read_only"] in (True, "EROFS"), "the root file system is read-only"),
        Finding("host files", not seen["host_path"], "the data directory is not visible"),
        Finding(
            "environment",
            set(seen["environment"]) <= allowed,
            "only the profile's variables are set",
        ),
        Finding(
            "network",
            no_network,
            "there is only a private loopback; a host listener is unreachable",
        ),
        Finding("disk", seen["disk"] == "ENOSPC", "a full disk is ENOSPC"),
        Finding("processes", seen["fork"] == "EAGAIN", "one fork too many is EAGAIN"),
    ]


def _check_outer_jail(sandbox: Sandbox) -> Finding:
    inner = Path(f"/proc/{sandbox.first_process()}")
    apart = all(
        os.readlink(inner / "ns" / n) != os.readlink(f"/proc/self/ns/{n}") for n in _NAMESPACES
    )
    holds = apart and inner.stat().st_uid != 0 and not (inner / "root/etc/passwd").exists()
    return Finding("nsjail", holds, "runsc is unprivileged, in namespaces and a root of its own")


async def _check_cpu(sandbox: Sandbox) -> Finding:
    await asyncio.to_thread(sandbox.set_limits, CgroupLimits(_MEMORY_MB, cpus=_SLOW_CPUS))
    used_s, began = sandbox.cpu_seconds(), time.monotonic()
    await _probe(sandbox, "spin", seconds=_SPIN_S)
    share = (sandbox.cpu_seconds() - used_s) / (time.monotonic() - began)
    await asyncio.to_thread(sandbox.set_limits, CgroupLimits(_MEMORY_MB, cpus=2))
    claim = f"a busy loop that is allowed {_SLOW_CPUS} CPUs got {share:.2f}"
    return Finding("CPU", 0 < share < 3 * _SLOW_CPUS, claim, _CGROUP_ADVICE)


async def _check_memory(sandbox: Sandbox) -> Finding:
    allocate = asyncio.ensure_future(_probe(sandbox, "hog", most_mb=2 * _MEMORY_MB))
    held = False
    while not (allocate.done() or held or sandbox.out_of_memory()):
        await asyncio.wait([allocate], timeout=0.02)
        held = not allocate.done() and _is_held_at_its_limit(sandbox)
    await sandbox.destroy()
    with contextlib.suppress(HostError):
        await allocate
    claim = f"taking {2 * _MEMORY_MB} MB where {_MEMORY_MB} are allowed is stopped"
    return Finding("memory", held or sandbox.out_of_memory(), claim, _CGROUP_ADVICE)


def _is_held_at_its_limit(sandbox: Sandbox) -> bool:
    """Returns whether the sandbox was refused more pages than the probe asks for in all.

    A sandbox that was the first to read runsc is charged for those pages. Linux can then drop and
    read them again for minutes before it kills anything.
    """
    try:
        return sandbox.cgroup.memory_refusals() > (2 * _MEMORY_MB << 20) // mmap.PAGESIZE
    except OSError:
        return False
