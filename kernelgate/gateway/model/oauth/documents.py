"""Client ID metadata documents: a client's id is the URL of the JSON that describes it.

Anyone can make the server fetch one, so the egress proxy's address rules apply, with tight bounds.
"""

import asyncio
import contextlib
import importlib
import re
import ssl
from collections.abc import Sequence
from typing import NamedTuple, Self

from cachetools import TLRUCache, TTLCache
from pydantic import AnyUrl, BaseModel, Field, ValidationError, model_validator

from kernelgate.egress import dialer
from kernelgate.egress.addresses import Address
from kernelgate.egress.connection import EgressRefused
from kernelgate.errors import TooManyRequests
from kernelgate.gateway.model.oauth.pending import is_safe_redirect
from kernelgate.settings import describe
from kernelgate.settings.access import is_named, split_authority
from kernelgate.settings.model_routes import ModelRouteSettings

_URL_CHARS = 500
_DOCUMENT_BYTES = 16 << 10
_FETCH_S = 10
_CONNECT_S = 3
_AT_ONCE = 8
_PER_HOST_AND_MINUTE = 60
_CACHED = 256
_USUAL_CACHE_S = 300
_LONGEST_CACHE_S = 3600
_URL = re.compile(
    r"https://([^/?#@]+)(/[\w.~%!$&'()*+,;=:@/-]+)(\?[\w.~%!$&'()*+,;=:@/?-]*)?", re.A
)


class UnusableDocument(Exception):
    """A document cannot be used. Anyone sees the message, so it quotes nothing that was fetched."""


class DocumentLocation(NamedTuple):
    """The parts of a document's URL."""

    authority: str
    host: str
    port: int
    target: str


class ClientDocument(BaseModel):
    """A client's description of itself."""

    client_id: str
    client_name: str
    redirect_uris: list[AnyUrl] = Field(min_length=1)
    token_endpoint_auth_method: str = "none"
    token_endpoint_auth_methods_supported: list[str] = Field(default_factory=list)

    @model_validator(mode="after")
    def _is_a_public_client(self) -> Self:
        # ChatGPT prefers `private_key_jwt`, and lists `none` for servers that do not offer that.
        methods = self.token_endpoint_auth_method, *self.token_endpoint_auth_methods_supported
        if "none" not in methods:
            raise ValueError("the client must be able to use the token_endpoint_auth_method `none`")
        self.redirect_uris = [uri for uri in self.redirect_uris if is_safe_redirect(str(uri))]
        if not self.redirect_uris:
            raise ValueError("redirect_uris must be https, http on loopback or an app's own scheme")
        return self


def is_url(client_id: str) -> bool:
    """Returns whether the id is a document's URL, which that of a registered client never is."""
    return "://" in client_id


def locate(url: str, hosts: Sequence[str]) -> DocumentLocation:
    """Parses a document's URL, and raises if it may not be fetched. It does no I/O."""
    found = _URL.fullmatch(url) if len(url) <= _URL_CHARS else None
    if not found or {".", ".."} & {*found[2].lower().replace("%2e", ".").split("/")}:
        raise UnusableDocument(
            f"client_id must be an https URL of at most {_URL_CHARS} characters, "
            "with a path, and with no user, fragment or dot segment"
        )
    try:
        host, port = split_authority(found[1])
    except ValueError:
        raise UnusableDocument("client_id has no valid host") from None
    if not is_named(host, port or 443, hosts):
        raise UnusableDocument(f"{found[1]} is not in model_routes.client_document_hosts")
    return DocumentLocation(found[1], host, port or 443, found[2] + (found[3] or ""))


def cache_s(cache_control: str) -> int:
    """Returns how long a document with that Cache-Control header is cached."""
    if re.search(r"\bno-(store|cache)\b", cache_control, re.I):
        return 0
    found = re.search(r"\bmax-age=([0-9]{1,12})", cache_control, re.I)
    return min(int(found[1]), _LONGEST_CACHE_S) if found else _USUAL_CACHE_S


