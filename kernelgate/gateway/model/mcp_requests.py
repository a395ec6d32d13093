"""One MCP request over HTTP, and whether its reply can still be delivered."""

from dataclasses import dataclass, field

from tornado.httputil import HTTPHeaders

from kernelgate.gateway.base import Gateway
from kernelgate.gateway.model.mcp_options import McpOptions
from kernelgate.schemas.sessions import Caller


@dataclass(eq=False)
class McpRequest:
    gateway: Gateway
    key: Caller
    base_url: str
    headers: HTTPHeaders
    options: McpOptions
    request_id: str | int | None = None
    abandoned: bool = False
    """Its client hung up or cancelled it, and so may send it again."""
    finished: tuple[Caller, str] | None = None
    """The execution whose outcome the reply holds, and who may see it."""


@dataclass
class McpRequests:
    open: set[McpRequest] = field(default_factory=set)

    def cancel(self, notice: McpRequest, request_id: object) -> None:
        """Before 2026-07-28 a client cancels by a notification and may leave the request open.

        Only the request's id and the credentials link the two. If clients that share both collide,
        the worst result is that the next cell with the very same code is taken for a resend.
        """
        for request in self.open:
            same_id = request.request_id is not None and request.request_id == request_id
            if same_id and request.headers["Authorization"] == notice.headers["Authorization"]:
                request.abandoned = True
