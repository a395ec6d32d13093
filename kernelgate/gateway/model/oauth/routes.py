"""Discovery, the SDK's endpoints, and the consent page."""

import secrets
from urllib.parse import urlsplit

from tornado import routing, template, web

from kernelgate import resources
from kernelgate.errors import MethodNotAllowed, TooLarge, Unauthorized
from kernelgate.gateway.model import asgi, origins
from kernelgate.gateway.model.oauth.documents import ClientDocuments, UnusableDocument, is_url
from kernelgate.gateway.model.oauth.grants import Grant, Grants
from kernelgate.gateway.model.oauth.pending import LOOPBACK, PendingAuthorization, with_query
from kernelgate.gateway.public import PublicHandler
from kernelgate.gateway.signing import Signer

_BODY_BYTES = 32 << 10
_CLIENT_METHODS = ["client_secret_post", "client_secret_basic", "none"]
_PAGE_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src 'self'"


class AnyOriginHandler(PublicHandler):
    """A handler that any page may call, since some clients run in a browser."""

    def set_default_headers(self) -> None:
        super().set_default_headers()
        origins.add_cors_headers(self, anyone=True)

    def options(self, **_: str) -> None:
        self.set_status(204)


class ResourceMetadata(AnyOriginHandler):
    """Tells a client which authorization server protects `/mcp` (RFC 9728)."""

    def get(self) -> None:
        self.reply(
            {
                "resource": f"{self.base_url}/mcp",
                "resource_name": "kernelgate",
                "authorization_servers": [self.base_url],
                "bearer_methods_supported": ["header"],
            }
        )


class ServerMetadata(AnyOriginHandler):
    """Tells a client the authorization server's endpoints and features (RFC 8414)."""

    def get(self) -> None:
        self.reply(
            {
                "issuer": self.base_url,
                "authorization_endpoint": f"{self.base_url}/oauth/authorize",
                "token_endpoint": f"{self.base_url}/oauth/token",
                "registration_endpoint": f"{self.base_url}/oauth/register",
                "revocation_endpoint": f"{self.base_url}/oauth/revoke",
                "response_types_supported": ["code"],
                "grant_types_supported": ["authorization_code", "refresh_token"],
                "code_challenge_methods_supported": ["S256"],
                "token_endpoint_auth_methods_supported": _CLIENT_METHODS,
                "revocation_endpoint_auth_methods_supported": _CLIENT_METHODS,
                "authorization_response_iss_parameter_supported": True,
                "client_id_metadata_document_supported": bool(
                    self.gateway.settings.model_routes.client_document_hosts
                ),
            }
        )


class Endpoint(AnyOriginHandler):
    """Passes a request to authorize, register, revoke or get a token to the SDK's handler."""

    async def get(self, name: str) -> None:
        if name != "authorize":
            raise MethodNotAllowed("this route takes POST")
        await self.post(name)

    async def post(self, name: str) -> None:
        if len(self.request.body) > _BODY_BYTES:
            raise TooLarge(f"body: over the limit of {_BODY_BYTES} bytes", field="body")
        await asgi.load("kernelgate.gateway.model.oauth.provider")
        from kernelgate.gateway.model.oauth.provider import OAuthProvider

        part = self.gateway.component
        provider = OAuthProvider(part(Grants), part(Signer), self.base_url, part(ClientDocuments))
        client_id = self.get_argument("client_id", "", strip=False)
        if name == "authorize" and is_url(client_id):
            try:
                provider.document = await provider.documents.get(client_id)
            except UnusableDocument as problem:
                why = f"the client's metadata document cannot be used: {problem}"
                self.reply({"error": "invalid_client", "error_description": why}, 400)
                return
        response = await asgi.call(provider.application(name), self.request)
        location = response.headers.get("location")
        if location and not location.startswith(f"{self.base_url}/oauth/consent?"):
            response.headers["location"] = with_query(location, iss=self.base_url)
        response.set_head_on(self)
        self.finish(response.body or None)


class Consent(PublicHandler):
    """The consent page. It takes no cookie: only a key typed into this form grants anything."""

    def initialize(self, page: template.Template) -> None:
        self._page = page

    def get(self) -> None:
        self._show(self._pending())

    async def post(self) -> None:
        pending = self._pending()
        if pending is None:
            self._show(None)
        elif self.get_body_argument("decision", "") == "deny":
            self._answer(pending, error="access_denied")
        else:
            await self._allow(pending)

    async def _allow(self, pending: PendingAuthorization) -> None:
        try:
            key = await self.gateway.service.access.authenticate(self.get_body_argument("key", ""))
        except Unauthorized:
            self._show(pending, "That key is not valid. Check that you copied all of it.")
            return
        grant = Grant(
            id=secrets.token_hex(16),
            key_id=key.key_id,
            client_id=pending.client_id,
            scopes=pending.scopes,
            request=pending.model_dump_json(),
        )
        self._answer(pending, code=await self.gateway.component(Grants).issue("code", grant))

    def _pending(self) -> PendingAuthorization | None:
        return PendingAuthorization.verified(
            self.gateway.component(Signer), self.get_argument("request", "")
        )

    def _answer(self, pending: PendingAuthorization, **values: str) -> None:
        target = with_query(pending.redirect_uri, **values, state=pending.state, iss=self.base_url)
        self.redirect(target, status=303)

    def _show(self, pending: PendingAuthorization | None, problem: str = "") -> None:
        self.set_status(400 if pending is None else 403 if problem else 200)
        self.set_header("Content-Security-Policy", f"{_PAGE_POLICY}; frame-ancestors 'none'")
        self.set_header("X-Frame-Options", "DENY")
        page = self._page.generate(
            pending=pending,
            signed=self.get_argument("request", ""),
            destination=pending and _destination(pending.redirect_uri),
            publisher=pending and is_url(pending.client_id) and urlsplit(pending.client_id).netloc,
            is_local=pending and _is_local(pending.redirect_uri),
            server=urlsplit(self.base_url).netloc,
            problem=problem,
        )
        self.finish(page)


def rules() -> list[routing.URLSpec]:
    page = template.Template((resources.folder("plugin") / "consent.html").read_text("utf-8"))
    # A client puts the path of the resource or of the issuer after the well-known name.
    return [
        web.url(r"/\.well-known/oauth-protected-resource(?:/.*)?", ResourceMetadata),
        web.url(r"/\.well-known/oauth-authorization-server(?:/.*)?", ServerMetadata),
        web.url(r"/oauth/(?P<name>authorize|register|revoke|token)", Endpoint),
        web.url(r"/oauth/consent", Consent, {"page": page}),
    ]


def _is_local(uri: str) -> bool:
    parts = urlsplit(uri)
    return parts.scheme != "https" or parts.hostname in LOOPBACK


def _destination(uri: str) -> str:
    """Describes who gets the access. Unlike its name, a client cannot make this up."""
    parts = urlsplit(uri)
    if parts.scheme not in ("http", "https"):
        return f"the app on this computer that opens {parts.scheme}: links"
    if parts.hostname in LOOPBACK:
        return f"a program on this computer ({parts.netloc})"
    return parts.netloc
