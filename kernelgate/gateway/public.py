"""The routes that need no key. None of them shows anything that a user stored."""

import json
from typing import Any

from tornado import routing, web

from kernelgate import resources
from kernelgate.gateway import openapi, plugin, v1
from kernelgate.gateway.base import Handler


class Public(Handler):
    def prepare(self) -> None:
        self.check_host()


class Healthz(Handler):
    """Has no Host check, since probes address a server by whichever name they know."""

    async def get(self) -> None:
        self.reply(await self.gateway.service.health())


class Page(Public):
    def initialize(self, body: bytes, mime_type: str) -> None:
        self._body, self._mime_type = body, mime_type

    def get(self) -> None:
        self.set_header("Content-Type", self._mime_type)
        self.set_header("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'")
        self.finish(self._body)


class OpenApi(Public):
    def initialize(self, document: dict[str, Any]) -> None:
        self._document = document

    def get(self) -> None:
        self.reply({**self._document, "servers": [{"url": self.base_url}]})


class PluginManifest(Public):
    def initialize(self, manifest: dict[str, Any]) -> None:
        self._manifest = manifest

    def get(self) -> None:
        manifest = {**self._manifest, "contact_email": self.gateway.settings.contact_email}
        manifest["api"] = {**manifest["api"], "url": self.base_url + manifest["api"]["url"]}
        for name in ("logo_url", "legal_info_url"):
            manifest[name] = self.base_url + manifest[name]
        self.reply(manifest)


def rules() -> list[routing.URLSpec]:
    folder = resources.folder("plugin")
    manifest = json.loads((folder / ".well-known/ai-plugin.json").read_text("utf-8"))
    manifest["description_for_model"] = (folder / "instructions.md").read_text("utf-8").strip()
    about = manifest["description_for_human"]
    index = (resources.folder("web_ui") / "index.html").read_bytes()
    logo = (folder / "logo.svg").read_bytes()
    return [
        web.url(r"/", Page, {"body": index, "mime_type": "text/html; charset=utf-8"}),
        web.url(r"/healthz", Healthz),
        web.url(
            r"/openapi\.json",
            OpenApi,
            {"document": openapi.document(v1.operations, "kernelgate", about)},
        ),
        web.url(r"/\.well-known/ai-plugin\.json", PluginManifest, {"manifest": manifest}),
        web.url(r"/plugin/logo\.svg", Page, {"body": logo, "mime_type": "image/svg+xml"}),
        web.url(
            r"/plugin/openapi\.json",
            OpenApi,
            {"document": openapi.document(plugin.operations, "kernelgate tools", about)},
        ),
    ]
