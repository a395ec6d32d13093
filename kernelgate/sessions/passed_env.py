"""The variables that are passed to one command or one cell, which are often keys.

They are stored only encrypted, so that a replay and a cluster's worker can still pass them. Those
that are named like credentials also join the values that the session redacts.
"""

import json
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import Connection

from kernelgate.errors import Conflict, InvalidField, NotFound
from kernelgate.executions.recipients import CELL_ENV, Recipient
from kernelgate.schemas.commands import Env
from kernelgate.schemas.environment import is_credential
from kernelgate.schemas.messages import Message
from kernelgate.sessions.context import Context
from kernelgate.settings import Settings
from kernelgate.store import environments, executions, file_groups, records
from kernelgate.store.cipher import Cipher
from kernelgate.store.executions import ExecutionRecord
from kernelgate.store.sessions import SessionRecord
from kernelgate.store.store import Store

_LEFT_IN_THE_CLEAR = "plain-env"
"""The kind of the records in which a migration listed the commands of release 4bd0408."""
_ENV = TypeAdapter[dict[str, str]](Env)


class SealedEnv(NamedTuple):
    """The variables of one command or cell, in the forms in which they are stored."""

    token: str
    """All of the variables, encrypted."""
    digests: dict[str, str]
    """A keyed digest for each name, by which a command that is sent again is recognized."""
    credentials: dict[str, str]
    """The values to redact, encrypted, by their ids."""

    def redact_in(self, db: Connection, session: SessionRecord) -> None:
        """Has the session, and those that share its files, redact the credentials."""
        if self.credentials:
            for each in (session, *file_groups.open_members(db, session)):
                environments.add_passed_tokens(db, each.id, self.credentials)


async def seal(store: Store, settings: Settings, key_id: str, env: dict[str, str]) -> SealedEnv:
    cipher = await Cipher.load(store, settings.secrets_keys, create=True)
    sealed = {name: cipher.seal(key_id, value) for name, value in env.items()}
    return SealedEnv(
        cipher.seal(key_id, json.dumps(env)).token,
        {name: each.id for name, each in sealed.items()},
        dict(sealed[name] for name, value in env.items() if is_credential(name, value)),
    )


def take_from(request: Message) -> dict[str, str]:
    """Removes a cell's variables from its request, which a cluster's queue stores."""
    try:
        return _ENV.validate_python(request.metadata.pop(CELL_ENV, {}))
    except ValidationError as error:
        raise InvalidField(CELL_ENV, error.errors()[0]["msg"]) from None


async def give(context: Context, record: ExecutionRecord, recipient: Recipient) -> None:
    """Decrypts the record's variables, and passes them to the code that is about to be sent."""
    if record.env is None:
        return
    text = (await Cipher.load(context.store, context.settings.secrets_keys)).open(record.env)
    if text is None:
        raise Conflict("the key that encrypted its `env` is lost. Put it back in `secrets_keys`")
    recipient.set_env(json.loads(text))


async def seal_older_commands(store: Store, settings: Settings) -> None:
    """Finishes the migration that added `executions.env`, which had no key to encrypt with."""

    def replace(db: Connection, id: str, sealed: SealedEnv | None) -> None:
        if records.pop(db, _LEFT_IN_THE_CLEAR, id) and sealed:
            executions.replace_env(db, id, sealed.digests, sealed.token)

    while listed := await store.db.read(records.page, _LEFT_IN_THE_CLEAR):
        for id in (each.name for each in listed):
            try:
                found = await store.db.read(executions.get, id)
                env = (found.command or {}).get("env")
                sealed = await seal(store, settings, found.key_id, env) if env else None
                await store.db.write(replace, id, sealed)
            except NotFound:
                await store.db.write(replace, id, None)
