"""Serves pip and npm from the operator's mirrors.

A sandbox can name a package and one of its files, and no more: no header, path or method of its
own reaches a mirror.
"""

import asyncio
import fnmatch
import time
from collections.abc import Iterator
from urllib.parse import unquote

import h11
from cachetools import TTLCache

from kernelgate.egress.blocks import BLOCK_BYTES, CompressedBlocks
from kernelgate.egress.connection import EgressRefused, ProxyConnection
from kernelgate.egress.indexes import FILES, FORMATS, MAX_PAGE_BYTES, PackageIndex, RegistryFormat
from kernelgate.egress.upstream import MirrorClient
from kernelgate.fairness import FairQueue, FairThreads, current_key
from kernelgate.settings.contents import PackageSettings, Registry

_CACHE_BYTES = 64 << 20
_FRESH_S = 60
_PAGES_AT_ONCE = 8
_TURN_S = 0.02

# Parsing holds the interpreter's lock, so more threads would only slow the event loop.
_parser = FairThreads(1, "index-parser")


class Mirrors:
    """Answers a sandbox's requests for package pages and files, and caches pages for a minute."""

    def __init__(self, settings: PackageSettings) -> None:
        self._settings = settings
        self._upstreams = {
            registry: MirrorClient(url.get_secret_value(), settings.file_hosts)
            for registry in settings.mirrored
            if (url := settings.mirror(registry).url)
        }
        self._cache = TTLCache[tuple[Registry, str], PackageIndex](
            _CACHE_BYTES, _FRESH_S, getsizeof=lambda index: index.memory_bytes
        )
        self._pages = FairQueue(_PAGES_AT_ONCE)
        """Bounds the pages in memory: a request holds a place here while it uses one."""

    async def serve(self, connection: ProxyConnection, request: h11.Request) -> None:
        path = unquote(request.target.decode("ascii", "replace").partition("?")[0])
        first, _, rest = path[1:].partition("/")
        registry = next((known for known in self._upstreams if known == first), None)
        if registry is None:
            raise EgressRefused(404, "this server has no such package mirror")
        name, _, file = rest.partition(FILES)
        name, form = name.removesuffix("/"), FORMATS[registry]
        if request.method != b"GET" or not form.name.fullmatch(name):
            raise EgressRefused(404, "the mirror serves only packages and their files")
        name = form.canonical(name)
        connection.target = f"{registry}:{name}"
        if not self._allows(registry, name):
            raise EgressRefused(403, f"{name} is not among this server's allowed packages")
        if not file:
            await self._send_page(connection, registry, name)
        elif link := await self._find_link(connection, registry, name, file):
            connection.target += f"/{ascii(file)[1:-1][:255]}"
            await _download(connection, self._upstreams[registry], link)
        else:
            raise EgressRefused(404, f"{name} has no such file")

    async def _send_page(self, connection: ProxyConnection, registry: Registry, name: str) -> None:
        async with self._pages.hold(current_key.get()):
            page = (await self._index(connection, registry, name)).page
            media_type = f"Content-Type: {FORMATS[registry].media_type}"
            await connection.begin_answer([media_type, f"Content-Length: {page.size}"])
            for block in page:
                await connection.write(block)

    async def _find_link(
        self, connection: ProxyConnection, registry: Registry, name: str, file: str
    ) -> str | None:
        async with self._pages.hold(current_key.get()):
            index = await self._index(connection, registry, name)
            return await asyncio.to_thread(index.link, file)

    def _allows(self, registry: Registry, name: str) -> bool:
        patterns, canonical = self._settings.mirror(registry).allow, FORMATS[registry].canonical
        return patterns is None or any(fnmatch.fnmatchcase(name, canonical(p)) for p in patterns)

    async def _index(
        self, connection: ProxyConnection, registry: Registry, name: str
    ) -> PackageIndex:
        """Returns a package's index. It is cached, since a request for one of its files follows."""
        if (index := self._cache.get((registry, name))) is None:
            try:
                url, page = await self._fetch(connection, registry, name)
                index = await self._rewrite(FORMATS[registry], name, url, page)
            except OverflowError:
                raise EgressRefused(502, f"its page is over {MAX_PAGE_BYTES >> 20} MB") from None
            if index.memory_bytes <= _CACHE_BYTES:
                self._cache[registry, name] = index
                asyncio.get_running_loop().call_later(_FRESH_S + 1, self._cache.expire)
        return index

    async def _fetch(
        self, connection: ProxyConnection, registry: Registry, name: str
    ) -> tuple[str, CompressedBlocks]:
        """Returns the URL of the package's page after any redirects, and the page."""
        form, upstream, page = (
            FORMATS[registry],
            self._upstreams[registry],
            CompressedBlocks(MAX_PAGE_BYTES),
        )
        headers = {"Accept": form.accept, "Accept-Encoding": "gzip"}
        timeout_s = self._settings.page_timeout_s
        try:
            async with (
                asyncio.timeout(timeout_s),
                upstream.get(upstream.base + form.path(name), headers) as response,
            ):
                async for chunk in response.aiter_bytes(BLOCK_BYTES):
                    page.add(chunk)
                    connection.charge(len(chunk))
                    # One packet can inflate to many chunks, which must not hold the event loop.
                    await asyncio.sleep(0)
        except TimeoutError:
            raise EgressRefused(
                504, f"the mirror did not send the page in {timeout_s:g} s"
            ) from None
        return str(response.url), page

    async def _rewrite(
        self, form: RegistryFormat, name: str, url: str, page: CompressedBlocks
    ) -> PackageIndex:
        """Builds the index in short turns, so that a small page never waits for a large one."""
        index = PackageIndex()
        steps = form.read(name, url, page, index)
        try:
            while await asyncio.wrap_future(_parser.submit(_advance, steps)):
                pass
        except ValueError:
            raise EgressRefused(502, f"the mirror's page for {name} cannot be read") from None
        return index


def _advance(steps: Iterator[None]) -> bool:
    """Runs steps for one turn, and returns whether any may be left."""
    until = time.monotonic() + _TURN_S
    return any(time.monotonic() > until for _ in steps)


async def _download(connection: ProxyConnection, upstream: MirrorClient, link: str) -> None:
    # The body is passed on raw, because some servers call a .tar.gz's compression an encoding.
    async with upstream.get(link, {"Accept-Encoding": "identity"}) as response:
        headers = ["Content-Type: application/octet-stream"]
        if (length := response.headers.get("Content-Length", "")).isdecimal():
            headers.append(f"Content-Length: {length}")
        await connection.begin_answer(headers)
        async for chunk in response.aiter_raw():
            await connection.write(chunk)
