"""Empty folders, which LibreChat carries from call to call as empty files named `.dirkeep`."""

import contextlib
import errno
import posixpath
import stat

from kernelgate.errors import Conflict, InvalidField, Refusal
from kernelgate.gateway.routes import RouteContext
from kernelgate.guest.spawning import WORK_DIR
from kernelgate.schemas import operations as op
from kernelgate.schemas.files import MAX_DEPTH, check_relative
from kernelgate.schemas.filesystem import FileCall

_MARKER = "/.dirkeep"


def marker_of(folder: str) -> str:
    return folder + _MARKER


def is_marker(path: str, size: int) -> bool:
    return path.endswith(_MARKER) and not size


async def make(context: RouteContext, session_id: str, marker: str) -> None:
    """Makes the marker's folder. The marker itself stays out, so the folder is empty."""
    try:
        path = f"{WORK_DIR}/{posixpath.dirname(check_relative(marker))}"
    except ValueError as error:
        raise InvalidField("path", str(error)) from None
    asked = FileCall(action="make_directory", path=path)
    reply = await context.call(op.AccessLiveFiles(session_id, asked))
    if reply and reply.errno not in (None, errno.EEXIST):
        raise Conflict(reply.problem)


async def find(context: RouteContext, session_id: str) -> dict[str, bool] | None:
    """Returns whether each folder is empty, or None if the sandbox has stopped or has too many."""
    asked = FileCall(action="list", path=WORK_DIR, depth=MAX_DEPTH, wake=False)
    reply = None
    with contextlib.suppress(Refusal):
        reply = await context.call(op.AccessLiveFiles(session_id, asked))
    if reply is None or reply.errno:
        return None
    filled = {posixpath.dirname(entry.path) for entry in reply.entries}
    return {
        entry.path.removeprefix(f"{WORK_DIR}/"): entry.path not in filled
        for entry in reply.entries
        if stat.S_ISDIR(entry.mode) and entry.target is None
    }
