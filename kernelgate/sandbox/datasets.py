"""The operator's data sets, which sandboxes see read-only under /srv/datasets.

Only nsjail mounts them, beneath a mount that the guest has anyway. So gVisor's own mounts stay the
same, and a checkpoint outlasts a change to the list.
"""

import re
import stat
from collections.abc import Sequence
from pathlib import Path

from kernelgate.errors import ConfigurationError
from kernelgate.settings import Settings

FOLDER = "datasets"
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_OPEN_TO_ALL = stat.S_IROTH | stat.S_IXOTH


def mounts(settings: Settings, names: Sequence[str]) -> str:
    """Returns the lines for nsjail.cfg that mount these data sets."""
    if not names:
        return ""
    lines = [f'mount {{ dst: "/guest/{FOLDER}" fstype: "tmpfs" options: "size=65536,mode=755" }}']
    lines += (bind(_directory(settings, n), f"/guest/{FOLDER}/{n}") for n in sorted(names))
    return "\n" + "\n".join(lines) + "\n"


def bind(source: Path, destination: str) -> str:
    """Returns the line for nsjail.cfg that shows a path of the host, read-only, in the jail."""
    escaped = "".join(f"\\{byte:03o}" for byte in bytes(source))
    options = "is_bind: true nosuid: true nodev: true"
    return f'mount {{ src: "{escaped}" dst: "{destination}" {options} }}'


def _directory(settings: Settings, name: str) -> Path:
    """Returns a data set's directory, or raises if it must not or cannot be mounted."""
    path, data = settings.datasets[name].resolve(), settings.data
    if not _NAME.fullmatch(name):
        problem = "a name has letters, digits, dots, dashes and underscores"
    elif not path.is_dir():
        problem = f"{path} is no directory"
    elif data.is_relative_to(path) or path.is_relative_to(data):
        problem = f"{path} overlaps the data directory, which no sandbox may see"
    elif path.stat().st_mode & _OPEN_TO_ALL != _OPEN_TO_ALL:
        problem = f"sandboxes could not read {path}. Run `chmod -R a+rX` on it"
    else:
        return path
    raise ConfigurationError(f"setting datasets.{name}: {problem}")
