"""Adjusts a library once the user's code has imported it, so that no kernel imports it early.

Every Python process of a sandbox loads this module, so it does without `typing`, which is slow.
"""

import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from types import ModuleType
    from typing import Any

_adjustments: "dict[str, Callable[[Any], None]]" = {}


def after_import(name: str, adjust: "Callable[[Any], None]") -> None:
    """Calls `adjust` with the module once it has been imported, or at once if it already is."""
    if not _adjustments:
        sys.meta_path.insert(0, _Finder())
    _adjustments[name] = adjust
    if name in sys.modules:
        adjust(sys.modules[name])


class _Finder:
    """Finds the modules that are to be adjusted, and has a `_Loader` load them."""

    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _adjustments else None
        # A module of the user's own that has a library's name has another loader.
        if spec and spec.origin and type(spec.loader) is SourceFileLoader:
            spec.loader = _Loader(name, spec.origin)
        return spec


class _Loader(SourceFileLoader):
    """Runs a module, and then its adjustment."""

    def exec_module(self, module: "ModuleType") -> None:
        super().exec_module(module)
        _adjustments[self.name](module)
