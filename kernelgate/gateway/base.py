"""What every handler shares: the Host check, authentication, and errors as JSON."""

import asyncio
import codecs
import contextlib
import http
import ipaddress
import json
import logging
import re
import uuid
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from types import TracebackType
from typing import Any, TypeVar
from urllib.parse import urlsplit

from pydantic import BaseModel, ValidationError
from tornado import web
from tornado.httputil import HTTPServerRequest

from kernelgate import errors, logs
from kernelgate.errors import Forbidden, InvalidField, Refusal, Unauthorized
from kernelgate.fairness import current_key
from kernelgate.gateway.large_bodies import LargeBodies
from kernelgate.gateway.links import Links
from kernelgate.schemas.sessions import Caller
from kernelgate.service.interface import Service
from kernelgate.settings import Settings
from kernelgate.settings.access import is_loopback

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "[::1]")

log = logging.getLogger(__name__)


@dataclass
class Gateway:
    """The state that all handlers of one server share."""

    service: Service
    settings: Settings
    links: Links
    sockets: set[Any] = field(default_factory=set)
    """The open websockets and connections to ports, which end when their key or the server does."""
    requests: set[asyncio.Task[Any]] = field(default_factory=set)
    """The tasks that a stopping server waits for."""
    large_bodies: LargeBodies = field(default_factory=LargeBodies)
    components: dict[type, Any] = field(default_factory=dict)
    """The objects that a group of routes shares, by their class."""
    signed_in: Callable[["Handler"], Awaitable[Caller | None]] | None = None
    """Finds the caller from a browser's cookie, for a request that brings no key."""

    def component(self, kind: type[T]) -> T:
        found: T = self.components[kind]
        return found

    def track(self, task: asyncio.Task[T]) -> asyncio.Task[T]:
        """Keeps the task alive, and has a stopping server wait a moment for it."""
        self.requests.add(task)
        task.add_done_callback(self.requests.discard)
        return task

    def track_current_task(self) -> None:
        task = asyncio.current_task()
        assert task
        self.track(task)


