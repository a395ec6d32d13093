"""What a key may use outside this server: the repair loop's model, and the network."""

import asyncio
import time

from sqlalchemy import Connection

from kernelgate.accounts.quotas import policy_of
from kernelgate.errors import ConfigurationError, OverQuota
from kernelgate.sandbox.profile import Profile
from kernelgate.schemas.sessions import Caller
from kernelgate.settings import Settings
from kernelgate.store import allowances, keys
from kernelgate.store.database import Database
from kernelgate.store.usage import DAY_S


class StoredAllowances:
    def __init__(self, db: Database, settings: Settings) -> None:
        self._db = db
        self._settings = settings
        self._reach_by_profile: dict[str, bool] = {}

    async def require_tokens(self, caller: Caller, least: int) -> None:
        await self._db.read(self._available, caller.key_id, least, least)

    async def reserve_tokens(self, caller: Caller, least: int, most: int) -> int:
        def reserve(db: Connection) -> int:
            granted = self._available(db, caller.key_id, least, most)
            allowances.add_tokens(db, caller.key_id, granted)
            return granted

        return await self._db.write(reserve)

    async def settle_tokens(self, caller: Caller, reserved: int, used: int) -> None:
        await self._db.write(allowances.add_tokens, caller.key_id, used - reserved)

    async def reaches_network(self, caller: Caller) -> bool:
        def profiles(db: Connection) -> set[str]:
            # A session keeps the profile that it began under.
            next_one = policy_of(keys.get(db, caller.key_id), self._settings).jail_profile
            names = {next_one, *allowances.open_profiles(db, caller.key_id)}
            return {name or self._settings.jail_profile for name in names}

        names = await self._db.read(profiles)
        for name in names - self._reach_by_profile.keys():
            self._reach_by_profile[name] = await asyncio.to_thread(self._reaches, name)
        return any(self._reach_by_profile[name] for name in names)

    def _available(self, db: Connection, key_id: str, least: int, most: int) -> int:
        cap = policy_of(keys.get(db, key_id), self._settings).daily_model_tokens
        left = most if cap is None else cap - allowances.tokens_today(db, key_id)
        if left < least:
            message = f"too few of the key's {cap} model tokens for today (UTC) are left for a call"
            raise OverQuota(message, "daily_model_tokens", DAY_S - time.time() % DAY_S)
        return min(left, most)

    def _reaches(self, name: str) -> bool:
        try:
            profile = Profile(self._settings, name)
        except ConfigurationError:
            # A cluster's gateway may lack the workers' profiles, and then can promise nothing.
            return True
        return profile.proxied or bool(profile.mirrors)
