"""Encrypts sessions' secrets, with keys that the operator configures or one kept as a blob."""

import asyncio
import base64
import hmac
from typing import NamedTuple, Self

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from pydantic import SecretStr
from sqlalchemy import Connection
from xxhash import xxh3_128

from kernelgate.errors import Unavailable
from kernelgate.store import holdings
from kernelgate.store.blobs import matches_name
from kernelgate.store.store import Store

_HOLDER = "secrets-key"


class EncryptedValue(NamedTuple):
    """An encrypted value."""

    id: str
    """A keyed hash of the value and its account, by which equal values are recognised."""
    token: str


class Cipher:
    """Encrypts with the first of its keys, and decrypts with any of them."""

    def __init__(self, keys: list[bytes]) -> None:
        self._keys = keys
        derived = (hmac.digest(key, b"encryption", "sha256") for key in keys)
        self._fernets = [Fernet(base64.urlsafe_b64encode(key)) for key in derived]

    @classmethod
    async def load(cls, store: Store, configured: list[SecretStr], *, create: bool = False) -> Self:
        """Loads the configured and the stored keys. With `create`, it makes one if there is none.

        Two servers may each make a key at the same time, and both keys are kept.
        """
        keys = [key.get_secret_value().encode() for key in configured]
        try:
            for name in sorted(await store.db.read(holdings.held_by, _HOLDER)):
                keys += await asyncio.to_thread(_read_key, store, name)
            if create and not keys:
                keys = [Fernet.generate_key()]
                name = await asyncio.to_thread(store.blobs.put, keys[0])
                await store.db.write(_keep_key, name, len(keys[0]))
        except OSError as error:
            raise Unavailable("the server cannot reach the key of its secrets") from error
        return cls(keys)

    def seal(self, account: str, value: str) -> EncryptedValue:
        name = hmac.digest(self._keys[0], f"name\0{account}\0{value}".encode(), "sha256")
        return EncryptedValue(name.hex()[:32], self._fernets[0].encrypt(value.encode()).decode())

    def open(self, token: str) -> str | None:
        """Returns the decrypted value, or None if its key is lost."""
        try:
            return MultiFernet(self._fernets).decrypt(token).decode() if self._keys else None
        except InvalidToken:
            return None


def _read_key(store: Store, name: str) -> list[bytes]:
    """Returns the key in a list, which is empty if the blob is missing or damaged."""
    try:
        key = store.blobs.get(name)
    except FileNotFoundError:
        return []
    return [key] if matches_name(name, xxh3_128(key)) else []


def _keep_key(db: Connection, name: str, size: int) -> None:
    holdings.register(db, "key", _HOLDER, {name: size})
    holdings.hold(db, _HOLDER, [name])
