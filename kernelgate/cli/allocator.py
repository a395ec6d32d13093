"""Has glibc's allocator give the server's freed memory back to the system.

Left alone, it makes a heap for each of many threads, learns to serve buffers of up to 32 MB from
those heaps, and keeps every free page that lies below one in use. The server would then stay at
the size of its busiest moment.
"""

import asyncio
import ctypes

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_HEAPS = 2
_OWN_MAPPING_BYTES = 4 << 20

_libc = ctypes.CDLL(None)


def configure() -> None:
    """Tunes glibc's allocator, if that is the one in use. Call this before any thread starts."""
    if hasattr(_libc, "malloc_trim"):
        _libc.mallopt(_M_ARENA_MAX, _HEAPS)
        _libc.mallopt(_M_MMAP_THRESHOLD, _OWN_MAPPING_BYTES)
        # This one would otherwise stay at 128 KB, and each large buffer would be faulted in anew.
        _libc.mallopt(_M_TRIM_THRESHOLD, 2 * _OWN_MAPPING_BYTES)


async def trim_regularly(interval_s: float = 5) -> None:
    """Returns free memory to the system at intervals, until it is cancelled."""
    while hasattr(_libc, "malloc_trim"):
        await asyncio.sleep(interval_s)
        await asyncio.to_thread(_libc.malloc_trim, 0)
