"""Prepares Python for a one-shot run. It precedes each program, so it imports nothing slow."""

import _signal  # type: ignore[import-not-found]
import io
import os
import sys
import time

_FOLDER = os.path.dirname(__file__)
_FLOOD_WRITES_PER_S = 2000


def _buffer_lines_until_flood(stream: io.TextIOWrapper) -> None:
    """Makes the stream line-buffered until the program floods it with writes.

    A system call for each line is slow under gVisor.
    """
    write, count, since = stream.write, 0, time.monotonic()

    def counted(text: str) -> int:
        nonlocal count, since
        count += 1
        if count == _FLOOD_WRITES_PER_S:
            if time.monotonic() - since < 1 and vars(stream).pop("write", None):
                stream.reconfigure(line_buffering=False)
            count, since = 0, time.monotonic()
        return write(text)

    stream.reconfigure(line_buffering=True)
    vars(stream)["write"] = counted


def _flush_and_end(number: int, _: object) -> None:
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        _signal.signal(number, _signal.SIG_DFL)
        _signal.raise_signal(number)


def _reset_sigterm() -> None:
    """Removes that handler in a forked child, which must end at once even inside a C call."""
    if _signal.getsignal(_signal.SIGTERM) is _flush_and_end:
        _signal.signal(_signal.SIGTERM, _signal.SIG_DFL)


class _FontHook:
    """An import hook that applies a session's font fixes to matplotlib and ReportLab."""

    def __init__(self) -> None:
        self._parts = {"matplotlib": "fonts", "reportlab": "right_to_left"}

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if part := self._parts.pop(name, None):
            sys.path.append(os.path.dirname(_FOLDER))
            package = __import__(f"kernelgate_python.{part}")
            sys.path.pop()
            getattr(package, part).install()


def _become_supervisor() -> None:
    """Becomes the supervisor of a shared sandbox. It returns in each program's fork."""
    try:
        sys.path.append(os.path.normpath(f"{_FOLDER}/../../.."))
        from kernelgate.guest import supervisor

        sys.path.pop()
    except BaseException as error:
        print(f"the supervisor is missing: {error!r}", file=sys.stderr, flush=True)
        os._exit(1)
    supervisor.main()


def _wait_in_a_template() -> None:
    """Waits while the interpreter is saved as a template. It returns in each program's clone."""
    sys.path.append(os.path.normpath(f"{_FOLDER}/../../.."))
    from kernelgate.guest import held

    sys.path.pop()
    held.wait()


sys.path.remove(_FOLDER)
del os.environ["PYTHONPATH"]
if "KERNELGATE_SUPERVISOR" in os.environ:
    _become_supervisor()
elif "KERNELGATE_HOLD" in os.environ:
    _wait_in_a_template()
sys.meta_path.insert(0, _FontHook())

assert isinstance(sys.stdout, io.TextIOWrapper)
_buffer_lines_until_flood(sys.stdout)
# The handler keeps the output that is still in a buffer at a time-out.
_signal.signal(_signal.SIGTERM, _flush_and_end)
os.register_at_fork(after_in_child=_reset_sigterm)
