"""Declares each route once, for both the router and the OpenAPI document."""

import inspect
import typing
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeVar

from pydantic import BaseModel
from tornado.httputil import HTTPHeaders

from kernelgate.gateway.base import Gateway
from kernelgate.schemas.executions import Execution
from kernelgate.schemas.operations import Operation
from kernelgate.schemas.sessions import Caller
from kernelgate.service.interface import Service

E = TypeVar("E", bound=Execution)
F = TypeVar("F", bound=Callable[..., Awaitable[Any]])
R = TypeVar("R")

Upload = AsyncIterator[bytes]

MAX_BODY_BYTES = 2 << 20
CONVERSATION_HEADERS = ("Openai-Conversation-Id", "X-OpenWebUI-Chat-Id")
"""The headers in which chat hosts name a conversation. It only chooses among a key's sessions."""


@dataclass(frozen=True)
class RouteContext:
    """What a route's function knows of its request, besides the arguments that it declares."""

    gateway: Gateway
    caller: Caller
    headers: HTTPHeaders
    base_url: str

    @property
    def service(self) -> Service:
        return self.gateway.service

    async def call(self, operation: Operation[R]) -> R:
        """Performs the operation for this request's caller."""
        return await self.service.call(self.caller, operation)

    def sign(self, execution: E) -> E:
        """Returns a copy of the execution whose artifacts have signed URLs."""
        return self.gateway.links.sign(execution, self.caller, self.base_url)


@dataclass(frozen=True)
class Route:
    """An HTTP method and a path, and the function that answers them."""

    method: str
    path: str
    """A parameter in the path is `{name}`, or `{name:path}` if it may hold slashes."""
    function: Callable[..., Awaitable[Any]]
    _: KW_ONLY
    status: int = 200
    max_body_bytes: int = MAX_BODY_BYTES
    streams_body: bool = False
    """If this is true, the function reads the body as it arrives, and bounds its size itself."""


@dataclass(frozen=True, kw_only=True)
class TypedRoute(Route):
    """A route whose arguments are parsed, and documented, from its function's annotations.

    The function takes a `RouteContext`, the path's parameters by name, and any of `query`, `body`
    (pydantic models) and `upload`. It returns a model, a `Download` or nothing. Its docstring is
    its summary in the OpenAPI document.
    """

    types: dict[str, Any]
    """The type of each parameter, and of `return`."""
    takes_link: bool = False
    """If this is true, a signed URL may stand in for a key."""

    @property
    def summary(self) -> str:
        return " ".join((inspect.getdoc(self.function) or "").split())

    def model(self, parameter: str) -> type[BaseModel] | None:
        found: type[BaseModel] | None = self.types.get(parameter)
        return found


class Routes(list[TypedRoute]):
    """The typed routes of one module."""

    def add(self, method: str, path: str, **options: Any) -> Callable[[F], F]:
        """Returns a decorator that adds its function as a route, with `TypedRoute`'s options."""

        def register(function: F) -> F:
            types = typing.get_type_hints(function)
            streams = "upload" in types
            self.append(
                TypedRoute(method, path, function, types=types, streams_body=streams, **options)
            )
            return function

        return register
