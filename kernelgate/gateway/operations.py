"""Declares HTTP operations once, for both the router and the OpenAPI document."""

import inspect
import typing
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from pydantic import BaseModel
from tornado.httputil import HTTPHeaders

from kernelgate.gateway.base import Gateway
from kernelgate.schemas.executions import Execution, Name
from kernelgate.schemas.sessions import Caller
from kernelgate.service.interface import Service

E = TypeVar("E", bound=Execution)
F = TypeVar("F", bound=Callable[..., Awaitable[Any]])

Upload = AsyncIterator[bytes]

MAX_BODY_BYTES = 2 << 20

_CONVERSATION_HEADERS = ("Openai-Conversation-Id", "X-OpenWebUI-Chat-Id")


@dataclass(frozen=True)
class Call:
    gateway: Gateway
    caller: Caller
    headers: HTTPHeaders
    base_url: str

    @property
    def service(self) -> Service:
        return self.gateway.service

    @property
    def conversation_id(self) -> Name | None:
        """It chooses among the caller's own sessions, and grants nothing."""
        return next(filter(None, map(self.headers.get, _CONVERSATION_HEADERS)), None)

    def signed(self, execution: E) -> E:
        return self.gateway.links.sign(execution, self.caller, self.base_url)


@dataclass(frozen=True)
class Operation:
    """Its function takes a `Call`, the path's parameters by name, and any of `query`, `body`
    (pydantic models) and `upload`. It returns a model, a `Download` or nothing.
    """

    method: str
    path: str
    status: int
    access: Literal["key", "key_or_link"]
    extensions: dict[str, Any]
    function: Callable[..., Awaitable[Any]]
    types: dict[str, Any]
    max_body_bytes: int = MAX_BODY_BYTES

    @property
    def summary(self) -> str:
        return " ".join((inspect.getdoc(self.function) or "").split())

    def model(self, parameter: str) -> type[BaseModel] | None:
        found: type[BaseModel] | None = self.types.get(parameter)
        return found


class Operations(list[Operation]):
    def route(
        self,
        method: str,
        path: str,
        *,
        status: int = 200,
        access: Literal["key", "key_or_link"] = "key",
        extensions: dict[str, Any] | None = None,
        max_body_bytes: int = MAX_BODY_BYTES,
    ) -> Callable[[F], F]:
        """A path parameter is `{name}`, or `{name:path}` if it may hold slashes."""

        def register(function: F) -> F:
            types = typing.get_type_hints(function)
            self.append(
                Operation(
                    method, path, status, access, extensions or {}, function, types, max_body_bytes
                )
            )
            return function

        return register
