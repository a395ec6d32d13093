"""Finds a path in a manifest as the sandbox would find it on its disk. No disk is touched."""

import posixpath

from kernelgate.guest.workdir import ROOT
from kernelgate.guest.write_ahead import SUFFIX
from kernelgate.store.entries import Entry, Manifest

_HOME = "/home/user"
"""A link to the working directory."""
_MAX_STEPS = 256
"""Bounds the names that one lookup takes from links' targets, and so ends a loop of links."""


def resolve(manifest: Manifest, path: str) -> str | None:
    """The path with its links followed, whether or not anything is there.

    None if the links lead out of the working directory, or to no place where a file could be.
    """
    if path in manifest and manifest[path].type != "link":
        return path
    place, pending, steps = ROOT, path.split("/")[::-1], 0
    while pending:
        name = pending.pop()
        if name in ("", ".", ".."):
            if (folder := within(place)) and not _is_folder(manifest.get(folder)):
                return None
            place = place.rpartition("/")[0] if name == ".." else place
            continue
        child = f"{place}/{name}"
        entry = manifest.get(within(child) or "")
        if entry and entry.target is not None:
            names = entry.target.split("/")
            if (steps := steps + len(names)) > _MAX_STEPS:
                return None
            pending += reversed(names)
            place = "" if entry.target.startswith("/") else place
        else:
            place = ROOT if child == _HOME else child
    return within(place)


def resolve_parent(manifest: Manifest, path: str) -> str | None:
    """Like `resolve`, but a link at the end of the path is not followed."""
    folder, _, name = path.rpartition("/")
    found = resolve(manifest, folder)
    return None if found is None else posixpath.join(found, name)


def within(absolute: str) -> str | None:
    """The path from the working directory, which is itself the empty path. None if outside."""
    return absolute[len(ROOT) + 1 :] if f"{absolute}/".startswith(f"{ROOT}/") else None


def readable(manifest: Manifest, path: str) -> Entry | None:
    """What a download of `path` gives, under that name.

    Links are followed, and an SQLite database has the commits that are still in its log.
    """
    entry = manifest.get(resolve(manifest, path) or "")
    if entry is None:
        return None
    log = manifest.get(entry.path + SUFFIX)
    if log and log.database and log.database.base == entry.digest:
        merged = {
            "chunked": log.database.pieces,
            "digest": log.database.digest,
            "size": sum(piece.size for piece in log.database.pieces),
            "modified_ns": max(entry.modified_ns, log.modified_ns),
        }
        entry = entry.model_copy(update=merged)
    return entry if entry.path == path else entry.model_copy(update={"path": path})


def _is_folder(entry: Entry | None) -> bool:
    return entry is not None and entry.type == "directory"
