"""Lets a key's requests in, at the rate that its policy allows."""

import time
from typing import Protocol

from kernelgate.accounts import quotas
from kernelgate.errors import OverQuota, Unauthorized
from kernelgate.schemas.sessions import Caller
from kernelgate.settings import Settings
from kernelgate.store import keys
from kernelgate.store.database import Database
from kernelgate.store.keys import KeyRecord

TRUST_KEY_S = 0.5
"""How old a server's knowledge of a key may be."""


class RateLimiter(Protocol):
    async def wait_s(self, key_id: str, per_minute: int) -> float:
        """Counts one request and gives 0, or says how long until one is allowed.

        A minute's worth may come at once.
        """


class LocalRateLimiter:
    def __init__(self) -> None:
        self._paid_until: dict[str, float] = {}

    async def wait_s(self, key_id: str, per_minute: int) -> float:
        now = time.monotonic()
        until = max(self._paid_until.get(key_id, now), now) + 60 / per_minute
        if until - now > 60.001:
            return until - now - 60
        self._paid_until[key_id] = until
        return 0


class StoredAccess:
    def __init__(self, db: Database, settings: Settings, pace: RateLimiter) -> None:
        self._db = db
        self._settings = settings
        self._pace = pace
        self._known: dict[str, tuple[KeyRecord, float]] = {}
        self._callers: dict[str, tuple[Caller, float]] = {}

    async def authenticate(self, token: str) -> Caller:
        caller, until = self._callers.get(token, (None, 0))
        if caller is None or time.monotonic() > until:
            self._callers.pop(token, None)
            key_id = await self._db.read(keys.identify, token)
            if key_id is None:
                raise Unauthorized("the key is not valid")
            caller = Caller(key_id=key_id)
            self._callers[token] = caller, time.monotonic() + TRUST_KEY_S
        return caller

    async def is_valid(self, caller: Caller) -> bool:
        return not (await self._db.read(keys.get, caller.key_id)).revoked_at

    async def secret(self, name: str) -> str:
        return await self._db.write(keys.secret, name)

    async def check(self, caller: Caller) -> None:
        quotas.check_key(await self._key(caller))

    async def admit(self, caller: Caller) -> None:
        key = await self._key(caller)
        quotas.check_key(key)
        rate = quotas.policy_of(key, self._settings).requests_per_minute
        if rate and (wait_s := await self._pace.wait_s(key.id, rate)):
            message = f"the key is over its {rate} requests a minute"
            raise OverQuota(message, "requests_per_minute", wait_s)

    async def is_admin(self, caller: Caller) -> bool:
        return (await self._key(caller)).name == keys.ADMIN

    async def _key(self, caller: Caller) -> KeyRecord:
        key, until = self._known.get(caller.key_id, (None, 0))
        if key is None or time.monotonic() > until:
            until = time.monotonic() + TRUST_KEY_S
            key = await self._db.read(keys.get, caller.key_id)
            self._known[key.id] = key, until
        return key
