"""Turns a profile's OCI spec into that of a shared sandbox, whose first process is the supervisor.

The profile remains the only statement of what user code gets. The supervisor is told to give each
run the profile's user and variables, and an empty copy of each writable mount.
"""

import marshal
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

from kernelgate.guest.spawning import WORK_DIR
from kernelgate.guest.supervisor import CAPABILITIES, PLAN

_MARSHAL_VERSION = 2
"""The guest's Python may be older or newer than ours, and every one reads this."""
_PER_RUN_TYPES = ("proc", "tmpfs")
_NEEDED_CALLS = ["mount", "unshare"]


def supervised(
    spec: dict[str, Any], command: Sequence[str], added: Mapping[str, str]
) -> dict[str, Any]:
    """Changes `spec` so that it starts the supervisor, and returns it.

    A program with this `command` and these `added` variables is then forked from the supervisor and
    needs no `exec`. Raises `ValueError` if one run could leave something behind for the next.
    """
    process = spec["process"]
    if not spec["root"].get("readonly"):
        raise ValueError("runs cannot share a sandbox whose root can be written to")
    env = dict(entry.split("=", 1) for entry in process["env"])
    plan = {
        "uid": process["user"]["uid"],
        "gid": process["user"]["gid"],
        "mounts": _per_run_mounts(spec["mounts"]),
        "env": env,
        "command": list(command),
        "added": dict(added),
    }
    encoded = marshal.dumps(plan, _MARSHAL_VERSION).hex()
    process["env"] = [f"{k}={v}" for k, v in {**env, **added, PLAN: encoded}.items()]
    process["cwd"] = WORK_DIR
    start_privileged(spec, [*CAPABILITIES], _NEEDED_CALLS)
    return spec


def _per_run_mounts(mounts: list[dict[str, Any]]) -> list[tuple[str, str, list[str]]]:
    """Returns the type, destination and options of each mount that a run gets anew."""
    per_run: list[tuple[str, str, list[str]]] = []
    for mount in mounts:
        kind, destination, options = mount["type"], mount["destination"], mount.get("options", [])
        if kind in _PER_RUN_TYPES:
            per_run.append((kind, destination, options))
        elif "ro" not in options:
            raise ValueError(f"runs cannot share a sandbox in which {destination} is not `ro`")
        elif any(PurePosixPath(destination).is_relative_to(above) for _, above, _ in per_run):
            raise ValueError(f"a run's own mounts would hide {destination}")
    if missing := {"/proc", "/dev/shm", "/tmp", WORK_DIR} - {place for _, place, _ in per_run}:
        raise ValueError(f"runs cannot share a sandbox without their own {min(missing)}")
    return per_run


def start_privileged(spec: dict[str, Any], capabilities: list[str], calls: list[str]) -> None:
    """Makes `spec` start a supervisor: as root, with these capabilities, and allowed these calls.

    The supervisor's children deny the calls again, with a filter of their own.
    """
    process, seccomp = spec["process"], spec["linux"]["seccomp"]
    process["user"] = {"uid": 0, "gid": 0}
    process["noNewPrivileges"] = True
    process["capabilities"] = dict.fromkeys(("bounding", "effective", "permitted"), capabilities)
    rules = [
        {**rule, "names": names}
        for rule in seccomp.get("syscalls", [])
        if (names := [name for name in rule["names"] if name not in calls])
    ]
    if seccomp["defaultAction"] != "SCMP_ACT_ALLOW":
        rules.append({"action": "SCMP_ACT_ALLOW", "names": calls})
    seccomp["syscalls"] = rules
