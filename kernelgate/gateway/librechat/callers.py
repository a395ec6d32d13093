"""Finds who sent a request: the holder of a key, or a user for whom LibreChat has signed a JWT."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

import jwt
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey
from pydantic import ValidationError
from tornado.httputil import HTTPHeaders

from kernelgate.accounts.access import KeyAccess
from kernelgate.errors import NotFound, Unauthorized
from kernelgate.schemas.sessions import Caller
from kernelgate.settings.librechat import TokenIssuer, load_public_key

KEY_HOLDER = "librechat"
"""The user of every request that brings a key, since most of them name no person."""

_CLOCK_SKEW_S = 30


class Authenticator:
    """Turns a key or a JWT into a caller. A JWT acts under its signer's key, as its own user."""

    def __init__(self, access: KeyAccess, signers: Sequence[TokenIssuer]) -> None:
        self._access = access
        self._signers = [(signer, load_public_key(signer.public_key)) for signer in signers]

    async def identify(self, headers: HTTPHeaders) -> Caller:
        scheme, _, token = headers.get("Authorization", "").strip().partition(" ")
        token = (token if scheme.lower() == "bearer" else headers.get("X-API-Key", "")).strip()
        if not token:
            raise Unauthorized(
                "send a key or a JWT, as `Authorization: Bearer TOKEN`. "
                "LibreChat sends its JWTs once CODEAPI_JWT_ENABLED is true"
            )
        if not (token.startswith("eyJ") and token.count(".") == 2):
            key = await self._access.authenticate(token)
            return Caller(key_id=key.key_id, is_model=True, user=KEY_HOLDER)
        signer, claims = self._verify(token)
        try:
            key = await self._access.named(signer.key)
        except NotFound as error:
            raise Unauthorized("librechat.signers maps the JWT to no key that exists") from error
        names = (quote(str(claims.get(name, "")), safe="") for name in ("tenant_id", "sub"))
        try:
            return Caller(key_id=key.key_id, is_model=True, user=":".join([KEY_HOLDER, *names]))
        except ValidationError:
            raise Unauthorized("the JWT's tenant_id and sub are too long") from None

    def _verify(self, token: str) -> tuple[TokenIssuer, dict[str, Any]]:
        """Returns the configured signer that signed the JWT, and its claims."""
        problem, general = "", "no public key in librechat.signers has signed it"
        for signer, key in self._signers:
            try:
                claims = jwt.decode(
                    token,
                    key,
                    algorithms=["RS256" if isinstance(key, RSAPublicKey) else "EdDSA"],
                    issuer=signer.issuer,
                    audience=signer.audience,
                    leeway=_CLOCK_SKEW_S,
                    options={"require": ["exp", "sub"]},
                )
            except (jwt.InvalidSignatureError, jwt.InvalidAlgorithmError):
                continue
            except jwt.InvalidIssuerError:
                # The same public key may be listed again with the token's issuer.
                general = "librechat.signers does not list its issuer"
            except jwt.InvalidTokenError as error:
                problem = str(error)[:200]
            else:
                if claims["sub"]:
                    return signer, claims
                problem = "its sub is empty"
        raise Unauthorized(f"the JWT is not valid: {problem or general}")
