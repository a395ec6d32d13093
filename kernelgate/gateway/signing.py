"""Signs texts that a client carries for us, and can read but not change.

The format is fixed: an OAuth client's id and secret are made with it, and never expire.
"""

import base64
import hmac


class Signer:
    """Signs with one secret. A signature is valid only for the purpose that it was made for."""

    def __init__(self, secret: str) -> None:
        self._secret = secret.encode()

    def sign(self, purpose: str, text: str) -> str:
        """Returns the text and its signature as one URL-safe string."""
        body = base64.urlsafe_b64encode(text.encode()).decode().rstrip("=")
        return f"{body}.{self.signature(purpose, body)}"

    def verify(self, purpose: str, signed: str) -> str | None:
        """Returns the text of a result of `sign`, or None if its signature is wrong."""
        body, _, signature = signed.partition(".")
        if signed.isascii() and hmac.compare_digest(signature, self.signature(purpose, body)):
            return base64.urlsafe_b64decode(body + "==").decode()
        return None

    def signature(self, purpose: str, text: str) -> str:
        return hmac.digest(self._secret, f"{purpose}\n{text}".encode(), "sha256")[:20].hex()
