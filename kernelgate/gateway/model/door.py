"""Opens what the model's routes share, and gives the routes."""

import contextlib
from collections.abc import AsyncIterator

from tornado import routing, web

from kernelgate.gateway import dispatch
from kernelgate.gateway.base import Gateway
from kernelgate.gateway.model import description, files, plugin, visit
from kernelgate.gateway.model.exchange import Exchanges
from kernelgate.gateway.model.mcp_route import McpHandler
from kernelgate.gateway.model.oauth import routes as oauth
from kernelgate.gateway.model.oauth.grants import Grants
from kernelgate.gateway.model.oauth.seals import Seals
from kernelgate.gateway.model.transcripts import Transcripts


@contextlib.asynccontextmanager
async def door(gateway: Gateway) -> AsyncIterator[list[routing.URLSpec]]:
    service, settings = gateway.service, gateway.settings
    parts = (
        visit.redactor(settings),
        Transcripts(),
        Exchanges(),
        Grants(service, settings.model_routes),
        Seals(await service.access.secret("oauth")),
    )
    gateway.parts.update({type(part): part for part in parts})
    yield [
        *plugin.rules(),
        *description.rules(),
        *dispatch.rules(files.operations),
        web.url(r"/mcp/?", McpHandler),
        *oauth.rules(),
    ]
