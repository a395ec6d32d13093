"""A session's own packages: a virtual environment in /tmp, on top of the image's read-only one."""

import contextlib
import importlib
import io
import os
import re
import shlex
import site
import sys
import sysconfig
import urllib.error
import urllib.request
from pathlib import Path

from IPython.core.interactiveshell import InteractiveShell

_ROOT = Path("/tmp/.packages/python")
_PYTHON = _ROOT / "bin/python3"
_SITE = Path(sysconfig.get_path("purelib", "venv", {"base": str(_ROOT)}))
_NOT_FOUND = re.compile(r"No matching distribution found for ([A-Za-z0-9._-]+)")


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


def enable(shell: InteractiveShell) -> None:
    """Adds the `%pip` magic."""

    def pip(line: str) -> None:
        """Run pip for this session: `%pip install NAME`. If pip fails, so does the cell."""
        _run_pip(shell, line)

    shell.register_magic_function(pip)
    if _has_an_index():
        # This is not left to the first `%pip`, so that `!pip` and `python -m pip` work too.
        _activate()


def _has_an_index() -> bool:
    return "PIP_INDEX_URL" in os.environ or "https_proxy" in os.environ


def _activate() -> None:
    """Creates the virtual environment and switches to it, unless it exists already.

    `venv` would take seconds, and its environment could not see the image's packages.
    """
    if _PYTHON.exists():
        return
    shared = [path for path in site.getsitepackages() if path in sys.path and path != str(_SITE)]
    base = Path("/proc/self/exe").resolve()
    _SITE.mkdir(parents=True, exist_ok=True)
    _PYTHON.parent.mkdir(exist_ok=True)
    (_ROOT / "pyvenv.cfg").write_text(f"home = {base.parent}\n")
    (_SITE / "image.pth").write_text("".join(f"{path}\n" for path in shared))
    for name in ("pip", "pip3"):
        _PYTHON.with_name(name).write_text(f'#!/bin/sh\nexec {_PYTHON} -m pip "$@"\n')
        _PYTHON.with_name(name).chmod(0o755)
    for name in ("python", "python3"):
        _PYTHON.with_name(name).symlink_to(base)
    sys.path.insert(min(map(sys.path.index, shared), default=len(sys.path)), str(_SITE))
    sys.executable = str(_PYTHON)
    os.environ["PATH"] = f"{_PYTHON.parent}:{os.environ['PATH']}"


def _run_pip(shell: InteractiveShell, line: str) -> None:
    _activate()
    before = set(os.listdir(_SITE))
    # An uploaded wheel can still be installed, and a name fails at once instead of after retries.
    offline = [] if _has_an_index() else ["PIP_NO_INDEX=1"]
    command = shlex.join(["env", *offline, str(_PYTHON), "-m", "pip"])
    with contextlib.redirect_stdout(_Tee()) as printed:
        shell.system(f"{command} --no-input --no-color --disable-pip-version-check {line}")
    missing = _NOT_FOUND.search(printed.getvalue())
    _load_installed(set(os.listdir(_SITE)) - before)
    if code := shell.user_ns.get("_exit_code"):
        raise InstallError(
            _explain_missing(missing[1]) if missing else f"pip failed with code {code}"
        )


def _load_installed(names: set[str]) -> None:
    """Makes newly installed packages importable, and notes those that were already imported."""
    importlib.invalidate_caches()
    for name in sorted(names):
        if name.endswith(".pth"):
            site.addpackage(str(_SITE), name, None)
        elif (module := name.removesuffix(".py")) in sys.modules:
            print(f"Note: {module} was already imported, and this kernel keeps that version.")


def _explain_missing(name: str) -> str:
    """Returns why a package was not found. It asks the index, whose answer pip hides."""
    if index := os.environ.get("PIP_INDEX_URL"):
        try:
            urllib.request.urlopen(f"{index.rstrip('/')}/{name}/", timeout=10).close()
        except urllib.error.HTTPError as error:
            return (
                f"{name}: {error.read(300).decode(errors='replace').removeprefix('kernelgate: ')}"
            )
        except OSError:
            pass
        return f"{name}: no version that fits was found"
    return f"{name}: this sandbox has no package mirror for pip"
