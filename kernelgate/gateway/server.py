"""Puts the routes together and listens."""

import asyncio
import contextlib
import socket
import ssl
from collections.abc import AsyncIterator, Sequence
from typing import Any

from tornado import httpserver, routing, web
from tornado.httputil import HTTPServerRequest

from kernelgate.gateway import commands, monitoring, packages, public, refine, runs, v1
from kernelgate.gateway.base import Gateway, NoSuchRoute
from kernelgate.gateway.dispatch import Dispatcher
from kernelgate.gateway.e2b import routes as e2b
from kernelgate.gateway.jupyter import routes as jupyter
from kernelgate.gateway.librechat import routes as librechat
from kernelgate.gateway.links import Links
from kernelgate.gateway.model import routes as model
from kernelgate.gateway.ports import routes as ports
from kernelgate.gateway.routes import MAX_BODY_BYTES
from kernelgate.gateway.sockets import watch_keys
from kernelgate.gateway.stream import StreamSocket
from kernelgate.gateway.terminal import TerminalSocket
from kernelgate.gateway.ui import routes as ui
from kernelgate.service.interface import Service
from kernelgate.settings import Settings

ROUTES = [
    *v1.routes,
    *commands.routes,
    *runs.routes,
    *refine.routes,
    *ui.routes,
    *packages.routes,
    *ports.routes,
]
"""The routes that `/openapi.json` describes."""
_ROUTE_GROUPS = (
    refine.open_routes,
    model.open_routes,
    jupyter.open_routes,
    e2b.open_routes,
    librechat.open_routes,
    ui.open_routes,
)
"""Each context manager yields an API's rules, and holds what they need while the server runs."""

_CLOSING_S = 5


class Application(web.Application):
    """Tornado's router, with the base path and the requests for ports handled first."""

    def find_handler(self, request: HTTPServerRequest, **options: Any) -> Any:
        """Finds the handler, whether a proxy has passed the base path on or taken it off."""
        gateway: Gateway = self.settings["gateway"]
        base_path = gateway.settings.base_path
        if base_path and request.path.startswith(f"{base_path}/"):
            request.path = request.path.removeprefix(base_path)
        return ports.start_exchange(gateway, request) or super().find_handler(request, **options)


@contextlib.asynccontextmanager
async def serving(
    service: Service,
    settings: Settings,
    sockets: Sequence[socket.socket],
    tls: ssl.SSLContext | None,
) -> AsyncIterator[Gateway]:
    """Serves on the sockets during the block, and then gives replies under way a moment."""
    links = Links(await service.access.secret("links"), settings.link_lifetime_s)
    gateway = Gateway(service, settings, links)
    async with contextlib.AsyncExitStack() as stack:
        rules = [
            *Dispatcher.rules(ROUTES),
            web.url(r"/v1/sessions/(?P<id>[^/]+)/stream", StreamSocket),
            web.url(r"/v1/sessions/(?P<id>[^/]+)/terminal", TerminalSocket),
            web.url(r"/v1/runs/(?P<id>[^/]+)/stream", runs.RunSocket),
            *public.rules(ROUTES),
            *monitoring.rules(),
        ]
        for open_routes in _ROUTE_GROUPS:
            rules += await stack.enter_async_context(open_routes(gateway))
        stack.callback(asyncio.create_task(watch_keys(gateway)).cancel)
        server = _server(gateway, rules, tls)
        server.add_sockets(sockets)
        try:
            yield gateway
        finally:
            server.stop()
            await _close_connections(gateway)
            await server.close_all_connections()


def _server(
    gateway: Gateway, rules: list[routing.URLSpec], tls: ssl.SSLContext | None
) -> httpserver.HTTPServer:
    application = Application(
        [*rules],
        gateway=gateway,
        default_handler_class=NoSuchRoute,
        log_function=monitoring.log_request,
        websocket_max_message_size=MAX_BODY_BYTES,
        websocket_ping_interval=gateway.settings.ping_interval_s,
        # A reader that is only slow answers no ping either, and must not be dropped for it.
        # The pings keep proxies from closing a quiet socket, and make TCP notice a dead peer.
        websocket_ping_timeout=0,
    )
    return httpserver.HTTPServer(
        application,
        ssl_options=tls,
        xheaders=gateway.settings.behind_proxy,
        max_body_size=MAX_BODY_BYTES,
        chunk_size=1 << 20,
        idle_connection_timeout=300,
        body_timeout=3600,
    )


async def _close_connections(gateway: Gateway) -> None:
    if gateway.requests:
        await asyncio.wait(gateway.requests, timeout=_CLOSING_S)
    await asyncio.sleep(0.05)
    for open_socket in list(gateway.sockets):
        open_socket.shut_down()
    await asyncio.sleep(0.05)
