"""Settings for LibreChat's code API."""

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from pydantic import Field, field_validator

from kernelgate.schemas.executions import Name
from kernelgate.schemas.limits import Amount, Strict

_LEAST_RSA_BITS = 2048


class TokenIssuer(Strict):
    """An installation of LibreChat, whose users' tokens act as one key."""

    public_key: str
    key: Name
    """The name of a kernelgate key."""
    issuer: Name = "librechat"
    audience: Name = "codeapi"

    @field_validator("public_key")
    @classmethod
    def _is_usable(cls, pem: str) -> str:
        load_public_key(pem)
        return pem


class LibreChatSettings(Strict):
    """The `[librechat]` table."""

    signers: list[TokenIssuer] = Field(default_factory=list, max_length=32)
    retention_s: Amount = 86400
    """How long files are kept. LibreChat relies on a file for 23 hours, then uploads it again."""


def load_public_key(pem: str) -> Ed25519PublicKey | RSAPublicKey:
    try:
        key = load_pem_public_key(pem.encode())
    except (ValueError, UnsupportedAlgorithm):
        raise ValueError("must be the text of a public key in PEM") from None
    if isinstance(key, Ed25519PublicKey) or (
        isinstance(key, RSAPublicKey) and key.key_size >= _LEAST_RSA_BITS
    ):
        return key
    raise ValueError(f"must be Ed25519, or RSA of at least {_LEAST_RSA_BITS} bits")
