"""An authorization request on its way to the consent page, and where its answer may go."""

import time
from urllib.parse import urlencode, urlsplit

from pydantic import BaseModel

from kernelgate.gateway.signing import Signer

LOOPBACK = ("localhost", "127.0.0.1", "::1")

_RUN_BY_BROWSERS = ("about", "blob", "data", "file", "ftp", "javascript", "vbscript", "ws", "wss")


class PendingAuthorization(BaseModel):
    """A request that waits for consent. It is signed and travels in the page's URL."""

    client_id: str
    client_name: str
    redirect_uri: str
    redirect_uri_given: bool
    code_challenge: str
    scopes: list[str]
    state: str | None
    expires_at: float

    def signed(self, signer: Signer) -> str:
        return signer.sign("request", self.model_dump_json())

    @classmethod
    def verified(cls, signer: Signer, signed: str) -> "PendingAuthorization | None":
        text = signer.verify("request", signed)
        pending = cls.model_validate_json(text) if text else None
        return pending if pending and time.time() < pending.expires_at else None


def is_safe_redirect(uri: str) -> bool:
    """Returns whether the URI is HTTPS, or leads to an application on the user's own machine."""
    parts = urlsplit(uri)
    if "#" in uri or "@" in parts.netloc or parts.scheme in _RUN_BY_BROWSERS:
        return False
    return parts.scheme != "http" or parts.hostname in LOOPBACK


def with_query(uri: str, **values: str | None) -> str:
    query = urlencode({name: value for name, value in values.items() if value is not None})
    return f"{uri}{'&' if '?' in uri else '?'}{query}"
