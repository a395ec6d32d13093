"""Reports how much memory each API key's sandboxes use, on every machine.

A worker reports it when it renews its lease, so that the report disappears with the worker. A
single server writes a file, which spares its database a commit every second.
"""

import contextlib
import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Connection

from kernelgate.settings import Settings
from kernelgate.store import workers

_FIELD = "memory"
_STALE_S = 15
"""The age at which a report counts as left by a server that was killed."""


class MemoryUse(NamedTuple):
    """The memory that one sandbox uses."""

    key_id: str
    session_id: str | None
    """The sandbox's session, or None if it serves a run."""
    mb: int
    idle_since: int | None
    """When the session became idle, in ms since the epoch. It is None while the sandbox works."""


def with_report(health: dict[str, Any], uses: Sequence[MemoryUse]) -> str:
    """Returns a worker's health as JSON, with its sandboxes' memory added."""
    return json.dumps({**health, _FIELD: uses}, separators=(",", ":"))


def write_report(settings: Settings, uses: Sequence[MemoryUse]) -> None:
    """Writes a single server's report, and blocks. On a full disk the report only grows stale."""
    staged = _path(settings).with_suffix(".new")
    with contextlib.suppress(OSError):
        staged.write_text(with_report({}, uses))
        staged.replace(_path(settings))


def reported(db: Connection, settings: Settings, *, besides: str | None = None) -> list[MemoryUse]:
    """Returns the latest reports, which are a second or two old, except worker `besides`'s."""
    texts = []
    if settings.clustered:
        alive = (w for w in workers.listing(db) if w.silent_s < settings.cluster.lease_s)
        texts = [worker.health for worker in alive if worker.id != besides]
    else:
        with contextlib.suppress(OSError):
            if time.time() - _path(settings).stat().st_mtime < _STALE_S:
                texts = [_path(settings).read_text() or "{}"]
    return [MemoryUse(*fields) for text in texts for fields in json.loads(text).get(_FIELD, ())]


def _path(settings: Settings) -> Path:
    return settings.data / "run/memory.json"
