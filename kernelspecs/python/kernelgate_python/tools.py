"""`tools`, by which a cell calls its client's functions. The relay's `tool_calls` has the rest."""

import asyncio
import builtins
import contextlib
import json
import socket
import threading
from collections.abc import Iterator, Mapping
from typing import Any

_PATH = "/tmp/.tools.socket"
_AT_ONCE = 64
_NO_CELL = "tools can be called only while a cell that was given them runs"
_ABSENT = object()

_definitions: dict[str, dict[str, Any]] = {}
_turns: dict[asyncio.AbstractEventLoop, asyncio.Semaphore] = {}


class ToolError(Exception):
    """The tool failed, or the call was refused."""

    __module__ = "builtins"


class Tool:
    def __init__(self, definition: dict[str, Any]) -> None:
        self.name = self.__name__ = definition["name"]
        self.description = self.__doc__ = definition["description"]
        self.input_schema = definition["input_schema"]

    def __repr__(self) -> str:
        return f"<tool {self.name}: {self.description or 'no description'}>"

    def __call__(self, input: Mapping[str, Any] | None = None, /, **named: Any) -> Any:
        __tracebackhide__ = True
        alone = threading.current_thread() is threading.main_thread()
        request, reply = self._request(input, named, alone=alone), bytearray()
        with socket.socket(socket.AF_UNIX) as relay:
            relay.settimeout(None)
            with contextlib.suppress(ConnectionError, FileNotFoundError):
                relay.connect(_PATH)
                relay.sendall(request)
                while data := relay.recv(1 << 18):
                    reply += data
        return _result(reply)

    async def aio(self, input: Mapping[str, Any] | None = None, /, **named: Any) -> Any:
        """The same call, to be awaited. Several can be under way at once."""
        __tracebackhide__ = True
        loop = asyncio.get_running_loop()
        request, reply = self._request(input, named, alone=False), b""
        async with _turns.setdefault(loop, asyncio.Semaphore(_AT_ONCE)):
            with contextlib.suppress(ConnectionError, FileNotFoundError):
                # A stream reads only when the loop polls, so no result overtakes an earlier one.
                reader, writer = await asyncio.open_unix_connection(_PATH)
                with contextlib.closing(writer):
                    writer.write(request)
                    reply = await reader.read()
        return _result(reply)

    def _request(self, input: object, named: dict[str, Any], *, alone: bool) -> bytes:
        __tracebackhide__ = True
        if not isinstance(input, Mapping | None):
            raise TypeError(f"the tool {self.name} takes its arguments by name, as key=value")
        call = {"name": self.name, "input": {**(input or {}), **named}, "alone": alone}
        try:
            text = json.dumps(call, allow_nan=False, ensure_ascii=False, default=_plain)
            return text.encode() + b"\n"
        except (TypeError, ValueError) as error:
            raise TypeError(f"the input of the tool {self.name} is not JSON: {error}") from None


class Tools:
    """Those of the running cell. `tools["a-name"]` gives one whose name is no identifier."""

    def __getattr__(self, name: str) -> Tool:
        __tracebackhide__ = True
        if name not in _definitions:
            raise AttributeError(_no_such(name))
        return Tool(_definitions[name])

    def __getitem__(self, name: str) -> Tool:
        __tracebackhide__ = True
        if name not in _definitions:
            raise KeyError(_no_such(name))
        return Tool(_definitions[name])

    def __iter__(self) -> Iterator[str]:
        return iter([*_definitions])

    def __dir__(self) -> list[str]:
        return [*_definitions]

    def __repr__(self) -> str:
        return f"<tools: {', '.join(_definitions) or 'none'}>"


_TOOLS = Tools()


@contextlib.contextmanager
def given(request: dict[str, Any], namespace: dict[str, Any]) -> Iterator[None]:
    """Around a cell. A variable of the user's that is named `tools` is back afterwards."""
    if not (definitions := request.get("content", {}).get("tools")):
        yield
        return
    _definitions.update({definition["name"]: definition for definition in definitions})
    vars(builtins).update(tools=_TOOLS, ToolError=ToolError)
    hidden = namespace.pop("tools", _ABSENT)
    try:
        yield
    finally:
        _definitions.clear()
        _turns.clear()
        if hidden is not _ABSENT:
            namespace.setdefault("tools", hidden)


def _no_such(name: str) -> str:
    there_are = f"There are: {', '.join(_definitions)}" if _definitions else "This cell has none"
    return f"there is no tool {name!r}. {there_are}"


def _plain(value: Any) -> Any:
    """For dates, and the numbers and arrays of numpy and pandas."""
    for method in ("isoformat", "tolist"):
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"it holds a {type(value).__name__}")


def _result(reply: bytes | bytearray) -> Any:
    __tracebackhide__ = True
    try:
        result = json.loads(reply)
    except ValueError:
        result = {"error": _NO_CELL}
    if "error" in result:
        raise ToolError(result["error"])
    return result["output"]
