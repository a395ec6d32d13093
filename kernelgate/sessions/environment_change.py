"""A request's `env` and `secrets`: checked and encrypted first, and then stored."""

from dataclasses import dataclass
from typing import Self

from sqlalchemy import Connection

from kernelgate.accounts import quotas
from kernelgate.errors import Conflict, InvalidField, NeedsRestart
from kernelgate.kernels.kernel import Kernel
from kernelgate.kernels.languages import Language
from kernelgate.schemas import environment as bounds
from kernelgate.schemas.environment import Variables
from kernelgate.schemas.sessions import SessionChange
from kernelgate.sessions.context import Context
from kernelgate.sessions.environment import TOO_OLD, key_is_lost
from kernelgate.settings import Settings
from kernelgate.store import audit, checkpoints, environments, file_groups, keys, sessions
from kernelgate.store.cipher import Cipher, EncryptedValue
from kernelgate.store.environments import VariableRecord
from kernelgate.store.sessions import SessionRecord


@dataclass(frozen=True)
class EnvironmentChange:
    """The variables and secrets that one request sets or removes."""

    env: dict[str, str]
    secrets: dict[str, EncryptedValue]
    removed: frozenset[str]
    cipher: Cipher | None
    """The cipher, if the request has `secrets`."""

    @classmethod
    async def of(
        cls, context: Context, key_id: str, language: Language, request: SessionChange
    ) -> Self | None:
        """Checks and encrypts the request's changes. Returns None if it has none."""
        if not request.env and request.secrets is None:
            return None
        env, secrets = request.env or {}, request.secrets or {}
        bounds.check(env, secrets)
        plain, hidden = _without_removed(env), _without_removed(secrets)
        if (plain or hidden) and not language.traits.kernel.environment:
            problem = f"this server's {language.name} kernel takes no environment variables"
            raise InvalidField("env" if plain else "secrets", problem)
        cipher, sealed = None, {}
        if request.secrets is not None:
            configured = context.settings.secrets_keys
            cipher = await Cipher.load(context.store, configured, create=bool(hidden))
            sealed = {name: cipher.seal(key_id, value) for name, value in hidden.items()}
        return cls(plain, sealed, frozenset({*env, *secrets} - {*plain, *hidden}), cipher)

    @property
    def sets_any(self) -> bool:
        return bool(self.env or self.secrets)

    def check_kernel(self, db: Connection, session: SessionRecord, awake: Kernel | None) -> None:
        """Refuses if the session's kernel, awake or saved, is too old to take variables."""
        kernel = awake or checkpoints.get(db, session.checkpoint_id)
        if self.sets_any and kernel and kernel.environment is None:
            raise NeedsRestart(f"{TOO_OLD}. Restart the session first. Its files will stay")

    def store(self, db: Connection, settings: Settings, session_id: str) -> None:
        """Stores the change as a new revision. Sessions that share files redact its secrets."""
        session = sessions.get(db, session_id)
        revision = environments.next_revision(db, session_id)
        had = {each.name: each for each in environments.variables_of(db, session_id)}
        changed = [VariableRecord(name, revision, False, value) for name, value in self.env.items()]
        changed += (VariableRecord(name, revision, True, s.id) for name, s in self.secrets.items())
        changed += (
            VariableRecord(name, revision, False, None) for name in self.removed & had.keys()
        )
        variables = [*(had | {each.name: each for each in changed}).values()]
        _check_room_for_variables(variables)
        environments.put_variables(db, session_id, changed)
        if self.cipher:
            _forget_unreadable(db, self.cipher, session_id, variables)
        if self.secrets:
            tokens = dict(self.secrets.values())
            for each in (session, *file_groups.open_members(db, session)):
                environments.add_tokens(db, each.id, tokens)
            environments.check_room(db, session_id)
        if self.sets_any:
            policy = quotas.policy_of(keys.get(db, session.key_id), settings)
            quotas.admit_bytes(db, session.key_id, policy, 0)
        names = {"env": [*self.env], "secrets": [*self.secrets], "removed": sorted(self.removed)}
        audit.add(db, session.key_id, "session", "environment", session=session_id, **names)


def _without_removed(variables: Variables) -> dict[str, str]:
    return {name: value for name, value in variables.items() if value is not None}


def _check_room_for_variables(variables: list[VariableRecord]) -> None:
    present = [each for each in variables if each.value is not None]
    if len(present) > bounds.MAX_VARIABLES:
        problem = f"a session has at most {bounds.MAX_VARIABLES} variables, with its secrets"
        raise InvalidField("env", problem)
    if sum(len((v.value or "").encode()) for v in present if not v.secret) > bounds.MAX_ENV_BYTES:
        raise InvalidField("env", f"its values may have {bounds.MAX_ENV_BYTES:,} bytes in all")
    if len(variables) > bounds.MAX_NAMES_EVER:
        raise Conflict(f"a session can use {bounds.MAX_NAMES_EVER:,} names in its life")


def _forget_unreadable(
    db: Connection, cipher: Cipher, session_id: str, variables: list[VariableRecord]
) -> None:
    """Drops the secrets whose key is lost, or refuses while a variable still has one."""
    tokens = environments.tokens_of(db, [session_id])
    lost = {id for id, token in tokens.items() if cipher.open(token) is None}
    if any(each.secret and each.value in lost for each in variables):
        raise key_is_lost(session_id)
    environments.drop_tokens(db, session_id, lost)
