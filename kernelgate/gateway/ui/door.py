"""Its routes."""

import contextlib
from collections.abc import AsyncIterator

from tornado import routing, web

from kernelgate import resources
from kernelgate.gateway.base import Gateway
from kernelgate.gateway.operations import Operations
from kernelgate.gateway.public import Page

operations = Operations()


@contextlib.asynccontextmanager
async def door(_: Gateway) -> AsyncIterator[list[routing.URLSpec]]:
    index = (resources.folder("web_ui") / "index.html").read_bytes()
    yield [web.url(r"/", Page, {"body": index, "mime_type": "text/html; charset=utf-8"})]
