"""The secrets that must not reach a model from some sessions' output, code and files."""

import contextlib

from sqlalchemy import Connection

from kernelgate.errors import NotFound
from kernelgate.schemas.sessions import Caller, SecretScope
from kernelgate.sessions.environment import key_is_lost, open_all
from kernelgate.settings import Settings
from kernelgate.store import budgets, environments, executions, sessions
from kernelgate.store.store import Store


async def values(
    store: Store, settings: Settings, caller: Caller, scope: SecretScope
) -> frozenset[str]:
    """Returns the decrypted secrets in scope. A session that the caller cannot see adds none."""
    tokens = await store.db.read(_tokens, caller, scope)
    everything = {id: token for own in tokens.values() for id, token in own.items()}
    opened = await open_all(store, settings, everything)
    for session_id, own in tokens.items():
        if own.keys() - opened.keys():
            raise key_is_lost(session_id)
    return frozenset(opened.values())


def _tokens(db: Connection, caller: Caller, scope: SecretScope) -> dict[str, dict[str, str]]:
    """Returns the encrypted secrets of each session in scope, by their ids."""
    found = []
    with contextlib.suppress(NotFound):
        if scope.session_id:
            found.append(sessions.get(db, scope.session_id, caller))
        if scope.execution_id:
            session_id = executions.get(db, scope.execution_id, caller).session_id
            found.append(sessions.get(db, session_id))
    if not found and scope.conversation_id:
        budget = budgets.of_conversation(db, caller, scope.conversation_id)
        talking = sessions.in_conversation(db, budget.id) if budget else []
        found += {session.language: session for session in talking}.values()
    return {s.id: environments.tokens_of(db, [s.id]) for s in found if s.environment}
