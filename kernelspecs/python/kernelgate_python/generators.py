"""Reseeds the random generators whose state is in the kernel's memory, which checkpoints copy."""

import contextlib
import ctypes
import functools
import os
import sys
from collections.abc import Callable
from typing import Any

_GLOBAL_GENERATORS: dict[str, Callable[[Any, int], object]] = {
    "random": lambda module, seed: module.seed(seed),
    "numpy.random": lambda module, seed: module.seed(memoryview(seed.to_bytes(32)).cast("I")),
    "polars": lambda module, seed: module.set_random_seed(seed % 2**64),
    "sympy.core.random": lambda module, seed: module.seed(seed),
    "torch": lambda module, seed: module.manual_seed(seed % 2**64),
}


def reseed_global_generators(seed: int) -> None:
    """Seeds the imported libraries' generators. One imported later seeds itself from the system."""
    for offset, (name, reseed) in enumerate(_GLOBAL_GENERATORS.items()):
        if module := sys.modules.get(name):
            # The module may be a file of the user's that has a library's name.
            with contextlib.suppress(AttributeError, TypeError):
                reseed(module, seed ^ offset)


def reseed_secret_generators() -> None:
    """Makes a restored kernel draw other secrets and ids than its checkpoint's other copies do."""
    # SQLite's `random()` and `randomblob()` take a new seed from the system after this call.
    if "_sqlite3" in sys.modules and (reset := _sqlite_randomness()):
        reset(0, None)
    # The built-in image's OpenSSL keeps no state, but an operator's own image may lack that.
    if ssl := sys.modules.get("_ssl"):
        ssl.RAND_add(os.urandom(64), 64)


@functools.cache
def _sqlite_randomness() -> Callable[[int, None], object] | None:
    library = ctypes.CDLL(getattr(sys.modules["_sqlite3"], "__file__", None))
    return getattr(library, "sqlite3_randomness", None)
