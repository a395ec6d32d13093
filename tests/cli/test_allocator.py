import subprocess
import sys

PROGRAM = """
import asyncio, mmap
from kernelgate.cli import allocator

def resident_mb():
    return int(open("/proc/self/statm").read().split()[1]) * mmap.PAGESIZE >> 20

async def main():
    allocator.configure()
    trimming, before = asyncio.create_task(allocator.trim_regularly(0.01)), resident_mb()
    buffers = await asyncio.to_thread(lambda: [b"x" * (100 << 10) for _ in range(1000)])
    assert resident_mb() > before + 90
    # Those that stay lie among those that go, so the heap cannot just shrink.
    buffers = buffers[::-50]
    while resident_mb() > before + 20:
        await asyncio.sleep(0.01)

asyncio.run(main())
"""


def test_memory_that_was_freed_between_live_buffers_goes_back_to_the_system():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True, timeout=60)
