"""Finds out whether an API key's code can reach anything outside its sandbox."""

import asyncio

from sqlalchemy import Connection

from kernelgate.accounts.quotas import policy_of
from kernelgate.errors import ConfigurationError
from kernelgate.sandbox.profile import Profile
from kernelgate.settings import Settings
from kernelgate.store import allowances, keys
from kernelgate.store.database import Database


class NetworkReach:
    """Looks at the jail profiles that a key uses, and remembers what each of them allows."""

    def __init__(self, db: Database, settings: Settings) -> None:
        self._db = db
        self._settings = settings
        self._reach_by_profile: dict[str, bool] = {}

    async def of_key(self, key_id: str) -> bool:
        """Returns whether an open or a new session of the key can reach a host or a mirror."""

        def profiles(db: Connection) -> set[str]:
            # A session keeps the profile that it began under.
            next_one = policy_of(keys.get(db, key_id), self._settings).jail_profile
            names = {next_one, *allowances.open_profiles(db, key_id)}
            return {name or self._settings.jail_profile for name in names}

        names = await self._db.read(profiles)
        for name in names - self._reach_by_profile.keys():
            self._reach_by_profile[name] = await asyncio.to_thread(self._reaches, name)
        return any(self._reach_by_profile[name] for name in names)

    def _reaches(self, name: str) -> bool:
        try:
            profile = Profile(self._settings, name)
        except ConfigurationError:
            # A cluster's gateway may lack the workers' profiles, and then can promise nothing.
            return True
        return profile.proxied or bool(profile.mirrors)
