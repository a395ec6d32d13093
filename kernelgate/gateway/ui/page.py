"""The page and its files. They are public, and hold nothing that a user stored."""

import asyncio
import base64
import functools
import gzip
import hashlib
import re
import secrets
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

from kernelgate.errors import NotFound
from kernelgate.gateway.ports.urls import page_domain
from kernelgate.gateway.public import PublicHandler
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
    "img-src 'self' data:; connect-src 'self'; frame-src 'self'{ports}; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_FRAME_POLICY = (
    "sandbox allow-scripts{allowed}; default-src 'none'; script-src {scripts}; "
    "style-src 'unsafe-inline'; img-src data: blob:; media-src data:; font-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'self'"
)
_POPUPS = " allow-popups allow-popups-to-escape-sandbox"


class Asset:
    """One file of the bundle."""

    def __init__(self, name: str, body: bytes) -> None:
        self.body = body
        scripts = re.findall(rb"<script>(.*)</script>", body, re.S) if ".html" in name else [body]
        self.script_digests = " ".join(
            f"'sha256-{base64.b64encode(hashlib.sha256(script).digest()).decode()}'"
            for script in scripts
        )
        """The digests of the file's scripts, as a Content-Security-Policy lists them."""

    @functools.cached_property
    def zipped(self) -> bytes:
        return gzip.compress(self.body, 4)


class Assets:
    """The bundle's files, held in memory so that a later `setup` may delete the folder."""

    def __init__(self, places: Sequence[Path], missing: bytes) -> None:
        self.missing = missing
        self._places = places
        self._files: dict[str, Asset] = {}

    async def files(self) -> dict[str, Asset]:
        """Returns the files by name, or none while there is no bundle."""
        self._files = self._files or await asyncio.to_thread(self._read)
        return self._files

    def _read(self) -> dict[str, Asset]:
        folder = bundle.find(self._places)
        bodies = {path.name: path.read_bytes() for path in folder.iterdir()} if folder else {}
        return {name: Asset(name, body) for name, body in bodies.items()}


class Index(PublicHandler):
    """Serves the page, or one that says how to build it."""

    async def get(self) -> None:
        assets, nonce = self.gateway.component(Assets), secrets.token_urlsafe(16)
        page = (await assets.files()).get("index.html")
        self.set_header("Content-Type", _HTML)
        policy = _PAGE_POLICY.format(nonce=nonce, ports=self._origins_of_ports())
        self.set_header("Content-Security-Policy", policy)
        self.set_header("Cross-Origin-Opener-Policy", "same-origin")
        self.finish((page.body if page else assets.missing).replace(b"{nonce}", nonce.encode()))

    head = get

    def _origins_of_ports(self) -> str:
        """Returns the origins that the preview may show, besides the page's own."""
        settings = self.gateway.settings
        if domain := page_domain(self.base_url, settings.ports.domain):
            return f" http://*.{domain}:* https://*.{domain}:*"
        base = urlsplit(settings.public_url or "")
        return f" {base.scheme}://{base.netloc}" if base.netloc else ""


class Static(PublicHandler):
    """Serves the bundle's other files. Each name holds a digest, so browsers keep it for ever."""

    async def get(self, name: str) -> None:
        files = await self.gateway.component(Assets).files()
        asset = files.get(name)
        if asset is None or name == "index.html":
            raise NotFound("the notebook has no such file. Reload the page")
        self.set_header("Content-Type", _MIME_TYPES[Path(name).suffix])
        self.set_header("Cache-Control", "public, max-age=31536000, immutable")
        self.set_header("Vary", "Accept-Encoding")
        if name.endswith(".html"):
            self.set_header("Content-Security-Policy", self._frame_policy(asset, files))
        if "gzip" in self.request.headers.get("Accept-Encoding", ""):
            self.set_header("Content-Encoding", "gzip")
            self.finish(await asyncio.to_thread(lambda: asset.zipped))
        else:
            self.finish(asset.body)

    def _frame_policy(self, frame: Asset, files: dict[str, Asset]) -> str:
        """Returns the policy of an output's frame: an opaque origin that can fetch nothing."""
        asked = self.request.query_arguments
        if "scripts" in asked:
            return _FRAME_POLICY.format(allowed="", scripts="'unsafe-inline' 'unsafe-eval'")
        if "libraries" not in asked:
            return _FRAME_POLICY.format(allowed=_POPUPS, scripts=frame.script_digests)
        libraries = [asset for name, asset in files.items() if name.startswith("library-")]
        digests = " ".join(asset.script_digests for asset in (frame, *libraries))
        # Plotly compiles code for WebGL, and Vega to read CSV.
        scripts = f"{digests} 'unsafe-eval'"
        return _FRAME_POLICY.format(allowed=f"{_POPUPS} allow-downloads", scripts=scripts)
