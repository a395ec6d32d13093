"""Gives a new fork's global generators, such as Python's `random`, seeds of their own.

A fork has no checkpoint of its own until its first cell, and may return to its source's at any
time: to wake, to undo a cell, or after a crash. So the seed is stored with its copy of that
checkpoint, and each kernel that is restored from the copy gets it.
"""

from kernelgate.kernels.kernel import new_seed
from kernelgate.sessions.session import LiveSession
from kernelgate.store import checkpoints
from kernelgate.store.database import Database

_NOT_RESEEDED = (
    "The fork's kernel did not take a new seed, so it may draw its source's random numbers."
)


async def reseed(db: Database, fork: LiveSession) -> list[str]:
    """Gives the warnings for the fork's reply."""
    seed = new_seed()
    await db.write(checkpoints.set_seed, fork.id, seed)
    kernel = fork.kernel
    return [_NOT_RESEEDED] if kernel and not await kernel.reseed(seed) else []
