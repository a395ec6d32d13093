"""`kernelgate mcp`: MCP on standard input and output, as a bridge to a running server."""

import argparse
import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any, cast
from urllib.parse import urlsplit

import httpx2
import mcp_types as types
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server
from mcp.shared.exceptions import MCPError

from kernelgate import __version__
from kernelgate.cli.address import default_url
from kernelgate.errors import ConfigurationError
from kernelgate.gateway.model import catalog
from kernelgate.settings import Settings

_PROTOCOL = "2026-07-28"
"""It has no handshake, so each call stands alone and the server may restart between two."""
_PASSED_ON = ("openai/session", "openai/subject")
_TIMEOUT_S = 120


class Unanswered(MCPError):
    def __init__(self, message: str) -> None:
        super().__init__(types.INTERNAL_ERROR, message)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--url", help="the server (KERNELGATE_URL, else this machine's)")
    parser.add_argument(
        "--conversation",
        metavar="NAME",
        help="calls that name no session share this conversation's, and its budget",
    )
    parser.epilog = "The key is KERNELGATE_TOKEN, or else the admin key in the data directory."


def main(settings: Settings, arguments: argparse.Namespace) -> int:
    url = _server_url(settings, arguments.url or os.environ.get("KERNELGATE_URL"))
    asyncio.run(Bridge(url, _key(settings, url), arguments.conversation).serve())
    return 0


@dataclass
class Bridge:
    """It never sends a call again. When its client cancels one, it hangs up on the server."""

    url: str
    key: str
    conversation: str | None

    async def serve(self) -> None:
        server: Server[Any] = Server(
            "kernelgate",
            version=__version__,
            instructions=catalog.instructions(),
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    async def _list_tools(
        self, _: ServerRequestContext[Any], __: types.PaginatedRequestParams | None
    ) -> types.ListToolsResult:
        async with self._upstream() as client:
            return types.ListToolsResult(tools=(await client.list_tools()).tools)

    async def _call_tool(
        self, _: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        meta: dict[str, Any] = {"openai/session": self.conversation} if self.conversation else {}
        meta |= {k: v for k, v in dict(params.meta or {}).items() if k in _PASSED_ON}
        try:
            async with self._upstream() as client:
                result = await client.call_tool(
                    params.name, params.arguments, meta=cast(types.RequestParamsMeta, meta)
                )
        except Unanswered as error:
            return types.CallToolResult(content=[types.TextContent(text=str(error))], is_error=True)
        return result.model_copy(update={"meta": None})

    @contextlib.asynccontextmanager
    async def _upstream(self) -> AsyncIterator[Client]:
        statuses: list[int] = []

        async def note(response: httpx2.Response) -> None:
            statuses.append(response.status_code)

        failure: MCPError | None = None
        async with httpx2.AsyncClient(
            headers={"Authorization": f"Bearer {self.key}"},
            timeout=_TIMEOUT_S,
            event_hooks={"response": [note]},
            trust_env=not _is_local(self.url),
        ) as http:
            transport = streamable_http_client(
                f"{self.url}/mcp", http_client=http, keep_open_on_network_error=True
            )
            async with Client(transport, mode=_PROTOCOL, validate_tool_results=False) as client:
                try:
                    yield client
                except MCPError as error:
                    # Raised in here, it would come out wrapped in the client's exception groups.
                    failure = error
        if failure:
            raise self._explained(failure, statuses[-1] if statuses else None)

    def _explained(self, error: MCPError, status: int | None) -> MCPError:
        if status == 200:
            return error
        if status is None:
            return Unanswered(
                f"No answer from kernelgate at {self.url}. Is `kernelgate serve` running? "
                "If the connection broke during a cell, list_history shows whether it ran."
            )
        advice = "Set KERNELGATE_TOKEN to a valid key" if status == 401 else str(error)
        return Unanswered(f"kernelgate at {self.url} answered {status}. {advice}")


def _server_url(settings: Settings, given: str | None) -> str:
    if given is None:
        return default_url(settings)
    with contextlib.suppress(httpx2.InvalidURL):
        if (url := httpx2.URL(given)).scheme in ("http", "https") and url.host:
            return given.rstrip("/").removesuffix("/mcp")
    raise ConfigurationError(f"{given!r} is not a server's URL, such as http://127.0.0.1:8888")


def _is_local(url: str) -> bool:
    return urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1")


def _key(settings: Settings, url: str) -> str:
    """This machine's admin key is sent to no other machine."""
    key = settings.token.get_secret_value().strip() if settings.token else ""
    if not key and _is_local(url):
        with contextlib.suppress(OSError):
            key = (settings.data / "admin.key").read_text().strip()
    if not (key and key.isascii() and key.isprintable()):
        raise ConfigurationError(
            "set KERNELGATE_TOKEN to a key. `kernelgate keys create NAME` makes one"
        )
    return key
