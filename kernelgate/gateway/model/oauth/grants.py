"""Codes and tokens, of which only digests are stored."""

import hashlib
import secrets
import time
from typing import Literal, get_args

from pydantic import BaseModel

from kernelgate.schemas.records import Record
from kernelgate.schemas.sessions import Caller
from kernelgate.service.interface import Service
from kernelgate.settings.model_routes import ModelRouteSettings

Kind = Literal["code", "access", "refresh"]
RECORD_KINDS = tuple(f"oauth-{kind}" for kind in get_args(Kind))

_CODE_S = 300
_REMEMBER_SPENT_S = 86400
_RACE_S = 30
"""A client's parallel calls may each try one refresh token. Later than this, it was stolen."""


class Grant(BaseModel):
    """One consent. Its code and all the tokens that follow from it share the `id`."""

    id: str
    key_id: str
    client_id: str
    scopes: list[str]
    request: str = ""
    """The authorization request that a code answers. A token has none."""


class Grants:
    """Issues, finds, spends and revokes the codes and tokens of grants."""

    def __init__(self, service: Service, settings: ModelRouteSettings) -> None:
        self._records = service.records
        self._access = service.access
        self.lifetimes: dict[Kind, int] = {
            "code": _CODE_S,
            "access": settings.access_token_s,
            "refresh": settings.refresh_token_s,
        }

    async def issue(self, kind: Kind, grant: Grant) -> str:
        # Shaped like a key, so that whatever redacts those redacts these.
        token = f"kg_{secrets.token_urlsafe(32)}"
        await self._put(kind, _digest(token), grant, self.lifetimes[kind])
        return token

    async def find(self, kind: Kind, token: str) -> Grant | None:
        """Returns a token's valid grant, even if it is spent, so that `spend` sees its reuse."""
        record = await self._records.get(f"oauth-{kind}", _digest(token))
        if record is None:
            return None
        grant = Grant.model_validate_json(record.value)
        revoked = await self._records.get("oauth-revoked", grant.id)
        key = Caller(key_id=grant.key_id)
        valid = not (revoked or (await self._access.standing(key)).revoked)
        return grant if valid else None

    async def spend(self, kind: Kind, token: str, grant: Grant) -> bool:
        """Returns True on a token's first use. A second suggests theft, and ends the grant."""
        now, name = time.time(), _digest(token)
        mark = Record(
            kind="oauth-spent",
            name=name,
            value=f"{now} {secrets.token_hex(8)}",
            key_id=grant.key_id,
            expires_at=now + 2 * _REMEMBER_SPENT_S,
        )
        first = await self._records.put(mark, replace=False)
        if first.value == mark.value:
            await self._put(kind, name, grant, min(self.lifetimes[kind], _REMEMBER_SPENT_S))
            return True
        if kind == "code" or now - float(first.value.split()[0]) > _RACE_S:
            await self.revoke(grant)
        return False

    async def revoke(self, grant: Grant) -> None:
        # It outlives every token of the grant, even one that is being issued right now.
        lifetime_s = max(self.lifetimes.values()) + _REMEMBER_SPENT_S
        await self._put("revoked", grant.id, grant, lifetime_s)

    async def _put(self, kind: str, name: str, grant: Grant, lifetime_s: float) -> None:
        record = Record(
            kind=f"oauth-{kind}",
            name=name,
            value=grant.model_dump_json(),
            key_id=grant.key_id,
            expires_at=time.time() + lifetime_s,
        )
        await self._records.put(record)


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
