"""Chooses which of the host's runsc builds to use, by trying them in the jail.

A trial takes seconds, so its result is cached on disk for later starts.
"""

import asyncio
import contextlib
import hashlib
import json
import os
import shutil
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from kernelgate.errors import HostError, KernelgateError, SandboxError
from kernelgate.sandbox import checks, corruption, tools
from kernelgate.sandbox.images import Images
from kernelgate.sandbox.jail import Jail, Snapshot
from kernelgate.sandbox.sandbox import CgroupLimits, Sandbox
from kernelgate.settings import Settings

_LIMITS = CgroupLimits(160, cpus=2)
_DEADLINE_S = 120
_FAILURE_CACHED_S = 86400
"""How long a failure is cached. Its cause may have been a passing one on the host."""
_MAX_CACHED = 32
_NO_UNDO = (
    "A sandbox cannot be saved and restored on this host, and undo and hibernation depend on that. "
    "gVisor is known to fail at it on Arm CPUs with pointer authentication, and with pages larger "
    "than 4 KiB. To run without both, set KERNELGATE_CHECKPOINTS__ENABLED=false."
)

Trial = Callable[[Settings, Jail], Awaitable[str | None]]
"""Tries the jail's runsc, and returns what is wrong with it, or None."""


class _TrialResult(BaseModel):
    """The cached result of a trial, and when it was made."""

    at: float
    problem: str | None


_CACHE = TypeAdapter(dict[str, _TrialResult])


async def choose_runsc(settings: Settings, jail: Jail, *, afresh: bool = False) -> list[str]:
    """Makes the jail use the first runsc that works, and returns why each earlier one did not.

    The last candidate is not tried here, since there is no alternative to it. With `afresh`, cached
    results are ignored.
    """
    candidates, passed_over = tools.find_all_runsc(settings)
    previous = None if settings.runsc else jail.releases.current()
    if previous and not any(map(jail.releases.current_is_copy_of, candidates)):
        # After an upgrade that does not work, what last ran is better than Debian's old one.
        ends_with_debians = candidates[-1].path == tools.own_runsc(settings.home)
        if not previous.objection(settings.oldest_runsc):
            candidates.insert(max(len(candidates) - ends_with_debians, 1), previous)
    for runsc in candidates[:-1]:
        jail.use(runsc)
        problem = await _run_cached(try_runsc, settings, jail, afresh=afresh)
        if problem is None:
            return passed_over
        passed_over.append(f"{runsc.path} ({runsc.version}): {problem}")
    jail.use(candidates[-1])
    return passed_over


async def try_runsc(settings: Settings, jail: Jail) -> str | None:
    """Returns why the jail's runsc cannot be used, with what it printed, or None if it can."""
    try:
        if failed := [finding for finding in await checks.prove(jail) if not finding.holds]:
            return "; ".join(f"not true that {finding.claim}" for finding in failed)
    except KernelgateError as error:
        return _with_notes(error)
    return await try_root(settings, jail) or await try_restoring(settings, jail)


async def try_root(_: Settings, jail: Jail) -> str | None:
    """Returns why the jail cannot give sessions root, or None if it can or need not."""
    failed = [finding for finding in await checks.prove_root(jail) if not finding.holds]
    return "\n".join(f"{finding.layer}: {finding}" for finding in failed) or None


async def try_restoring(settings: Settings, jail: Jail) -> str | None:
    """Returns why the jail cannot save and restore a sandbox, or None if it can or need not."""
    try:
        if settings.checkpoints.enabled:
            await _save_and_restore(jail)
    except KernelgateError as error:
        return f"{_NO_UNDO} What failed: {_with_notes(error)}"
    return None


async def require_root_and_restoring(settings: Settings, jail: Jail) -> None:
    """Raises `HostError` unless root and checkpoints each work or are turned off.

    A success is cached until runsc, the image, a profile, the CPU or Linux changes.
    """
    for trial in (try_root, try_restoring):
        if problem := await _run_cached(trial, settings, jail, failure_cached_s=0):
            raise HostError(f"not starting. {problem}")


def _with_notes(error: KernelgateError) -> str:
    return "\n".join((str(error), *getattr(error, "__notes__", ())))


async def _run_cached(
    trial: Trial,
    settings: Settings,
    jail: Jail,
    *,
    afresh: bool = False,
    failure_cached_s: float = _FAILURE_CACHED_S,
) -> str | None:
    """Returns the trial's cached result, or else runs the trial and caches that."""
    path = Images(settings.home).pins / f".verdicts-{os.geteuid()}"
    results, name = _read_cache(path), _cache_key(trial, settings, jail)
    known = None if afresh else results.get(name)
    if known and (known.problem is None or time.time() - known.at < failure_cached_s):
        return known.problem
    problem = await trial(settings, jail)
    results.pop(name, None)
    results[name] = _TrialResult(at=time.time(), problem=problem)
    _write_cache(path, dict([*results.items()][-_MAX_CACHED:]))
    return problem


def _cache_key(trial: Trial, settings: Settings, jail: Jail) -> str:
    """Returns a digest of all that the trial's result depends on."""
    profiles = sorted({(profile.confinement, profile.root) for profile in jail.profiles})
    usual = jail.profiles.usual.confinement, jail.profiles.usual.root
    programs = jail.runsc.build or jail.runsc.fingerprint(), str(jail.nsjail), jail.image.digest
    host = jail.runtime.cpu, corruption.this_host().linux, settings.checkpoints.enabled
    parts = trial.__name__, programs, profiles, usual, host
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _read_cache(path: Path) -> dict[str, _TrialResult]:
    """Reads the cache. Any user may write in its directory, so only our own file is trusted."""
    with contextlib.suppress(OSError, ValueError):
        if path.lstat().st_uid == os.geteuid():
            return _CACHE.validate_json(path.read_bytes())
    return {}


def _write_cache(path: Path, results: dict[str, _TrialResult]) -> None:
    """Writes the cache. A failure is ignored, since it only makes the next start slower."""
    staged = path.with_name(f"{path.name}-{os.getpid()}")
    with contextlib.suppress(OSError):
        with staged.open("xb") as file:
            file.write(_CACHE.dump_json(results))
        try:
            staged.replace(path)
        finally:
            staged.unlink(missing_ok=True)


async def _save_and_restore(jail: Jail) -> None:
    profile, saved = jail.profiles.usual, jail.scratch_path()
    spec = checks.session_spec(profile)
    async with contextlib.AsyncExitStack() as undo:
        undo.callback(shutil.rmtree, saved, ignore_errors=True)
        first = await jail.start(profile, spec, _LIMITS)
        undo.push_async_callback(first.destroy)
        await _expect_answer(first, "a sandbox did not run")
        await first.checkpoint(saved)
        second = await jail.start(profile, spec, _LIMITS, Snapshot(saved, first.runtime, spec))
        undo.push_async_callback(second.destroy)
        await _expect_answer(second, "a saved sandbox was not restored")


async def _expect_answer(sandbox: Sandbox, otherwise: str) -> None:
    sandbox.stdin.write(json.dumps({"probe": "spin", "seconds": 0}).encode() + b"\n")
    with contextlib.suppress(TimeoutError):
        if await asyncio.wait_for(sandbox.stdout.readline(), _DEADLINE_S):
            return
    await sandbox.destroy()
    raise SandboxError(f"{otherwise}. It said:\n{sandbox.log}")
