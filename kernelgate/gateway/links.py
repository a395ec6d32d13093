"""Signed, expiring URLs, with which an artifact can be fetched without a key."""

import hmac
import time
from urllib.parse import urlencode

from pydantic import BaseModel

from kernelgate.errors import Unauthorized
from kernelgate.gateway.signing import Signer
from kernelgate.schemas.executions import Execution
from kernelgate.schemas.sessions import Caller


class Signature(BaseModel):
    owner: str = ""
    expires: int = 0
    signature: str = ""


class Links:
    def __init__(self, secret: str, lifetime_s: float) -> None:
        self._signer = Signer(secret)
        self._lifetime_s = lifetime_s

    def sign(self, execution: Execution, caller: Caller, base_url: str) -> Execution:
        """A copy whose artifacts have absolute, signed URLs."""
        if not execution.artifacts:
            return execution
        # Rounded up, so that asking twice usually gives the same URL.
        step = max(self._lifetime_s // 24, 1)
        expires = int(((time.time() + self._lifetime_s) // step + 1) * step)
        signed = []
        for artifact in execution.artifacts:
            signature = self._signer.signature(artifact.url, f"{caller.key_id}\n{expires}")
            query = urlencode({"owner": caller.key_id, "expires": expires, "signature": signature})
            signed.append(artifact.model_copy(update={"url": f"{base_url}{artifact.url}?{query}"}))
        return execution.model_copy(update={"artifacts": signed})

    def verify(self, path: str, given: Signature) -> Caller:
        expected = self._signer.signature(path, f"{given.owner}\n{given.expires}")
        if not hmac.compare_digest(expected.encode(), given.signature.encode()):
            raise Unauthorized("the link's signature is wrong")
        if time.time() > given.expires:
            raise Unauthorized("the link has expired. Get the execution again for a new one")
        return Caller(key_id=given.owner)
