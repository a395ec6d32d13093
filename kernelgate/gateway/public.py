"""The routes that need no key. None of them shows anything that a user stored."""

from collections.abc import Sequence
from typing import Any

from tornado import routing, web

from kernelgate.gateway import openapi
from kernelgate.gateway.base import Handler
from kernelgate.gateway.routes import TypedRoute


class PublicHandler(Handler):
    """A handler that checks the Host, and no key."""

    def prepare(self) -> None:
        self.check_host()


class FixedPage(PublicHandler):
    """Serves bytes that never change."""

    def initialize(self, body: bytes, mime_type: str) -> None:
        self._body, self._mime_type = body, mime_type

    def get(self) -> None:
        self.set_header("Content-Type", self._mime_type)
        self.set_header("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'")
        self.finish(self._body)


class OpenApi(PublicHandler):
    """Serves an OpenAPI document, with this server's address filled in."""

    def initialize(self, document: dict[str, Any]) -> None:
        self._document = document

    def get(self) -> None:
        self.reply({**self._document, "servers": [{"url": self.base_url}]})


def rules(routes: Sequence[TypedRoute]) -> list[routing.URLSpec]:
    about = "Stateful Jupyter kernels, each in its own sandbox."
    return [
        web.url(
            r"/openapi\.json",
            OpenApi,
            {"document": openapi.document(routes, "kernelgate", about)},
        ),
    ]
