"""A kernelgate server for a benchmark."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tests.harness import Server

ENDLESS = {"iterations": 100_000, "cpu_s": 86_400}
"""A session's budget."""


@contextlib.contextmanager
def server(kind: type[Server] = Server, **settings: Any) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as directory:
        started = kind(Path(directory), pool__languages=["python"], log_level="warning", **settings)
        try:
            yield started.start()
        finally:
            started.stop()
