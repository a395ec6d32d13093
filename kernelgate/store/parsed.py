"""Remembers what long lists of files were parsed to, since parsing 50,000 entries takes a while."""

import threading
from collections.abc import Callable, Sized
from typing import Generic, TypeVar

from cachetools import TTLCache
from xxhash import xxh3_128_digest

T = TypeVar("T", bound=Sized)

_MAX_ENTRIES = 500_000
_MIN_ENTRIES = 32
_KEEP_S = 1200


class ParsedCache(Generic[T]):
    """A cache whose key is the stored bytes, so that it is never stale. Threads may share it."""

    def __init__(self) -> None:
        self._parsed = TTLCache[bytes, T](_MAX_ENTRIES, _KEEP_S, getsizeof=len)
        self._lock = threading.Lock()

    def get(self, stored: bytes, parse: Callable[[bytes], T]) -> T:
        with self._lock:
            found = self._parsed.get(xxh3_128_digest(stored))
        found = parse(stored) if found is None else found
        self.put(stored, found)
        return found

    def put(self, stored: bytes, parsed: T) -> None:
        if _MIN_ENTRIES <= len(parsed) <= _MAX_ENTRIES:
            with self._lock:
                self._parsed[xxh3_128_digest(stored)] = parsed
