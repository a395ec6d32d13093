"""Keeps the last part of a single server's disk for the API keys that have stored little."""

import math
import shutil

from sqlalchemy import Connection

from kernelgate.errors import OverQuota
from kernelgate.settings import Settings
from kernelgate.store import usage

_RESERVE_BYTES = 2 << 30
_RESERVE_OF_SMALL_DISK = 1 / 4


def room_for_key(db: Connection, key_id: str, settings: Settings) -> float:
    """Returns how many more bytes the key may store before it would crowd out another.

    Any key may use all but the reserve. The reserve is only for a key that holds less than an equal
    part of all the space that the server has. A cluster's stores do not tell their size.
    """
    if settings.clustered or (keys := usage.valid_keys(db)) < 2:
        return math.inf
    total, _, free = shutil.disk_usage(settings.data)
    reserve = min(_RESERVE_BYTES, total * _RESERVE_OF_SMALL_DISK)
    if free > 2 * reserve:
        return free - reserve
    stored = usage.stored_bytes_by_key(db)
    # Space is left for one more key, of those that have stored nothing yet.
    sharers = min(keys, len({key_id, *stored}) + 1)
    return max(free - reserve, (stored.total() + free) / sharers - stored[key_id])


def refusal() -> OverQuota:
    message = (
        "the server's disk is nearly full, and this key holds more than its fair share of it. "
        "Purge a session"
    )
    return OverQuota(message, "storage_mb", 60)