class Handler(web.RequestHandler):
    """The base of all handlers. It gives each request an id, and reports errors as JSON."""

    key_id: str | None = None
    route_label: str | None = None
    """The route's name in metrics. By default it is the name of the class."""
    body_unread = False
    """This is true in a handler that streams its request's body, until all of it has arrived."""

    def __init__(
        self, application: web.Application, request: HTTPServerRequest, **options: Any
    ) -> None:
        given = request.headers.get("X-Request-Id", "")
        self.request_id = given if re.fullmatch(r"[\w-]{8,64}", given, re.A) else uuid.uuid4().hex
        logs.request_id.set(self.request_id)
        super().__init__(application, request, **options)

    @property
    def gateway(self) -> Gateway:
        gateway: Gateway = self.settings["gateway"]
        return gateway

    @property
    def base_url(self) -> str:
        public = self.gateway.settings.public_url
        return public.rstrip("/") if public else f"{self.request.protocol}://{self.request.host}"

    def set_default_headers(self) -> None:
        self.clear_header("Server")
        self.set_header("X-Request-Id", self.request_id)
        self.set_header("X-Content-Type-Options", "nosniff")
        self.set_header("Referrer-Policy", "no-referrer")
        self.set_header("Cache-Control", "no-store")

    def decode_argument(self, value: bytes, name: str | None = None) -> str:
        """Decodes a path or query argument. Tornado's own error would name no field."""
        try:
            return value.decode()
        except UnicodeDecodeError:
            raise Refusal(f"{name or 'the path'}: is not UTF-8", field=name or "path") from None

    def compute_etag(self) -> None:
        return None

    def finish(self, chunk: str | bytes | dict[str, Any] | None = None) -> asyncio.Future[None]:
        if self.body_unread:
            # Tornado closes the connection without saying so, and a client would use it again.
            self.set_header("Connection", "close")
        return super().finish(chunk)

    def check_host(self) -> None:
        """Keeps a web page from reaching the server through a name that the page controls."""
        settings, name = self.gateway.settings, self.request.host_name
        public = urlsplit(settings.public_url or "").hostname
        allowed = [each.lower() for each in settings.allowed_hosts]
        if not (allowed or is_loopback(settings.host)) and (public is None or _is_address(name)):
            # It may be reached at any of the machine's addresses, and perhaps by no known name.
            return
        if name not in (*allowed, *_LOOPBACK_NAMES, settings.host, public):
            raise Forbidden("this Host is not served. The operator can add it to allowed_hosts")

    def allows_origin(self, origin: str) -> bool:
        """Returns whether the origin is this server's own, or one that the operator allows."""
        own = "/".join(self.base_url.split("/")[:3])
        return origin == own or origin in self.gateway.settings.allowed_origins

    async def authenticate(self, *, in_query: bool = False) -> Caller:
        """Returns the admitted caller of the request's key or cookie.

        With `in_query`, the key may also come as `?token=`, as a browser's websocket needs.
        """
        scheme, _, token = self.request.headers.get("Authorization", "").strip().partition(" ")
        if scheme.lower() not in ("bearer", "token"):
            token = self.get_query_argument("token", "") if in_query else ""
        if not token.strip():
            if self.gateway.signed_in and (caller := await self.gateway.signed_in(self)):
                return await self.admit(caller)
            raise Unauthorized("send a key, as `Authorization: Bearer KEY`")
        return await self.admit(await self.gateway.service.access.authenticate(token.strip()))

    async def admit(self, caller: Caller) -> Caller:
        """Applies the API key's suspension and rate limit. Every way to authenticate ends here."""
        self.key_id = caller.key_id
        current_key.set(caller.key_id)
        await self.gateway.service.access.admit(caller)
        return caller

    def query(self, model: type[M]) -> M:
        """Parses the query string. A parameter with an empty value counts as absent."""
        with refusing_invalid():
            given = {
                name: self.get_query_argument(name, strip=False)
                for name in self.request.query_arguments
            }
            return model.model_validate({name: value for name, value in given.items() if value})

    def reply(self, body: object, status: int = 200, reason: str | None = None) -> None:
        """Finishes the reply with a pydantic model or a JSON value."""
        self.set_status(status, reason)
        self.set_header("Content-Type", "application/json")
        if isinstance(body, BaseModel):
            self.finish(body.model_dump_json(by_alias=True))
        else:
            self.finish(json.dumps(body))

    def write_error(self, status_code: int, **details: Any) -> None:
        refusal = as_refusal(details.get("exc_info", (None, None))[1], status_code)
        if refusal.retry_after_s:
            self.set_header("Retry-After", refusal.retry_after_s)
        self.reply_refusal(refusal)

    def reply_refusal(self, refusal: Refusal) -> None:
        if isinstance(refusal, Unauthorized):
            self.set_header("WWW-Authenticate", "Bearer")
        self.reply(self.refusal_body(refusal), refusal.status)

    def refusal_body(self, refusal: Refusal) -> dict[str, Any]:
        """Returns the JSON of a refusal. An API with another form of error overrides this."""
        return refusal.body()

    def log_exception(
        self,
        typ: type[BaseException] | None,
        value: BaseException | None,
        tb: TracebackType | None,
    ) -> None:
        """Logs a failure. Tornado's own method would log the query, which may hold a key."""
        if value and not isinstance(value, web.HTTPError):
            report(value, f"{self.request.method} {self.request.path!r}")


class NoSuchRoute(Handler):
    """Answers every request that matches no route."""

    def prepare(self) -> None:
        raise errors.NotFound("there is no such route. /openapi.json lists them")


def as_refusal(error: BaseException | None, status: int = 500) -> Refusal:
    """Returns what a client is told of an error. Only a refusal's own message is shown."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, errors.StorageError):
        return error.refusal()
    if status >= 500:
        return errors.InternalError("the server failed; its log has the cause")
    kind = errors.MethodNotAllowed if status == 405 else Refusal
    refusal = kind(http.HTTPStatus(status).phrase.lower())
    refusal.status = status
    return refusal


def report(error: BaseException, what: str) -> Refusal:
    """Logs that `what` failed, unless the error is a refusal. Returns what the client is told."""
    if isinstance(error, errors.StorageError):
        log.error("%s failed: %s", what, error)
    elif not isinstance(error, Refusal):
        log.error("%s failed", what, exc_info=error)
    return as_refusal(error)


def parse_json(model: type[M], body: bytes) -> M:
    """Parses a request's body. An empty one counts as `{}`."""
    with refusing_invalid():
        return model.model_validate_json(body.removeprefix(codecs.BOM_UTF8).strip() or b"{}")


@contextlib.contextmanager
def refusing_invalid() -> Iterator[None]:
    """Turns pydantic's validation errors into a refusal that names the first bad field."""
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        if first["type"] == "json_invalid":
            raise Refusal(f"body: {first['msg']}", field="body") from None
        unknown = first["type"] == "extra_forbidden"
        name = ".".join(map(str, first["loc"]))[:200] or "body"
        raise InvalidField(name, "there is no such field" if unknown else first["msg"]) from None


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return False
    return True
