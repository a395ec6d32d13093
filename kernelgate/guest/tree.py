"""Says where the relay finds the files that a session stores."""

import contextlib
import os

from kernelgate.guest.spawning import WORK_DIR


class Tree:
    """A plain working directory. `Machine` is the kind that has layers, and a stored system.

    A path is relative to the working directory, or else is an absolute path of the system.
    """

    tops: tuple[str, ...] = ("",)
    """The folders at which a scan begins."""

    def __init__(self, root: str = WORK_DIR) -> None:
        self.root = root
        self.opaque_folders: dict[str, int] = {}
        """The inode of each folder beneath which, as the host knows, no layer shows through."""

    def visible(self, path: str) -> str:
        """Returns where programs see the path, which is also where it must be written."""
        return os.path.join(self.root, path)

    def scanned(self, path: str) -> str:
        """Returns where a scan reads the path. That is valid only within `entered`."""
        return f"{self.root}/{path}"

    def entered(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def hides_layers(self, folder: str) -> bool:
        """Returns whether the folder has replaced whatever the layers have at its path."""
        return False
