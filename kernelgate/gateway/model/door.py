"""Their routes."""

import contextlib
import json
from collections.abc import AsyncIterator
from typing import Any

from tornado import routing, web

from kernelgate import resources
from kernelgate.gateway import dispatch, openapi
from kernelgate.gateway.base import Gateway
from kernelgate.gateway.model import plugin
from kernelgate.gateway.public import OpenApi, Page, Public


class PluginManifest(Public):
    def initialize(self, manifest: dict[str, Any]) -> None:
        self._manifest = manifest

    def get(self) -> None:
        manifest = {**self._manifest, "contact_email": self.gateway.settings.contact_email}
        manifest["api"] = {**manifest["api"], "url": self.base_url + manifest["api"]["url"]}
        for name in ("logo_url", "legal_info_url"):
            manifest[name] = self.base_url + manifest[name]
        self.reply(manifest)


@contextlib.asynccontextmanager
async def door(gateway: Gateway) -> AsyncIterator[list[routing.URLSpec]]:
    folder = resources.folder("plugin")
    manifest = json.loads((folder / ".well-known/ai-plugin.json").read_text("utf-8"))
    manifest["description_for_model"] = (folder / "instructions.md").read_text("utf-8").strip()
    document = openapi.document(plugin.operations, "kernelgate", manifest["description_for_human"])
    logo = (folder / "logo.svg").read_bytes()
    yield [
        *dispatch.rules(plugin.operations),
        web.url(r"/\.well-known/ai-plugin\.json", PluginManifest, {"manifest": manifest}),
        web.url(r"/plugin/logo\.svg", Page, {"body": logo, "mime_type": "image/svg+xml"}),
        web.url(r"/plugin/openapi\.json", OpenApi, {"document": document}),
    ]
