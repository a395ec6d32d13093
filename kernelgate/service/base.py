"""The part of the service that needs no sandbox, and so is the same in a cluster."""

import asyncio
import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from sqlalchemy import Connection

from kernelgate.accounts import abuse
from kernelgate.accounts.access import RateLimiter, StoredAccess
from kernelgate.accounts.allowances import StoredAllowances
from kernelgate.errors import Refusal, Unavailable
from kernelgate.kernels import wire
from kernelgate.kernels.languages import Languages
from kernelgate.runs.script import as_command
from kernelgate.runs.toolchains import Toolchains
from kernelgate.schemas.commands import Invocation
from kernelgate.schemas.executions import CellRequest, ExecuteRequest, Execution, SessionChoice
from kernelgate.schemas.limits import Limits
from kernelgate.schemas.messages import Message
from kernelgate.schemas.sessions import (
    Caller,
    SecretScope,
    Session,
    SessionPage,
    SessionQuery,
)
from kernelgate.schemas.tries import Try, TryRequest
from kernelgate.service import responses, secrets
from kernelgate.service.history import StoredHistory
from kernelgate.service.interface import KernelInfo
from kernelgate.sessions import passed_env
from kernelgate.sessions.admission import Order, check_code_size
from kernelgate.settings import Settings
from kernelgate.store import (
    budgets,
    environments,
    events,
    executions,
    file_groups,
    sessions,
    versions,
)
from kernelgate.store.budgets import BudgetRecord
from kernelgate.store.environments import Variable
from kernelgate.store.records import StoredRecords
from kernelgate.store.sessions import SessionRecord
from kernelgate.store.store import Store


class Shown(NamedTuple):
    record: SessionRecord
    budget: BudgetRecord
    last_seq: int
    busy: bool
    shares_files_with: list[str]
    variables: list[Variable]
    state_version: int


class BaseService(ABC):
    def __init__(
        self,
        settings: Settings,
        store: Store,
        languages: Languages,
        compatible: Callable[[str], bool],
        pace: RateLimiter,
    ) -> None:
        self.access = StoredAccess(store.db, settings, pace)
        self.allowances = StoredAllowances(store.db, settings)
        self.history = StoredHistory(settings, store, languages, compatible)
        self.records = StoredRecords(store.db)
        self.draining = False
        self._settings = settings
        self._store = store
        self._db = store.db
        self._languages = languages
        self._toolchains = Toolchains(languages)

    async def languages(self) -> list[KernelInfo]:
        return await asyncio.to_thread(
            lambda: [*filter(None, map(responses.kernel_info, self._languages))]
        )

    async def script(self, language: str, code: str, args: list[str], limits: Limits) -> Invocation:
        return as_command(self._toolchains.named(language), code, args, limits)

    async def execute(
        self, caller: Caller, request: ExecuteRequest, *, resendable: bool = False
    ) -> Execution:
        order = Order(caller, request, resendable=resendable)
        execution, refusal = await self._screened(order, Message.execute_request(request.code))
        if refusal:
            raise refusal
        return execution

    async def try_code(
        self, caller: Caller, where: SessionChoice, request: TryRequest, *, resendable: bool = False
    ) -> Try:
        self._refuse_if_draining()
        codes = [("candidates", code) for code in request.candidates]
        for field, code in [*codes, ("check", request.check or "")]:
            check_code_size(code, field)
            await abuse.screen(self._db, self._settings.abuse, caller, code)
        options = ExecuteRequest.model_construct(
            **dict(where),
            **request.model_dump(include={"snippet", "timeout_s", "wait_s", "idempotency_key"}),
            code=json.dumps(request.model_dump(include={"candidates", "check", "version", "keep"})),
        )
        order = Order(caller, options, hidden=True, resendable=resendable, is_try=True)
        result, refusal = await self._queue(order, Message.execute_request(""))
        if refusal:
            raise refusal
        assert isinstance(result, Try)
        return result

    async def delivered(self, caller: Caller, execution_id: str) -> None:
        await self._db.read(executions.get, execution_id, caller)
        await self._db.write(executions.mark_delivered, execution_id)

    async def submit(
        self, caller: Caller, session_id: str, request: Message, cell: CellRequest | None = None
    ) -> Execution:
        content, is_cell = request.content, request.type == "execute_request"
        shown = is_cell and not content.get("silent") and content.get("store_history", True)
        code = content.get("code") if is_cell else f"<{request.type[:100]}>"
        if request.channel != "shell" or not isinstance(code, str):
            raise Refusal("only a shell message can be queued, and a cell needs its `code`")
        wire.check_size(request)
        fields = {**dict(cell or {}), "code": code, "session_id": session_id, "wait_s": 0}
        options, runs_code = ExecuteRequest.model_construct(**fields), not request.only_asks
        order = Order(caller, options, hidden=not shown, runs_code=runs_code)
        return (await self._screened(order, request))[0]

    async def session(self, caller: Caller, session_id: str) -> Session:
        shown = await self._db.read(lambda db: _shown(db, sessions.get(db, session_id, caller)))
        return self._view(shown)

    async def secret_values(self, caller: Caller, scope: SecretScope) -> frozenset[str]:
        return await secrets.values(self._store, self._settings, caller, scope)

    async def sessions(self, caller: Caller, query: SessionQuery) -> SessionPage:
        found = await self._db.read(
            lambda db: [_shown(db, s) for s in sessions.page(db, caller, query)]
        )
        page = [self._view(shown) for shown in found[: query.limit]]
        return SessionPage(sessions=page, next=page[-1].id if len(found) > query.limit else None)

    async def _screened(self, order: Order, message: Message) -> tuple[Execution, Refusal | None]:
        self._refuse_if_draining()
        check_code_size(order.request.code)
        await abuse.screen(self._db, self._settings.abuse, order.caller, order.request.code)
        command = order.command
        if env := command.get("env") if command else passed_env.take_from(message):
            sealed = await passed_env.seal(self._store, self._settings, order.caller.key_id, env)
            command = command and command | {"env": sealed.digests}
            order = order._replace(env=sealed, command=command)
        return await self._queue(order, message)

    @abstractmethod
    async def _queue(self, order: Order, message: Message) -> tuple[Execution, Refusal | None]:
        """Also gives the refusal, if the cell was refused at its turn while the caller waited."""

    @abstractmethod
    def _activity(self, shown: Shown) -> responses.Activity: ...

    def _view(self, shown: Shown) -> Session:
        view = responses.session(shown.record, shown.budget, self._activity(shown), shown.last_seq)
        view.shares_files_with, view.state_version = shown.shares_files_with, shown.state_version
        present = {each: each.value for each in shown.variables if each.value is not None}
        view.env = {each.name: value for each, value in present.items() if not each.secret}
        view.secrets = [each.name for each in present if each.secret]
        return view

    def _refuse_if_draining(self) -> None:
        if self.draining:
            raise Unavailable("the server is shutting down")


def _shown(db: Connection, record: SessionRecord) -> Shown:
    busy = executions.first_unfinished(db, record.id) is not None
    budget, last_seq = budgets.get(db, record.budget_id), events.last_seq(db, record.id)
    others = [] if record.end_reason else file_groups.open_members(db, record)
    variables = environments.variables_of(db, record.id) if record.environment else []
    state = record.state_version
    if state > record.version:
        # That is the running cell's, which is no version to a client yet.
        state, _, _ = versions.start_of(db, record.id, state)
    return Shown(record, budget, last_seq, busy, [member.id for member in others], variables, state)
