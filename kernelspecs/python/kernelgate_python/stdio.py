"""Restores the standard streams after code has closed or broken them, as a script may."""

import builtins
import functools
import os
import sys
from typing import Any

from IPython.core import error

_NAMES = ("stdout", "stderr")
_input = builtins.input


class StdinNotImplementedError(error.StdinNotImplementedError, EOFError):
    """No client can answer `input`. As an `EOFError`, it ends a loop that reads all input."""


class Stdio:
    """Keeps the original streams and descriptors. Create it before any user code has run."""

    def __init__(self) -> None:
        self._streams = {name: getattr(sys, name) for name in _NAMES}
        self._stdin = sys.stdin
        self._spares = [os.dup(descriptor) for descriptor in range(3)]
        self._noted: dict[str, int] = {}

    def repair_streams(self) -> None:
        """Puts back `sys.stdout` and `sys.stderr` if they are broken.

        A redirection that works stays, since a later cell may be the one to end it.
        """
        for name, ours in self._streams.items():
            stream, original = getattr(sys, name, None), getattr(sys, f"__{name}__", None)
            _flush(original)
            if stream is not ours and (not _flush(stream) or stream is original):
                setattr(sys, name, ours)

    def repair(self) -> None:
        """Repairs those two streams, and also `sys.stdin` and descriptors 0 to 2."""
        self.repair_streams()
        for descriptor, spare in enumerate(self._spares):
            if not _is_open(descriptor) and _is_open(spare):
                os.dup2(spare, descriptor)
        if getattr(sys, "stdin", None) is None or _is_closed(sys.stdin):
            sys.stdin = self._stdin = open(0, closefd=False)  # noqa: SIM115

    def let_input_follow_stdin(self) -> None:
        """Makes `input` read a replaced `sys.stdin`. ipykernel's would always ask the client."""
        ask_client = builtins.input

        @functools.wraps(_input)
        def input(prompt: object = "") -> str:
            is_replaced = sys.stdin is not self._stdin and sys.stdin is not sys.__stdin__
            try:
                return _input(prompt) if is_replaced else ask_client(prompt)
            except error.StdinNotImplementedError as refusal:
                print(prompt, end="")
                raise StdinNotImplementedError(*refusal.args) from None

        builtins.input = input

    def newly_redirected(self) -> list[str]:
        """Returns the streams whose text has stopped reaching the reply since the last call."""
        before, self._noted = self._noted, {}
        for name, ours in self._streams.items():
            stream = getattr(sys, name, ours)
            if stream is not ours and _descriptor(stream) not in (1, 2):
                self._noted[name] = id(stream)
        return [name for name, identity in self._noted.items() if before.get(name) != identity]


def _flush(stream: Any) -> bool:
    """Flushes the stream, and returns whether it is still usable."""
    try:
        stream.flush()
    except Exception:
        return False
    return not _is_closed(stream)


def _is_closed(stream: Any) -> bool:
    try:
        return getattr(stream, "closed", False) is True
    except Exception:
        return True


def _descriptor(stream: Any) -> object:
    try:
        return stream.fileno()
    except Exception:
        return None


def _is_open(descriptor: int, is_inheritable: Any = os.get_inheritable) -> bool:
    """Returns whether the descriptor is open. The default is bound early: code may patch `os`."""
    try:
        is_inheritable(descriptor)
    except OSError:
        return False
    return True
