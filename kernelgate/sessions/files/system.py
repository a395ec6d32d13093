"""Keeps the stored form of a machine's system: its entries, and whiteouts over the image's."""

import os
import stat
from pathlib import Path

from kernelgate.guest.names import escape, unescape
from kernelgate.store.entries import Entry, Manifest, is_system
from kernelgate.store.manifests import is_folder


class ImagePaths:
    """Says which paths an image has. It follows none of the image's links. Every call blocks."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def __contains__(self, path: object) -> bool:
        return isinstance(path, str) and self._status(path) is not None

    def hide(self, manifest: Manifest, path: str) -> None:
        """Adds the whiteouts that keep all that the image has at or beneath a path from showing."""
        parent, status = path.rpartition("/")[0], self._status(path)
        if not status or (parent and not is_folder(manifest, parent)):
            return
        manifest.setdefault(path, Entry(path=path, type="whiteout", modified_ns=0))
        if is_folder(manifest, path) and stat.S_ISDIR(status.st_mode):
            for name in os.listdir(f"{self._root}{unescape(path)}"):
                self.hide(manifest, f"{path}/{escape(name)}")

    def _status(self, path: str) -> os.stat_result | None:
        if not is_system(path):
            return None
        place, status = str(self._root), None
        for name in unescape(path[1:]).split("/"):
            if name in ("", ".", "..") or (status and not stat.S_ISDIR(status.st_mode)):
                return None
            try:
                status = os.lstat(place := f"{place}/{name}")
            except (OSError, ValueError):
                return None
        return status
