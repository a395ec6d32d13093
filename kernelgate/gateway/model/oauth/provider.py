"""Our side of the SDK's authorization server, whose handlers check requests, clients and PKCE."""

import json
import math
import re
import secrets
import time
from dataclasses import dataclass

from mcp.server.auth.handlers.authorize import AuthorizationHandler
from mcp.server.auth.handlers.register import RegistrationHandler
from mcp.server.auth.handlers.revoke import RevocationHandler
from mcp.server.auth.handlers.token import TokenHandler
from mcp.server.auth.middleware.client_auth import ClientAuthenticator
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    AuthorizationParams,
    AuthorizeError,
    OAuthAuthorizationServerProvider,
    RefreshToken,
    RegistrationError,
    TokenError,
)
from mcp.server.auth.settings import ClientRegistrationOptions
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
from pydantic import AnyUrl
from starlette.routing import request_response

from kernelgate.gateway.model import asgi
from kernelgate.gateway.model.oauth.documents import ClientDocument, ClientDocuments
from kernelgate.gateway.model.oauth.grants import Grant, Grants, Kind
from kernelgate.gateway.model.oauth.pending import (
    LOOPBACK,
    PendingAuthorization,
    is_safe_redirect,
    with_query,
)
from kernelgate.gateway.signing import Signer

_CONSENT_S = 900
_CLIENT_ID_CHARS = 2000
_REQUEST_CHARS = 7000
"""The most characters of a signed request. Proxies commonly refuse a longer URL."""


class OAuthClient(OAuthClientInformationFull):
    """A client, with looser checks of its scopes and its loopback redirects than the SDK's."""

    def validate_scope(self, requested_scope: str | None) -> list[str] | None:
        """Accepts any scope, since there is only one level of access."""
        return (requested_scope or "").split()

    def validate_redirect_uri(self, redirect_uri: AnyUrl | None) -> AnyUrl:
        """Accepts any loopback port, since an app takes a free one (RFC 8252, section 7.3)."""
        if redirect_uri and (redirect_uri.host or "").strip("[]") in LOOPBACK:
            known = {_without_port(uri) for uri in self.redirect_uris or ()}
            if _without_port(redirect_uri) in known:
                return redirect_uri
        return super().validate_redirect_uri(redirect_uri)


class GrantedCode(AuthorizationCode):
    """The SDK's authorization code, with its grant."""

    grant: Grant


class GrantedRefreshToken(RefreshToken):
    """The SDK's refresh token, with its grant."""

    grant: Grant


class GrantedAccessToken(AccessToken):
    """The SDK's access token, with its grant."""

    grant: Grant


