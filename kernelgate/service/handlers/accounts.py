"""Operations that only check a key's quotas and write to the store."""

import time
from typing import TYPE_CHECKING

from sqlalchemy import Connection

from kernelgate.accounts import quotas
from kernelgate.accounts.budgets import require_open
from kernelgate.errors import InvalidField, OverQuota
from kernelgate.guest import tunnel
from kernelgate.schemas import operations as op
from kernelgate.schemas.sessions import Caller
from kernelgate.service.handlers import Handlers
from kernelgate.store import allowances, audit, documents, keys, sessions
from kernelgate.store.usage import DAY_S

if TYPE_CHECKING:
    from kernelgate.service.base import BaseService

anywhere = Handlers()


@anywhere.of(op.SaveDocument)
async def save_document(service: "BaseService", caller: Caller, save: op.SaveDocument) -> int:
    def replace(db: Connection) -> int:
        sessions.get(db, save.session_id, caller)
        revision = documents.replace(db, save.session_id, save.notebook, save.revision)
        policy = quotas.policy_of(keys.get(db, caller.key_id), service.settings)
        quotas.admit_bytes(db, caller.key_id, policy, 0)
        return revision

    return await service.db.write(replace)


@anywhere.of(op.OpenPort)
async def open_port(service: "BaseService", caller: Caller, opened: op.OpenPort) -> None:
    def record(db: Connection) -> None:
        sessions.get(db, session_id, caller)
        require_open(db, session_id)
        audit.add(db, caller.key_id, "port", "opened", session=session_id, port=port)

    session_id, port = opened.session_id, opened.port
    if port == tunnel.PORT:
        raise InvalidField("port", f"{port} is kept for the sandbox's proxy. Use another")
    await service.db.write(record)


@anywhere.of(op.ReserveTokens)
async def reserve_tokens(service: "BaseService", caller: Caller, wanted: op.ReserveTokens) -> int:
    def reserve(db: Connection) -> int:
        cap = quotas.policy_of(keys.get(db, caller.key_id), service.settings).daily_model_tokens
        granted = wanted.most
        if cap is not None:
            left = cap - allowances.tokens_today(db, caller.key_id)
            if left < wanted.least:
                problem = (
                    f"too few of the key's {cap} model tokens for today (UTC) are left for a call"
                )
                raise OverQuota(problem, "daily_model_tokens", DAY_S - time.time() % DAY_S)
            granted = min(left, granted)
        allowances.add_tokens(db, caller.key_id, granted)
        return granted

    return await service.db.write(reserve)


@anywhere.of(op.SettleTokens)
async def settle_tokens(service: "BaseService", caller: Caller, settled: op.SettleTokens) -> None:
    await service.db.write(allowances.add_tokens, caller.key_id, settled.used - settled.reserved)