class ClientDocuments:
    """Fetches and caches documents, and limits how often anyone can cause a fetch."""

    def __init__(self, settings: ModelRouteSettings) -> None:
        self._hosts = settings.client_document_hosts
        self._ranges = settings.client_document_ranges
        self._cache = TLRUCache[str, tuple[ClientDocument, int]](
            _CACHED, ttu=lambda _, entry, now: now + entry[1]
        )
        self._fetches_by_host = TTLCache[str, list[str]](4096, ttl=60)
        self._fetching = asyncio.Semaphore(_AT_ONCE)
        self._tls: ssl.SSLContext | None = None

    def accepts(self, client_id: str) -> bool:
        with contextlib.suppress(UnusableDocument):
            return bool(locate(client_id, self._hosts))
        return False

    async def get(self, url: str) -> ClientDocument:
        location = locate(url, self._hosts)
        if cached := self._cache.get(url):
            return cached[0]
        recent = self._fetches_by_host.setdefault(location.host, [])
        if self._fetching.locked() or len(recent) >= _PER_HOST_AND_MINUTE:
            raise TooManyRequests("too many metadata documents are being fetched. Try again soon")
        recent.append(url)
        async with self._fetching:
            raw, cache_control = await self._fetch(location)
        try:
            document = ClientDocument.model_validate_json(raw)
        except ValidationError as error:
            raise UnusableDocument(describe(error)[:300]) from None
        if document.client_id != url:
            raise UnusableDocument("its client_id is not its own URL")
        self._cache[url] = document, cache_s(cache_control)
        return document

    async def _fetch(self, location: DocumentLocation) -> tuple[bytes, str]:
        await asyncio.to_thread(importlib.import_module, "httpx2")
        import httpx2

        self._tls = self._tls or await asyncio.to_thread(ssl.create_default_context)
        try:
            async with asyncio.timeout(_FETCH_S):
                *others, last = await dialer.resolve(location.host, self._ranges)
                for address in others:
                    with contextlib.suppress(httpx2.ConnectError, httpx2.ConnectTimeout):
                        return await _download(location, address, self._tls)
                return await _download(location, last, self._tls)
        except EgressRefused:
            # One answer for both cases, so that it does not tell which private names exist.
            raise UnusableDocument(
                f"{location.host} has no address that is public "
                "or in model_routes.client_document_ranges"
            ) from None
        except TimeoutError:
            raise UnusableDocument(f"it did not arrive within {_FETCH_S} s") from None
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError) as error:
            raise UnusableDocument(f"the download failed ({type(error).__name__})") from None


async def _download(
    location: DocumentLocation, address: Address, tls: ssl.SSLContext
) -> tuple[bytes, str]:
    """Connects to the very address that was checked, which must have the host's certificate."""
    import httpx2

    url = httpx2.URL(
        scheme="https", host=str(address), port=location.port, raw_path=location.target.encode()
    )
    headers = {
        "Host": location.authority,
        "Accept": "application/json",
        "Accept-Encoding": "identity",
        "User-Agent": "kernelgate",
    }
    timeout = httpx2.Timeout(None, connect=_CONNECT_S)
    async with (
        httpx2.AsyncClient(verify=tls, trust_env=False, timeout=timeout) as client,
        client.stream(
            "GET", url, headers=headers, extensions={"sni_hostname": location.host}
        ) as response,
    ):
        if response.status_code != 200:
            hint = ", and redirects are not followed" if response.is_redirect else ""
            raise UnusableDocument(f"its host answered {response.status_code}{hint}")
        raw = b""
        async for chunk in response.aiter_raw():
            raw += chunk
            if len(raw) > _DOCUMENT_BYTES:
                raise UnusableDocument(f"it is over the limit of {_DOCUMENT_BYTES} bytes")
        return raw, response.headers.get("Cache-Control", "")
