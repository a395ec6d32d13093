"""Tickets: random texts that stand in for an API key until they expire.

A ticket's record holds the key, masked with a pad that only the ticket gives. So the store alone
reveals no key, and a ticket stops working when its key is revoked or replaced.
"""

import hashlib
import secrets
import time
from dataclasses import dataclass

from kernelgate.schemas.records import Record
from kernelgate.service.interface import Service


@dataclass(frozen=True)
class Tickets:
    """Issues, redeems and revokes the tickets of one kind."""

    kind: str
    lifetime_s: int

    async def issue(self, service: Service, key: str) -> str:
        caller, ticket = await service.access.authenticate(key), secrets.token_urlsafe(32)
        record = Record(
            kind=self.kind,
            name=derive("name", ticket),
            value=_masked(ticket, key.encode()).hex(),
            key_id=caller.key_id,
            expires_at=time.time() + self.lifetime_s,
        )
        await service.records.put(record)
        return ticket

    async def key(self, service: Service, ticket: str) -> str | None:
        """Returns the key that the ticket stands for, or None if it is unknown or has expired."""
        record = await service.records.get(self.kind, derive("name", ticket))
        return _masked(ticket, bytes.fromhex(record.value)).decode() if record else None

    async def revoke(self, service: Service, ticket: str) -> None:
        await service.records.pop(self.kind, derive("name", ticket))


COOKIES = Tickets("notebook-cookie", 30 * 86400)
CODES = Tickets("notebook-code", 3600)
"""The tickets in the URL that `serve` prints, when it must not print the key."""


def derive(purpose: str, ticket: str) -> str:
    """Returns a value for that purpose, from which the ticket cannot be found."""
    return hashlib.sha256(f"{purpose}\n{ticket}".encode()).hexdigest()


def _masked(ticket: str, data: bytes) -> bytes:
    """Returns the data XORed with the ticket's pad. Masking it again restores it."""
    pad = hashlib.shake_256(f"pad\n{ticket}".encode()).digest(len(data))
    return bytes(a ^ b for a, b in zip(data, pad, strict=True))
