"""The `tools` object, with which a cell calls its client's functions.

`kernelgate.guest.tool_calls` describes the relay's side.
"""

import asyncio
import builtins
import contextlib
import json
import socket
import threading
from collections.abc import Iterator, Mapping
from typing import Any

_PATH = "/tmp/.tools.socket"
_MAX_CONCURRENT = 64
_NO_CELL = "tools can be called only while a cell that was given them runs"
_ABSENT = object()

_definitions: dict[str, dict[str, Any]] = {}
_semaphores: dict[asyncio.AbstractEventLoop, asyncio.Semaphore] = {}


class ToolError(Exception):
    """The tool failed, or the call was refused."""

    __module__ = "builtins"


class Tool:
    """One of the client's functions. Call it with keyword arguments, or await its `aio`."""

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
        return _parse_result(reply)

    async def aio(self, input: Mapping[str, Any] | None = None, /, **named: Any) -> Any:
        """Makes the same call asynchronously. Several can be under way at once."""
        __tracebackhide__ = True
        loop = asyncio.get_running_loop()
        request, reply = self._request(input, named, alone=False), b""
        async with _semaphores.setdefault(loop, asyncio.Semaphore(_MAX_CONCURRENT)):
            with contextlib.suppress(ConnectionError, FileNotFoundError):
                # A stream reads only when the loop polls, so no result overtakes an earlier one.
                reader, writer = await asyncio.open_unix_connection(_PATH)
                with contextlib.closing(writer):
                    writer.write(request)
                    reply = await reader.read()
        return _parse_result(reply)

    def _request(self, input: object, named: dict[str, Any], *, alone: bool) -> bytes:
        __tracebackhide__ = True
        if not isinstance(input, Mapping | None):
            raise TypeError(f"the tool {self.name} takes its arguments by name, as key=value")
        call = {"name": self.name, "input": {**(input or {}), **named}, "alone": alone}
        try:
            text = json.dumps(call, allow_nan=False, ensure_ascii=False, default=_json_fallback)
            return text.encode() + b"\n"
        except (TypeError, ValueError) as error:
            raise TypeError(f"the input of the tool {self.name} is not JSON: {error}") from None


class Tools:
    """The tools of the running cell. Use `tools["a-name"]` for a name that is no identifier."""

    def __getattr__(self, name: str) -> Tool:
        __tracebackhide__ = True
        if name not in _definitions:
            raise AttributeError(_unknown_tool_message(name))
        return Tool(_definitions[name])

    def __getitem__(self, name: str) -> Tool:
        __tracebackhide__ = True
        if name not in _definitions:
            raise KeyError(_unknown_tool_message(name))
        return Tool(_definitions[name])

    def __iter__(self) -> Iterator[str]:
        return iter([*_definitions])

    def __dir__(self) -> list[str]:
        return [*_definitions]

    def __repr__(self) -> str:
        return f"<tools: {', '.join(_definitions) or 'none'}>"


_TOOLS = Tools()


@contextlib.contextmanager
def provided(request: dict[str, Any], namespace: dict[str, Any]) -> Iterator[None]:
    """Provides `tools` while a cell runs. A user's variable of that name returns afterwards."""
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
        _semaphores.clear()
        if hidden is not _ABSENT:
            namespace.setdefault("tools", hidden)


def _unknown_tool_message(name: str) -> str:
    there_are = f"There are: {', '.join(_definitions)}" if _definitions else "This cell has none"
    return f"there is no tool {name!r}. {there_are}"


def _json_fallback(value: Any) -> Any:
    """Converts dates, and the numbers and arrays of numpy and pandas, for JSON."""
    for method in ("isoformat", "tolist"):
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"it holds a {type(value).__name__}")


def _parse_result(reply: bytes | bytearray) -> Any:
    __tracebackhide__ = True
    try:
        result = json.loads(reply)
    except ValueError:
        result = {"error": _NO_CELL}
    if "error" in result:
        raise ToolError(result["error"])
    return result["output"]
