"""Imported before the program of a one-shot run, so it avoids all that is slow to import."""

import _signal  # type: ignore[import-not-found]
import io
import os
import sys
import time

_FOLDER = os.path.dirname(__file__)
_FLOOD_WRITES_PER_S = 2000


def _print_by_the_line(stream: io.TextIOWrapper) -> None:
    """Until it floods: a system call for each line is dear under gVisor."""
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


def _spare_child() -> None:
    """A worker that is terminated must end at once, not when its C call returns."""
    if _signal.getsignal(_signal.SIGTERM) is _flush_and_end:
        _signal.signal(_signal.SIGTERM, _signal.SIG_DFL)


class _Fonts:
    """Has libraries draw text as they do in a session, but only in a program that imports them."""

    def __init__(self) -> None:
        self._parts = {"matplotlib": "fonts", "reportlab": "right_to_left"}

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if part := self._parts.pop(name, None):
            sys.path.append(os.path.dirname(_FOLDER))
            package = __import__(f"kernelgate_python.{part}")
            sys.path.pop()
            getattr(package, part).install()


def _wait_for_a_program() -> None:
    """In a shared sandbox the interpreter stops here, and each program's fork of it goes on."""
    try:
        sys.path.append(os.path.normpath(f"{_FOLDER}/../../.."))
        from kernelgate.guest import supervisor

        sys.path.pop()
    except BaseException as error:
        print(f"the supervisor is missing: {error!r}", file=sys.stderr, flush=True)
        os._exit(1)
    supervisor.main()


def _wait_in_a_template() -> None:
    """The interpreter stops here to be saved, and each program's clone of it goes on."""
    sys.path.append(os.path.normpath(f"{_FOLDER}/../../.."))
    from kernelgate.guest import held

    sys.path.pop()
    held.wait()


sys.path.remove(_FOLDER)
del os.environ["PYTHONPATH"]
if "KERNELGATE_SUPERVISOR" in os.environ:
    _wait_for_a_program()
elif "KERNELGATE_HOLD" in os.environ:
    _wait_in_a_template()
sys.meta_path.insert(0, _Fonts())

assert isinstance(sys.stdout, io.TextIOWrapper)
_print_by_the_line(sys.stdout)
# So that what is still in a buffer at a time-out is kept.
_signal.signal(_signal.SIGTERM, _flush_and_end)
os.register_at_fork(after_in_child=_spare_child)
