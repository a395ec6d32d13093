"""Lets a cell import what pip has installed since the kernel started, and adds `%pip`.

pip itself chooses the place: the user's site folder, or the system's when it runs as root.
"""

import contextlib
import importlib.util
import io
import os
import re
import shlex
import site
import sys
import sysconfig
from collections.abc import Sequence
from importlib import machinery

from IPython.core.interactiveshell import InteractiveShell

_SITE_FOLDERS = (site.getusersitepackages(), sysconfig.get_path("purelib"))
_NOT_FOUND = re.compile(r"No matching distribution found for ([A-Za-z0-9._-]+)")
_REFUSAL = re.compile(r"\(kernelgate: ([^\n]*)\)")


class InstallError(Exception):
    """`%pip` failed."""

    def _render_traceback_(self) -> list[str]:
        """Shows only the message, since pip has said what happened."""
        return [f"InstallError: {self}"]


class _Tee(io.StringIO):
    """Writes to `sys.stdout`, and keeps a copy."""

    def __init__(self) -> None:
        super().__init__()
        self._onward = sys.stdout

    def write(self, text: str) -> int:
        self._onward.write(text)
        return super().write(text)


class _PathFileFinder:
    """Loads new `.pth` files when an import is about to fail, as after `pip install -e`.

    Python itself reads them only as it starts.
    """

    def __init__(self) -> None:
        self._loaded = _path_files()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> machinery.ModuleSpec | None:
        if path is not None or not (new := _path_files() - self._loaded):
            return None
        self._loaded |= new
        for file in sorted(new):
            site.addpackage(*os.path.split(file), None)
        return importlib.util.find_spec(name)


def enable(shell: InteractiveShell) -> None:
    """Adds the `%pip` magic, and makes imports follow installs."""

    def pip(line: str) -> None:
        """Run pip for this session: `%pip install NAME`. If pip fails, so does the cell."""
        _run_pip(shell, line)

    shell.register_magic_function(pip)
    _search_user_site()
    sys.meta_path.append(_PathFileFinder())


def _search_user_site() -> None:
    """Puts the user's site folder on the path, though it may not exist yet.

    It needs a finder of its own, or Python would remember for good that it is missing.
    """
    folder = site.getusersitepackages()
    if folder not in sys.path:
        shared = [sys.path.index(path) for path in site.getsitepackages() if path in sys.path]
        sys.path.insert(min(shared, default=len(sys.path)), folder)
    sys.path_importer_cache[folder] = machinery.FileFinder(
        folder,
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    )


def _installed() -> list[os.DirEntry[str]]:
    found: list[os.DirEntry[str]] = []
    for folder in _SITE_FOLDERS:
        with contextlib.suppress(OSError):
            found += os.scandir(folder)
    return found


def _path_files() -> set[str]:
    return {entry.path for entry in _installed() if entry.name.endswith(".pth")}


def _run_pip(shell: InteractiveShell, line: str) -> None:
    before = {entry.inode() for entry in _installed()}
    command = shlex.join([sys.executable, "-m", "pip", "--no-input", "--no-color"])
    with contextlib.redirect_stdout(_Tee()) as printed:
        shell.system(f"{command} {line}")
    for entry in _installed():
        module = entry.name.removesuffix(".py")
        if entry.inode() not in before and module in sys.modules:
            print(f"Note: {module} was already imported, and this kernel keeps that version.")
    if code := shell.user_ns.get("_exit_code"):
        raise InstallError(_explain(printed.getvalue()) or f"pip failed with code {code}")


def _explain(printed: str) -> str | None:
    """Returns why pip did not find a package, if that is how it failed."""
    if not (missing := _NOT_FOUND.search(printed)):
        return None
    refusals = _REFUSAL.findall(printed)
    return f"{missing[1]}: {refusals[-1] if refusals else 'no version that fits was found'}"