@dataclass
class OAuthProvider(
    OAuthAuthorizationServerProvider[GrantedCode, GrantedRefreshToken, GrantedAccessToken]
):
    """Supplies the SDK's handlers with clients, codes and tokens, for one request."""

    grants: Grants
    signer: Signer
    base_url: str
    documents: ClientDocuments
    document: ClientDocument | None = None
    """The metadata document of the client that an authorization request names."""

    def application(self, endpoint: str) -> asgi.Application:
        clients = ClientAuthenticator(self)
        handlers = {
            "authorize": AuthorizationHandler(self).handle,
            "register": RegistrationHandler(self, ClientRegistrationOptions(enabled=True)).handle,
            "revoke": RevocationHandler(self, clients).handle,
            "token": TokenHandler(self, clients).handle,
        }
        return request_response(handlers[endpoint])

    async def register_client(self, client_info: OAuthClientInformationFull) -> None:
        """Signs the registration into the client's id, so that anonymous clients store nothing."""
        uris = [*map(str, client_info.redirect_uris or ())]
        if not uris or not all(map(is_safe_redirect, uris)):
            raise RegistrationError(
                "invalid_redirect_uri",
                "each must be https, http on loopback or an app's own scheme, with no fragment",
            )
        name, method = (client_info.client_name or "")[:60], client_info.token_endpoint_auth_method
        fields = json.dumps([secrets.token_hex(6), name, method, *uris], separators=(",", ":"))
        client_info.client_id = self.signer.sign("client", fields)
        if len(client_info.client_id) > _CLIENT_ID_CHARS:
            raise RegistrationError("invalid_redirect_uri", "they are too many or too long")
        client_info.grant_types = ["authorization_code", "refresh_token"]
        if client_info.client_secret:
            client_info.client_secret = self.signer.signature("secret", client_info.client_id)

    async def get_client(self, client_id: str) -> OAuthClient | None:
        if self.documents.accepts(client_id):
            # Only authorization needs the document, since a code is bound to the client and the
            # redirect that were checked then. So tokens outlast an outage of the document's host.
            known = (
                self.document if self.document and self.document.client_id == client_id else None
            )
            return OAuthClient(
                client_id=client_id,
                client_name=known.client_name[:60] if known else None,
                token_endpoint_auth_method="none",
                redirect_uris=known.redirect_uris if known else None,
            )
        if not (fields := self.signer.verify("client", client_id)):
            return None
        _, name, method, *uris = json.loads(fields)
        return OAuthClient(
            client_id=client_id,
            client_name=name,
            client_secret=None if method == "none" else self.signer.signature("secret", client_id),
            token_endpoint_auth_method=method,
            redirect_uris=uris,
        )

    async def authorize(
        self, client: OAuthClientInformationFull, params: AuthorizationParams
    ) -> str:
        ours = (self.base_url.lower(), f"{self.base_url.lower()}/mcp")
        if params.resource and params.resource.lower().partition("?")[0].rstrip("/") not in ours:
            raise AuthorizeError(
                "invalid_target",
                f"this server is {ours[1]}. If that is not its address, set its public_url",
            )
        if not re.fullmatch(r"[\w-]{43}", params.code_challenge, re.ASCII):
            raise AuthorizeError("invalid_request", "code_challenge is not a SHA-256 in base64url")
        pending = PendingAuthorization(
            client_id=client.client_id,
            client_name=client.client_name or "",
            redirect_uri=str(params.redirect_uri),
            redirect_uri_given=params.redirect_uri_provided_explicitly,
            code_challenge=params.code_challenge,
            scopes=params.scopes or [],
            state=params.state,
            expires_at=time.time() + _CONSENT_S,
        )
        if len(signed := pending.signed(self.signer)) > _REQUEST_CHARS:
            raise AuthorizeError("invalid_request", "state and scope are too long")
        return with_query(f"{self.base_url}/oauth/consent", request=signed)

    async def load_authorization_code(
        self, client: OAuthClientInformationFull, authorization_code: str
    ) -> GrantedCode | None:
        if not (grant := await self.grants.find("code", authorization_code)):
            return None
        pending = PendingAuthorization.model_validate_json(grant.request)
        return GrantedCode(
            code=authorization_code,
            grant=grant,
            client_id=grant.client_id,
            scopes=grant.scopes,
            # An expired one is not found.
            expires_at=math.inf,
            code_challenge=pending.code_challenge,
            redirect_uri=AnyUrl(pending.redirect_uri),
            redirect_uri_provided_explicitly=pending.redirect_uri_given,
        )

    async def load_refresh_token(
        self, client: OAuthClientInformationFull, refresh_token: str
    ) -> GrantedRefreshToken | None:
        if not (grant := await self.grants.find("refresh", refresh_token)):
            return None
        return GrantedRefreshToken(
            token=refresh_token, grant=grant, client_id=grant.client_id, scopes=grant.scopes
        )

    async def load_access_token(self, token: str) -> GrantedAccessToken | None:
        if not (grant := await self.grants.find("access", token)):
            return None
        return GrantedAccessToken(
            token=token, grant=grant, client_id=grant.client_id, scopes=grant.scopes
        )

    async def exchange_authorization_code(
        self, client: OAuthClientInformationFull, authorization_code: GrantedCode
    ) -> OAuthToken:
        return await self._exchange("code", authorization_code.code, authorization_code.grant)

    async def exchange_refresh_token(
        self,
        client: OAuthClientInformationFull,
        refresh_token: GrantedRefreshToken,
        scopes: list[str],
    ) -> OAuthToken:
        return await self._exchange("refresh", refresh_token.token, refresh_token.grant)

    async def revoke_token(self, token: GrantedAccessToken | GrantedRefreshToken) -> None:
        await self.grants.revoke(token.grant)

    async def _exchange(self, kind: Kind, token: str, grant: Grant) -> OAuthToken:
        """Spends a code or a refresh token, and returns a new pair of tokens for its grant."""
        if not await self.grants.spend(kind, token, grant):
            raise TokenError("invalid_grant", "it has been used already")
        grant = grant.model_copy(update={"request": ""})
        return OAuthToken(
            access_token=await self.grants.issue("access", grant),
            refresh_token=await self.grants.issue("refresh", grant),
            expires_in=self.grants.lifetimes["access"],
        )


def _without_port(uri: AnyUrl) -> str:
    return re.sub(r"^(http://[^/]*?)(:\d+)?/", r"\1/", str(uri))
