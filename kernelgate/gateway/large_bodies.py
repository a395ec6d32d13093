"""Bounds what the few routes that take very large JSON bodies can cost the server."""

import collections

from kernelgate.errors import TooLarge, TooManyRequests

_MOST_MB_AT_ONCE = 256
_MOST_STRINGS = 300_000
_MOST_STRUCTURE_BYTES = 2 << 20


class LargeBodies:
    """Counts each API key's bytes of large bodies that have arrived and are not parsed yet."""

    def __init__(self) -> None:
        self._of_key = collections.Counter[str]()

    def hold(self, key_id: str, size: int) -> None:
        if self._of_key[key_id] + size > _MOST_MB_AT_ONCE << 20:
            raise TooManyRequests(f"this key is sending over {_MOST_MB_AT_ONCE} MB at once")
        self._of_key[key_id] += size

    def release(self, key_id: str, size: int) -> None:
        self._of_key -= collections.Counter({key_id: size})


def check_structure(body: bytes) -> None:
    """Refuses a body with very many JSON values, which would take gigabytes to parse."""
    pieces = body.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', 2 * _MOST_STRINGS)
    if len(pieces) > 2 * _MOST_STRINGS or sum(map(len, pieces[::2])) > _MOST_STRUCTURE_BYTES:
        message = (
            f"body: over {_MOST_STRINGS} strings, or {_MOST_STRUCTURE_BYTES} bytes around them"
        )
        raise TooLarge(message, field="body")
