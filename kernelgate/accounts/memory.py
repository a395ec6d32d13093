"""What each key's sandboxes hold in memory, on every machine.

A worker reports it with the renewal of its lease, so that the report goes when the worker does.
A single server writes a file, which spares its database a commit every second.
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
"""A file this old was left by a server that was killed."""


class Holding(NamedTuple):
    """One sandbox."""

    key_id: str
    session_id: str | None
    """None for a run."""
    mb: int
    idle_since: int | None
    """None while it is at work, when hibernating would not free it."""


def with_report(health: dict[str, Any], holdings: Sequence[Holding]) -> str:
    return json.dumps({**health, _FIELD: holdings}, separators=(",", ":"))


def write_report(settings: Settings, holdings: Sequence[Holding]) -> None:
    """Blocks. On a full disk the report only grows stale."""
    staged = _path(settings).with_suffix(".new")
    with contextlib.suppress(OSError):
        staged.write_text(with_report({}, holdings))
        staged.replace(_path(settings))


def reported(db: Connection, settings: Settings, *, besides: str | None = None) -> list[Holding]:
    """As of a second or two ago. `besides` is a worker to leave out."""
    texts = []
    if settings.clustered:
        alive = (w for w in workers.listing(db) if w.silent_s < settings.cluster.lease_s)
        texts = [worker.health for worker in alive if worker.id != besides]
    else:
        with contextlib.suppress(OSError):
            if time.time() - _path(settings).stat().st_mtime < _STALE_S:
                texts = [_path(settings).read_text() or "{}"]
    return [Holding(*fields) for text in texts for fields in json.loads(text).get(_FIELD, ())]


def _path(settings: Settings) -> Path:
    return settings.data / "run/memory.json"
