"""Applies the session's environment variables, which arrive when Python is already running."""

import os
import sys
import time
from collections.abc import Iterable, Mapping


class Environment:
    """Changes `os.environ`, and remembers how to undo each change."""

    def __init__(self) -> None:
        self._replaced: dict[str, str | None] = {}
        """Each variable's value before the session set it, which unsetting it brings back."""
        self._search_path: list[str] = []

    def change(self, given: Mapping[str, str], removed: Iterable[str]) -> None:
        changes = {name: self._replaced.pop(name) for name in removed if name in self._replaced}
        for name, value in given.items():
            self._replaced.setdefault(name, os.environ.get(name))
            changes[name] = value
        for name, now in changes.items():
            if now is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = now
        self._reload_cached(changes)

    def _reload_cached(self, changed: Mapping[str, str | None]) -> None:
        """Applies the variables that Python otherwise reads only once."""
        if "TZ" in changed:
            time.tzset()
        if "TMPDIR" in changed and (tempfile := sys.modules.get("tempfile")):
            vars(tempfile)["tempdir"] = None
        if "PYTHONPATH" in changed:
            for folder in self._search_path:
                if folder in sys.path:
                    sys.path.remove(folder)
            folders = (changed["PYTHONPATH"] or "").split(os.pathsep)
            self._search_path = [os.path.abspath(folder) for folder in folders if folder]
            sys.path[:0] = self._search_path
