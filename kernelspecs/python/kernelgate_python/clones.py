"""What a template holds, and what must differ between the kernels restored from it."""

import contextlib
import gc
import importlib
import json
import os
import sys

from IPython.core.interactiveshell import InteractiveShell


def rehearse() -> None:
    """A silent cell skips the code that shows a result."""
    InteractiveShell.instance().display_formatter.format(42)  # type: ignore[union-attr]


def warm_up() -> None:
    for name in ("numpy", "numpy.random", "pandas", "matplotlib.pyplot"):
        # An operator's own image may have none of them.
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    rehearse()
    # The first traceback would otherwise load a syntax highlighter.
    with contextlib.suppress(Exception):
        try:
            json.loads("")
        except ValueError:
            InteractiveShell.instance().InteractiveTB.structured_traceback(*sys.exc_info())
    InteractiveShell.instance().kernel.activity.accept_native_threads()  # type: ignore[attr-defined]
    # The collector writes to every object that it visits, which would put all of these pages
    # into each clone's checkpoints.
    gc.collect()
    gc.freeze()


def refresh() -> None:
    """Reseed every generator and key that the template's modules made when they were imported."""
    if random := sys.modules.get("random"):
        random.seed()
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if tempfile := sys.modules.get("tempfile"):
        vars(tempfile)["_name_sequence"] = None
    if process := sys.modules.get("multiprocessing.process"):
        process.current_process().authkey = os.urandom(32)
    if ssl := sys.modules.get("ssl"):
        ssl.RAND_add(os.urandom(64), 64)
