"""Fetches from the operator's mirror. Its credentials go to its own origin and nowhere else."""

import asyncio
import base64
import contextlib
import importlib
from collections.abc import AsyncIterator, Sequence
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from kernelgate.egress import dialer
from kernelgate.egress.connection import EgressRefused
from kernelgate.settings.access import is_named

if TYPE_CHECKING:
    import httpx2

_REDIRECTS = 5
_CONNECT_S = 15


class MirrorClient:
    """An HTTP client for one mirror, which checks each link and redirect before following it."""

    def __init__(self, url: str, file_hosts: Sequence[str]) -> None:
        parts = urlsplit(url)
        bare = parts._replace(netloc=parts.netloc.rpartition("@")[2])
        self.base = bare.geturl().rstrip("/") + "/"
        self._authorization = _authorization(parts.username or "", parts.password or "")
        self._file_hosts = file_hosts
        self._client: httpx2.AsyncClient | None = None

    @contextlib.asynccontextmanager
    async def get(self, link: str, headers: dict[str, str]) -> AsyncIterator["httpx2.Response"]:
        """Yields a response with status 200 and its body unread. The caller must set a timeout."""
        client = self._client = self._client or await asyncio.to_thread(_new_client)
        import httpx2

        # The errors leave out the library's own message, which may quote a link with credentials.
        try:
            url = httpx2.URL(link)
            for _ in range(_REDIRECTS + 1):
                request = httpx2.Request(
                    "GET",
                    url.copy_with(userinfo=b""),
                    headers={"User-Agent": "kernelgate", **headers, **await self._authorize(url)},
                    extensions={"timeout": {"connect": _CONNECT_S}},
                )
                async with contextlib.aclosing(await client.send(request, stream=True)) as response:
                    if response.next_request is None:
                        _check(response.status_code)
                        yield response
                        return
                    url = response.next_request.url
        except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
            raise EgressRefused(502, f"the mirror failed ({type(error).__name__})") from None
        raise EgressRefused(502, f"the mirror redirects more than {_REDIRECTS} times")

    async def _authorize(self, url: "httpx2.URL") -> dict[str, str]:
        """Returns the authorization headers for this URL, or raises if it may not be fetched.

        A package's publisher may have chosen the URL, so it is not trusted.
        """
        own, host = url.join(self.base), url.raw_host.decode()
        if (url.scheme, url.host, url.port) == (own.scheme, own.host, own.port):
            return self._authorization
        port = url.port or (443 if url.scheme == "https" else 80)
        if is_named(host, port, self._file_hosts):
            return _authorization(*url.userinfo.decode().partition(":")[::2])
        with contextlib.suppress(EgressRefused):
            # The client looks the name up again, but another answer would lack the certificate.
            if url.scheme == "https" and await dialer.resolve(host, ()):
                return {}
        where = f"{host[:255]}:{port}"
        raise EgressRefused(
            403, f"the mirror links to {where}, which is not in packages.file_hosts"
        )


def _new_client() -> "httpx2.AsyncClient":
    """Imports httpx2 and makes a client. Blocks.

    Its pool has no limit, since each key's connections are bounded already.
    """
    library = importlib.import_module("httpx2")
    limits = library.Limits(max_connections=None, max_keepalive_connections=16)
    client: httpx2.AsyncClient = library.AsyncClient(limits=limits)
    return client


def _authorization(user: str, password: str) -> dict[str, str]:
    if user:
        pair = f"{unquote(user)}:{unquote(password)}".encode()
        return {"Authorization": f"Basic {base64.b64encode(pair).decode()}"}
    return {"Authorization": f"Bearer {unquote(password)}"} if password else {}


def _check(status: int) -> None:
    if status in (404, 410):
        raise EgressRefused(404, "the mirror does not have it")
    if status in (401, 403):
        # As 401 it would make pip ask for a password, and as 502 make npm retry for a minute.
        raise EgressRefused(403, f"the mirror refused the server with {status}")
    if status != 200:
        raise EgressRefused(502, f"the mirror answered {status}")
