"""Opens what the model's routes share, and gives the routes."""

import contextlib
from collections.abc import AsyncIterator

from tornado import routing, web

from kernelgate.gateway import dispatch
from kernelgate.gateway.base import Gateway
from kernelgate.gateway.model import context, description, files, plugin
from kernelgate.gateway.model.mcp_route import McpHandler
from kernelgate.gateway.model.oauth import routes as oauth
from kernelgate.gateway.model.oauth.documents import ClientDocuments
from kernelgate.gateway.model.oauth.grants import Grants
from kernelgate.gateway.model.transcripts import Transcripts
from kernelgate.gateway.signing import Signer


@contextlib.asynccontextmanager
async def open_routes(gateway: Gateway) -> AsyncIterator[list[routing.URLSpec]]:
    service, settings = gateway.service, gateway.settings
    parts = (
        context.redactor(settings),
        Transcripts(),
        Grants(service, settings.model_routes),
        ClientDocuments(settings.model_routes),
        Signer(await service.access.secret("oauth")),
    )
    gateway.parts.update({type(part): part for part in parts})
    yield [
        *plugin.rules(),
        *description.rules(),
        *dispatch.rules(files.operations),
        web.url(r"/mcp/?", McpHandler),
        *oauth.rules(),
    ]
