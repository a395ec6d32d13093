"""Lets matplotlib draw labels in any common script, whichever style or font is chosen."""

import contextlib
import os
import shutil
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

_SCRIPTS = (
    "Arabic Bengali Devanagari Ethiopic Gujarati Gurmukhi Hebrew Kannada Khmer Malayalam Myanmar"
    " Oriya Sinhala Tamil Telugu Thai"
)
_FALLBACKS = ("DejaVu Sans", "WenQuanYi Micro Hei", *(f"Noto Sans {s}" for s in _SCRIPTS.split()))
_MODULE = "matplotlib.font_manager"


def install() -> None:
    # matplotlib reads its font list only from a folder that it can write to.
    with contextlib.suppress(FileNotFoundError):
        cache = os.path.expanduser("~/.cache/matplotlib")
        shutil.copytree(f"{sys.prefix}/share/matplotlib", cache, dirs_exist_ok=True)
    sys.meta_path.insert(0, _Finder())


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _MODULE else None
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin)
        return spec


class _Loader(SourceFileLoader):
    """rcParams can name fallbacks too, but `seaborn.set_theme` and style sheets reset them."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        find = module.FontManager._find_fonts_by_props
        installed = {font.name for font in module.fontManager.ttflist}
        families = [family for family in _FALLBACKS if family in installed]
        fallbacks: list[Any] = []

        def find_with_fallbacks(manager: Any, *args: Any, **options: Any) -> list[Any]:
            found = find(manager, *args, **options)
            if options.get("fontext", "ttf") != "ttf":
                return list(found)
            if not fallbacks:
                fallbacks.extend(manager.findfont(module.FontProperties([f])) for f in families)
            return [*found, *(path for path in fallbacks if path not in found)]

        module.FontManager._find_fonts_by_props = find_with_fallbacks
