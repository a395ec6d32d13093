"""Serves pip and npm from the operator's mirrors.

A sandbox can name a package and one of its files, and no more: no header, path or method of its
own reaches a mirror.
"""

import asyncio
import fnmatch
from urllib.parse import unquote

import h11
from cachetools import TTLCache

from kernelgate.egress.connection import Connection, Refused
from kernelgate.egress.indexes import FILES, FORMATS, Index
from kernelgate.egress.upstream import Upstream
from kernelgate.settings.contents import PackageSettings, Registry

_MAX_PAGE_BYTES = 64 << 20
_CACHE_BYTES = 64 << 20
_FRESH_S = 60
_PAGES_AT_ONCE = 8
_CHUNK = 256 << 10


class Mirrors:
    def __init__(self, settings: PackageSettings) -> None:
        self._settings = settings
        self._upstreams = {
            registry: Upstream(url.get_secret_value(), settings.file_hosts)
            for registry in settings.mirrored
            if (url := settings.mirror(registry).url)
        }
        self._cache = TTLCache[tuple[Registry, str], Index](_CACHE_BYTES, _FRESH_S, getsizeof=_size)
        self._fetching = asyncio.Semaphore(_PAGES_AT_ONCE)

    async def serve(self, connection: Connection, request: h11.Request) -> None:
        path = unquote(request.target.decode("ascii", "replace").partition("?")[0])
        first, _, rest = path[1:].partition("/")
        registry = next((known for known in self._upstreams if known == first), None)
        if registry is None:
            raise Refused(404, "this server has no such package mirror")
        name, _, file = rest.partition(FILES)
        name, form = name.removesuffix("/"), FORMATS[registry]
        if request.method != b"GET" or not form.name.fullmatch(name):
            raise Refused(404, "the mirror serves only packages and their files")
        name = form.canonical(name)
        connection.target = f"{registry}:{name}"
        if not self._allows(registry, name):
            raise Refused(403, f"{name} is not among this server's allowed packages")
        index = await self._index(connection, registry, name)
        if not file:
            length = f"Content-Length: {len(index.page)}"
            await connection.begin_answer([f"Content-Type: {form.media_type}", length])
            for offset in range(0, len(index.page), _CHUNK):
                await connection.write(index.page[offset : offset + _CHUNK])
        elif link := index.files.get(file):
            connection.target += f"/{ascii(file)[1:-1][:255]}"
            await _download(connection, self._upstreams[registry], link)
        else:
            raise Refused(404, f"{name} has no such file")

    def _allows(self, registry: Registry, name: str) -> bool:
        patterns, canonical = self._settings.mirror(registry).allow, FORMATS[registry].canonical
        return patterns is None or any(fnmatch.fnmatchcase(name, canonical(p)) for p in patterns)

    async def _index(self, connection: Connection, registry: Registry, name: str) -> Index:
        """Kept for a moment, since the request for one of its files comes next."""
        if (index := self._cache.get((registry, name))) is None:
            async with self._fetching:
                index = await self._fetch(connection, registry, name)
            if _size(index) <= _CACHE_BYTES:
                self._cache[registry, name] = index
        return index

    async def _fetch(self, connection: Connection, registry: Registry, name: str) -> Index:
        form, upstream, page = FORMATS[registry], self._upstreams[registry], bytearray()
        headers = {"Accept": form.accept, "Accept-Encoding": "gzip"}
        async with upstream.get(upstream.base + form.path(name), headers) as response:
            async for chunk in response.aiter_bytes():
                page += chunk
                connection.charge(len(chunk))
                if len(page) > _MAX_PAGE_BYTES:
                    raise Refused(502, f"its page is over {_MAX_PAGE_BYTES >> 20} MB")
        try:
            return await asyncio.to_thread(form.read, name, str(response.url), bytes(page))
        except ValueError:
            raise Refused(502, f"the mirror's page for {name} cannot be read") from None


def _size(index: Index) -> int:
    return len(index.page) + sum(len(a) + len(b) + 200 for a, b in index.files.items()) + 1000


async def _download(connection: Connection, upstream: Upstream, link: str) -> None:
    # Raw, because some servers call a .tar.gz's own compression an encoding.
    async with upstream.get(link, {"Accept-Encoding": "identity"}) as response:
        headers = ["Content-Type: application/octet-stream"]
        if (length := response.headers.get("Content-Length", "")).isdecimal():
            headers.append(f"Content-Length: {length}")
        await connection.begin_answer(headers)
        async for chunk in response.aiter_raw():
            await connection.write(chunk)
