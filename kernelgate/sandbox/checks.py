"""Proves each layer of isolation, and each limit, by trying it in a real sandbox."""

import asyncio
import contextlib
import json
import mmap
import os
import shutil
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, NamedTuple

from kernelgate.errors import HostError, SandboxError
from kernelgate.guest.machine.privileges import ROOT_CAPABILITIES
from kernelgate.sandbox import machine
from kernelgate.sandbox.install.host import restricts_user_namespaces
from kernelgate.sandbox.jail import Jail
from kernelgate.sandbox.profile import Profile
from kernelgate.sandbox.sandbox import CgroupLimits, Sandbox, Spec
from kernelgate.sandbox.staging import guest_command

_PROBES = "kernelgate.guest.probes"
_SPEC = Spec(command=guest_command(_PROBES), processes=4, disk_mb=4)
_MACHINE_SPEC = _SPEC.model_copy(update={"command": machine.command_for(_PROBES), "machine": True})
_MEMORY_MB = 160
_DEADLINE_S = 120
_SLOW_CPUS = 0.2
_SPIN_S = 0.5
_NAMESPACES = ("user", "mnt", "pid", "net", "ipc", "uts")
_PROFILE_ADVICE = "Compare the jail profile with the default one"
_ROOT_ADVICE = (
    "To run sessions without root, write `root = false` in default/sessions.toml, in the folder "
    "that the setting `jail_profiles` names"
)
_CGROUP_ADVICE = "The cgroup did not hold. Check that its controller is on in this Linux kernel"


class Finding(NamedTuple):
    """The result of one check: whether its `claim` holds, and `advice` in case it does not."""

    layer: str
    holds: bool
    claim: str
    advice: str = _PROFILE_ADVICE

    def __str__(self) -> str:
        return self.claim if self.holds else f"not true that {self.claim}. {self.advice}"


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


async def prove_root(jail: Jail) -> list[Finding]:
    """Runs the checks as root, in a machine of each distinct profile that gives root."""
    findings = []
    for profile in jail.profiles.distinct(with_root=True):
        under = "" if profile is jail.profiles.usual else f", under the profile {profile.name}"
        try:
            found = await _prove_root(jail, profile)
        except (HostError, SandboxError) as error:
            found = [
                Finding("as root", False, "a sandbox with root works", f"{_ROOT_ADVICE}.\n{error}")
            ]
        findings += [finding._replace(claim=finding.claim + under) for finding in found]
    return findings


def session_spec(profile: Profile) -> Spec:
    """Returns the spec of a sandbox that answers probes, and is confined as a session is."""
    return _MACHINE_SPEC if profile.root else _SPEC


async def start_one(jail: Jail) -> None:
    """Raises unless a sandbox starts and answers."""
    usual = jail.profiles.usual
    sandbox = await jail.start(usual, session_spec(usual), CgroupLimits(_MEMORY_MB, cpus=2))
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


async def _prove_root(jail: Jail, profile: Profile) -> list[Finding]:
    layer = jail.scratch_path()
    async with contextlib.AsyncExitStack() as undo:
        undo.callback(shutil.rmtree, layer, ignore_errors=True)
        (layer / "stored").mkdir(parents=True)
        sandbox = await jail.start(profile, _MACHINE_SPEC, CgroupLimits(_MEMORY_MB, cpus=2))
        undo.push_async_callback(sandbox.destroy)
        await _probe(sandbox, "spin", seconds=0)
        await sandbox.attach({layer.name: layer})
        plan = machine.Plan(_SPEC.disk_mb << 20, jail.max_files, data=[layer.name])
        listed = await _probe(
            sandbox, "remount", plan=machine.write_plan(sandbox.host_folder, plan)
        )
        await _probe(sandbox, "become_root")
        seen = await _try_escaping(jail, sandbox, fill=f"/{layer.name}")
    extra_capabilities = seen["capabilities"] & ~sum(1 << n for n in ROOT_CAPABILITIES.values())
    claims = {
        "it has no capability that lifts a limit": seen["uid"] == 0 and not extra_capabilities,
        "ptrace and unshare are denied": seen["ptrace"] == seen["unshare"] == "EPERM",
        "it can write to the system, and the host's image stays as it is": not seen["read_only"]
        and not (jail.image.root / layer.name).exists(),
        "the data directory and a host listener are out of reach": not seen["host_path"]
        and seen["no_network"],
        "a full system is ENOSPC": seen["disk"] == "ENOSPC",
        "one fork too many is EAGAIN": seen["fork"] == "EAGAIN",
    }
    return [
        Finding(
            "layers", listed == ["stored"], "a running sandbox takes stored files", _ROOT_ADVICE
        ),
        *(Finding("as root", holds, claim, _ROOT_ADVICE) for claim, holds in claims.items()),
    ]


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
    # A machine is tried only where a plain sandbox has run, so that advice would mislead.
    advice = "" if sandbox.spec.machine else f" {advice}."
    raise HostError(f"{which} did not run.{advice} It said:\n{sandbox.log}")


@contextlib.asynccontextmanager
async def _listener(callers: list[object]) -> AsyncIterator[int]:
    """Yields the port of a loopback listener that adds each connection to `callers`."""
    async with await asyncio.start_server(
        lambda *pair: callers.append(pair), "127.0.0.1", 0
    ) as server:
        yield server.sockets[0].getsockname()[1]


async def _try_escaping(jail: Jail, sandbox: Sandbox, fill: str) -> Any:
    """Runs the probe `isolation`, which fills the disk at that path, and returns its answer."""
    callers: list[object] = []
    async with _listener(callers) as port:
        seen = await _probe(
            sandbox,
            "isolation",
            port=port,
            host_path=str(jail.scratch),
            fill=fill,
            disk_mb=_SPEC.disk_mb,
            processes=_SPEC.processes,
        )
    no_network = bool(seen["connect"]) and not callers and set(seen["interfaces"]) <= {"lo"}
    return {**seen, "no_network": no_network}


async def _check_isolation(jail: Jail, sandbox: Sandbox) -> list[Finding]:
    seen = await _try_escaping(jail, sandbox, fill="/mnt/data/full")
    spec = sandbox.profile.oci_spec([], processes=1, disk_mb=1)
    allowed = {entry.partition("=")[0] for entry in spec["process"]["env"]}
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
        Finding("image", seen["read_only"] in (True, "EROFS"), "without root it is read-only"),
        Finding("host files", not seen["host_path"], "the data directory is not visible"),
        Finding(
            "environment",
            set(seen["environment"]) <= allowed,
            "only the profile's variables are set",
        ),
        Finding(
            "network",
            seen["no_network"],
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
