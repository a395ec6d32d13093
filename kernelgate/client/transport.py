"""Makes requests to a server, retries those that are safe, and raises its refusals."""

import asyncio
import contextlib
import json
import os
import random
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx2
from pydantic import BaseModel
from websockets.asyncio.client import connect

from kernelgate import errors
from kernelgate.errors import ConfigurationError, KernelgateError, Refusal

M = TypeVar("M", bound=BaseModel)

DEFAULT_URL = "http://127.0.0.1:8888"

_TRANSIENT = (429, 502, 503, 504)
_TIMEOUT = httpx2.Timeout(300, connect=20)
_MAX_EVENT_BYTES = 64 << 20
_REFUSALS = {
    kind.code: kind
    for kind in vars(errors).values()
    if isinstance(kind, type) and issubclass(kind, Refusal)
}


class Unreachable(KernelgateError):
    """No answer came, so the request may or may not have taken effect."""


class Backoff:
    """Spaces out the attempts at one thing, and gives up when they have failed for too long."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._deadline: float | None = None
        self._delay_s = 0.1

    async def wait(self, error: Unreachable | Refusal) -> None:
        """Raises the error if no further attempt should be made."""
        delay_s = self._delay_s * random.uniform(0.5, 1)
        self._delay_s = min(2 * self._delay_s, 3)
        self._deadline = self._deadline or time.monotonic() + self._seconds
        if isinstance(error, Refusal):
            if error.status not in _TRANSIENT:
                raise error
            delay_s = max(delay_s, error.retry_after_s or 0)
        if time.monotonic() + delay_s > self._deadline:
            raise error
        await asyncio.sleep(delay_s)


class Transport:
    """The HTTP connections and websockets to one server, under one key."""

    def __init__(self, url: str | None, key: str | None, retry_s: float) -> None:
        self.url = (url or os.environ.get("KERNELGATE_URL") or DEFAULT_URL).rstrip("/")
        self.retry_s = retry_s
        key = (key or os.environ.get("KERNELGATE_TOKEN") or "").strip()
        parts = urlsplit(self.url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.query:
            raise ConfigurationError(f"the server's URL must be like {DEFAULT_URL}, with no query")
        if not (key and key.isascii() and key.isprintable()):
            raise ConfigurationError("pass a key of printable ASCII, or set KERNELGATE_TOKEN")
        self._headers = {"Authorization": f"Bearer {key}"}
        # A proxy from the environment would take a loopback address for its own.
        self._direct = parts.hostname in ("localhost", "127.0.0.1", "::1")
        self._http = httpx2.AsyncClient(
            base_url=self.url,
            headers=self._headers,
            timeout=_TIMEOUT,
            limits=httpx2.Limits(max_connections=1000),
            trust_env=not self._direct,
        )

    async def close(self) -> None:
        await self._http.aclose()

    async def get(self, model: type[M], path: str, /, **query: Any) -> M:
        """Makes a `GET` request, and parses its reply as `model`."""
        return model.model_validate_json(await self.request("GET", path, query=query))

    async def send(
        self, model: type[M], method: str, path: str, body: dict[str, Any] | None = None
    ) -> M:
        """Makes a request with a JSON body, and parses its reply as `model`."""
        return model.model_validate_json(await self.request(method, path, body=body))

    async def request(
        self,
        method: str,
        path: str,
        *,
        body: dict[str, Any] | None = None,
        query: dict[str, Any] | None = None,
        content: bytes | AsyncIterator[bytes] | None = None,
        repeat: bool = False,
    ) -> bytes:
        """Returns the reply's body. Fields of `body` and `query` that are None are left out.

        Only a `GET`, or a request with `repeat` or an idempotency key, is ever sent twice.
        """
        body, query = _without_none(body), _without_none(query)
        repeatable = repeat or method == "GET" or "idempotency_key" in (body or {})
        headers = {}
        if body is not None:
            content, headers = _encoded(body), {"Content-Type": "application/json"}
        backoff = Backoff(self.retry_s if repeatable else 0)
        while True:
            try:
                with self._as_unreachable():
                    reply = await self._http.request(
                        method, path, params=query, content=content, headers=headers
                    )
                if reply.is_success:
                    return reply.content
                raise refusal(reply.status_code, reply.content, reply.headers.get("Retry-After"))
            except (Unreachable, Refusal) as error:
                await backoff.wait(error)

    @contextlib.asynccontextmanager
    async def download(self, path: str) -> AsyncIterator[AsyncIterator[bytes]]:
        with self._as_unreachable():
            async with self._http.stream("GET", path) as reply:
                if not reply.is_success:
                    raise refusal(reply.status_code, await reply.aread())
                yield reply.aiter_bytes(1 << 20)

    def socket(self, path: str) -> connect:
        return connect(
            self.url.replace("http", "ws", 1) + path,
            additional_headers=self._headers,
            max_size=_MAX_EVENT_BYTES,
            open_timeout=_TIMEOUT.connect,
            close_timeout=1,
            proxy=None if self._direct else True,
        )

    @contextlib.contextmanager
    def _as_unreachable(self) -> Iterator[None]:
        try:
            yield
        except httpx2.RequestError as error:
            raise Unreachable(f"no answer from {self.url}: {error!r}") from error


def refusal(status: int, body: bytes, retry_after: str | None = None) -> Refusal:
    """Returns the exception that the server raised, or a plain `Refusal` for a proxy's page."""
    try:
        details = dict(json.loads(body)["error"])
        code, message = str(details.pop("code")), details.pop("message")
    except (ValueError, TypeError, LookupError):
        code, message, details = "http_error", f"HTTP {status}: {body[:200]!r}", {}
    kind = _REFUSALS.get(code, Refusal)
    # Some kinds compose their message from other arguments, and this one is already composed.
    error = kind.__new__(kind)
    Refusal.__init__(error, message, **details)
    error.code, error.status = code, status
    error.retry_after_s = int(retry_after) if retry_after and retry_after.isdecimal() else None
    return error


def _encoded(body: dict[str, Any]) -> bytes:
    """Returns the body as JSON. Limits and budgets may be any mapping, which `json` refuses."""
    return json.dumps(
        {k: dict(v) if isinstance(v, Mapping) else v for k, v in body.items()}
    ).encode()


def _without_none(fields: dict[str, Any] | None) -> dict[str, Any] | None:
    return fields and {name: value for name, value in fields.items() if value is not None}
