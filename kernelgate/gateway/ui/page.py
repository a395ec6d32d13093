"""The page and its files. They are public, and hold nothing that a user stored."""

import asyncio
import base64
import gzip
import hashlib
import re
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kernelgate.errors import NotFound
from kernelgate.gateway.public import Public
from kernelgate.gateway.ui import bundle

_HTML = "text/html; charset=utf-8"
_MIME_TYPES = {
    ".css": "text/css; charset=utf-8",
    ".html": _HTML,
    ".js": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
    ".woff2": "font/woff2",
}
_PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'nonce-{nonce}'; font-src 'self'; "
    "img-src 'self' data:; connect-src 'self'; frame-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_FRAME_POLICY = (
    "sandbox allow-scripts{popups}; default-src 'none'; script-src {scripts}; "
    "style-src 'unsafe-inline'; img-src data:; media-src data:; font-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'self'"
)


class Asset(NamedTuple):
    body: bytes
    zipped: bytes


class Assets:
    """Held in memory, so that a later `setup` may delete the folder."""

    def __init__(self, places: Sequence[Path], missing: bytes) -> None:
        self.missing = missing
        self._places = places
        self._files: dict[str, Asset] = {}

    async def files(self) -> dict[str, Asset]:
        """Empty while there is no bundle."""
        self._files = self._files or await asyncio.to_thread(self._read)
        return self._files

    def _read(self) -> dict[str, Asset]:
        folder = bundle.find(self._places)
        bodies = {path.name: path.read_bytes() for path in folder.iterdir()} if folder else {}
        return {name: Asset(body, gzip.compress(body, 4)) for name, body in bodies.items()}


class Index(Public):
    async def get(self) -> None:
        assets, nonce = self.gateway.part(Assets), secrets.token_urlsafe(16)
        page = (await assets.files()).get("index.html")
        self.set_header("Content-Type", _HTML)
        self.set_header("Content-Security-Policy", _PAGE_POLICY.format(nonce=nonce))
        self.set_header("Cross-Origin-Opener-Policy", "same-origin")
        self.finish((page.body if page else assets.missing).replace(b"{nonce}", nonce.encode()))

    head = get


class Static(Public):
    """Each file's name holds its digest, so a browser may keep it for ever."""

    async def get(self, name: str) -> None:
        asset = (await self.gateway.part(Assets).files()).get(name)
        if asset is None or name == "index.html":
            raise NotFound("the notebook has no such file. Reload the page")
        self.set_header("Content-Type", _MIME_TYPES[Path(name).suffix])
        self.set_header("Cache-Control", "public, max-age=31536000, immutable")
        self.set_header("Vary", "Accept-Encoding")
        if name.endswith(".html"):
            self.set_header("Content-Security-Policy", self._frame_policy(asset.body))
        if "gzip" in self.request.headers.get("Accept-Encoding", ""):
            self.set_header("Content-Encoding", "gzip")
            self.finish(asset.zipped)
        else:
            self.finish(asset.body)

    def _frame_policy(self, frame: bytes) -> str:
        """The frame shows HTML output on an opaque origin, from which nothing can be fetched."""
        if "scripts" in self.request.query_arguments:
            return _FRAME_POLICY.format(popups="", scripts="'unsafe-inline' 'unsafe-eval'")
        [script] = re.findall(rb"<script>(.*)</script>", frame, re.S)
        digest = base64.b64encode(hashlib.sha256(script).digest()).decode()
        popups = " allow-popups allow-popups-to-escape-sandbox"
        return _FRAME_POLICY.format(popups=popups, scripts=f"'sha256-{digest}'")
