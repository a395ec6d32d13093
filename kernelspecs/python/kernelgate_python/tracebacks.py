"""Shortens an interrupt's traceback.

IPython parses the whole file of each frame that it shows. Inside a library such as pandas that can
take longer than the server waits before it kills a kernel that was told to stop.
"""

import os
from types import TracebackType

_LIBRARIES = (os.path.dirname(os.__file__) + "/", "/srv/")


def without_libraries(first: TracebackType) -> TracebackType:
    """Returns the traceback without library frames, but with the first, which IPython expects."""
    kept, entry = [], first.tb_next
    while entry:
        path = entry.tb_frame.f_code.co_filename
        if not (
            path.startswith(_LIBRARIES) or "/site-packages/" in path or "/dist-packages/" in path
        ):
            kept.append(entry)
        entry = entry.tb_next
    rest = None
    for each in reversed(kept):
        rest = TracebackType(rest, each.tb_frame, each.tb_lasti, each.tb_lineno)
    return TracebackType(rest, first.tb_frame, first.tb_lasti, first.tb_lineno)
