"""Issues a port's URL, and takes the requests that come for one."""

import asyncio
from datetime import UTC, datetime

from tornado.httputil import HTTPMessageDelegate, HTTPServerRequest

from kernelgate.errors import InvalidField
from kernelgate.gateway.base import Gateway
from kernelgate.gateway.links import expiry
from kernelgate.gateway.ports import urls
from kernelgate.gateway.ports.exchange import Exchange
from kernelgate.gateway.routes import RouteContext, Routes
from kernelgate.schemas import operations as op
from kernelgate.schemas.ports import Port, PortRequest
from kernelgate.schemas.sessions import Caller

routes = Routes()

_LAST_EXPIRY = 2**32 - 1


@routes.add("POST", "/v1/sessions/{id}/ports")
async def open_port(context: RouteContext, id: str, body: PortRequest) -> Port:
    """Get a signed, expiring URL for an HTTP or websocket server inside the sandbox."""
    return await signed_port(context.gateway, context.caller, context.base_url, id, body)


async def signed_port(
    gateway: Gateway, caller: Caller, base_url: str, session_id: str, request: PortRequest
) -> Port:
    """Records that the port is open, and returns a signed URL for it."""
    longest_s = gateway.settings.link_lifetime_s
    if request.lifetime_s and request.lifetime_s > longest_s:
        raise InvalidField("lifetime_s", f"must be at most {longest_s:g}")
    await gateway.service.call(caller, op.OpenPort(session_id, request.port))
    expires = min(expiry(request.lifetime_s or longest_s), _LAST_EXPIRY)
    token = urls.sign(gateway.links.signer, urls.PortGrant(session_id, request.port, expires))
    domain = gateway.settings.ports.domain
    return Port(
        session_id=session_id,
        port=request.port,
        url=urls.url_of(token, base_url, domain),
        page_url=urls.url_of(token, base_url, urls.page_domain(base_url, domain)),
        expires_at=datetime.fromtimestamp(expires, UTC),
    )


def start_exchange(gateway: Gateway, request: HTTPServerRequest) -> HTTPMessageDelegate | None:
    """Starts to carry a request for a port, and returns what Tornado passes its body to.

    It returns None for any other request. No other route answers on a port's own host.
    """
    settings = gateway.settings
    address = urls.address_of(request, settings.base_path, settings.ports.domain)
    if address is None:
        return None
    exchange = Exchange(gateway, request, address)
    gateway.track(asyncio.create_task(exchange.run()))
    return exchange.visitor
