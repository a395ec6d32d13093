"""What the end of a script does, and the end of a cell must do too."""

import _csv
import contextlib
import gc
import io
import os
import stat
import sys
import traceback
from collections.abc import Iterable
from types import BuiltinMethodType
from typing import Any, NoReturn

_WRITERS = {io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom, _csv.Writer}


def flush_files(values: Iterable[Any]) -> None:
    """So that a file which was never closed is stored whole. A pipe is left, since it may block."""
    for value in list(values):
        kind = type(value)
        # Hashing a class of the user's could run its metaclass's code.
        if type(kind) is type and kind in _WRITERS:
            with contextlib.suppress(Exception):
                _flush(value)


def _flush(file: Any) -> None:
    if type(file) is _csv.Writer:
        methods = (each for each in gc.get_referents(file) if type(each) is BuiltinMethodType)
        flush_files(method.__self__ for method in methods)
        return
    raw = getattr(file, "buffer", file).raw
    if type(raw) is io.FileIO and raw.writable() and stat.S_ISREG(os.fstat(raw.fileno()).st_mode):
        file.flush()


def end_forked_child(error: BaseException | None, values: Iterable[Any]) -> NoReturn:
    """It would otherwise go on as a second kernel, and its parent would wait for ever."""
    code: object = error.code if isinstance(error, SystemExit) else int(error is not None)
    try:
        if error and not isinstance(error, SystemExit):
            traceback.print_exception(error)
        elif not isinstance(code, int | None):
            print(code, file=sys.stderr)
        flush_files(values)
        sys.stdout.flush()
    finally:
        os._exit(code & 255 if isinstance(code, int) else int(code is not None))
