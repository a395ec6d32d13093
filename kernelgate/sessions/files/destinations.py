"""Decides where an upload lands, and what it keeps of the file that it overwrites."""

import contextlib
import stat

from kernelgate.errors import Conflict, InvalidField, NeedsRestart, SandboxError
from kernelgate.guest.names import escape, unescape
from kernelgate.guest.spawning import WORK_DIR
from kernelgate.schemas.filesystem import FileCall
from kernelgate.sessions.files.directory import Directory
from kernelgate.store import lookup, manifests
from kernelgate.store.entries import Entry, Manifest, check_escaped_path

_KINDS = {"directory": "a folder", "fifo": "a FIFO"}


def checked(path: str) -> str:
    """Returns the path as a listing would spell it. Raises if no disk could have it."""
    try:
        return check_escaped_path(escape(unescape(path)))
    except ValueError as error:
        raise InvalidField("path", str(error)) from None


async def place(upload: Entry, files: Manifest, directory: Directory | None) -> Entry:
    """Returns the upload at the end of any links, with the mode and hard links of the
    file there.
    """
    live = await _ask_sandbox(upload.path, files, directory)
    path, mode = live or (lookup.resolve(files, upload.path), None)
    if not path:
        raise Conflict(f"a link in {upload.path!r} leads out of {WORK_DIR}, or nowhere")
    there = files.get(path := checked(path))
    if there and there.type in _KINDS:
        raise Conflict(f"{upload.path!r} is {_KINDS[there.type]}")
    for parent in manifests.parents(path):
        if parent in files and files[parent].type != "directory":
            raise Conflict(f"{parent!r} is not a folder")
    kept: dict[str, object] = {"path": path}
    if there and there.type == "file":
        kept |= {"mode": there.mode, "link_group": there.link_group, "owner": there.owner}
    return upload.model_copy(update=kept if mode is None else kept | {"mode": mode})


async def _ask_sandbox(
    path: str, files: Manifest, directory: Directory | None
) -> tuple[str | None, int] | None:
    """Returns the real path and the mode of a file, which a running program may just have changed.

    It returns None if there is no such file, or if the sandbox lacks another session's changes.
    """
    if not (directory and directory.kernel.alive and directory.manifest is files):
        return None
    with contextlib.suppress(NeedsRestart, SandboxError, ValueError):
        reply = await directory.kernel.files.call(
            FileCall(action="resolve", path=f"{WORK_DIR}/{path}")
        )
        if reply.entries and stat.S_ISREG(mode := reply.entries[0].mode):
            return lookup.within(reply.resolved), stat.S_IMODE(mode)
    return None
