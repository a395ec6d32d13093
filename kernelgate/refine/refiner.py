"""Starts, stores, shows and cancels refinements, which are passes through the repair loop."""

import asyncio
import contextlib
import time
import uuid
from collections.abc import AsyncGenerator
from datetime import UTC, datetime
from typing import TypeVar
from weakref import WeakValueDictionary

from kernelgate.errors import (
    Conflict,
    InvalidField,
    NotFound,
    SessionEnded,
    TooLarge,
    TooManyRequests,
    Unavailable,
)
from kernelgate.feedback.redact import Redactor
from kernelgate.refine.leases import POLL_S, RefinementLeases
from kernelgate.refine.loop import Dependencies, Job, RefinementLoop
from kernelgate.refine.model import Model
from kernelgate.refine.stopping import RefinementStop
from kernelgate.schemas import operations as op
from kernelgate.schemas.executions import MAX_CODE_BYTES, MAX_WAIT_S
from kernelgate.schemas.records import Record
from kernelgate.schemas.refine import DEFAULT_ITERATIONS, RefineEvent, Refinement, RefineRequest
from kernelgate.schemas.sessions import Caller, Session, SessionRequest
from kernelgate.service.interface import Service
from kernelgate.settings import Settings
from kernelgate.tasks import Tasks, wait_briefly

N = TypeVar("N", int, float)

_KIND = "refinement"
_CLOSING_S = 10
_SMALLEST_CALL_TOKENS = 100
_SERVER_STOPPED = "The server stopped while it ran. It is not resumed."


class _ActiveRefinement:
    """A refinement that this process is starting or running."""

    def __init__(self) -> None:
        self.session_id: str | None = None
        self.loop: RefinementLoop | None = None
        self.finished = asyncio.Event()
        self.next_change = asyncio.Event()
        """The event that is set when the refinement next changes. A new one then replaces it."""

    def notify_change(self) -> None:
        self.next_change.set()
        self.next_change = asyncio.Event()


class Refiner:
    """Runs this gateway's refinements, and reads everyone's from the store.

    An unfinished refinement that is running neither here nor elsewhere was lost. Each write
    replaces only the state that its writer last saw. So a gateway that stalled until its refinement
    was declared lost cannot bring that back, and a finished one never changes.
    """

    def __init__(self, service: Service, settings: Settings) -> None:
        redactor = Redactor(settings.secret_values())
        self._dependencies = Dependencies(
            service, settings, Model(settings.model, redactor), redactor
        )
        self._service = service
        self._settings = settings.model
        self._active: dict[str, _ActiveRefinement] = {}
        self._starting: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._tasks = Tasks()
        self._leases = RefinementLeases(service.records, settings)

    async def start(self, caller: Caller, request: RefineRequest) -> Refinement:
        """Starts a refinement, and returns it once it has stopped or `wait_s` has passed."""
        key = request.idempotency_key
        # The id follows from the idempotency key, so a repeated request finds the first one.
        name = f"{caller.key_id}\n{key}"
        id = str(uuid.uuid5(uuid.NAMESPACE_OID, name) if key else uuid.uuid4())
        async with self._starting.setdefault(id, asyncio.Lock()):
            while await self._service.records.get(_KIND, id) is None:
                if not await self._leases.claim(id):
                    await asyncio.sleep(POLL_S)
                    continue
                try:
                    await self._launch(id, caller, request)
                except Exception:
                    await self._leases.release(id)
                    raise
                break
        return await self.get(caller, id, request.wait_s)

    async def get(self, caller: Caller, id: str, wait_s: float = 0) -> Refinement:
        """Returns the refinement once it has stopped, or after `wait_s`.

        An unfinished one that no gateway is running is first stored as `lost`.
        """
        deadline = time.monotonic() + min(wait_s, MAX_WAIT_S)
        while await self._leases.elsewhere(id):
            state = await self._load(caller, id)
            if state.stop_reason or time.monotonic() >= deadline:
                return state
            await asyncio.sleep(POLL_S)
        # Looked up first: a refinement that ends during the query has left the table after it.
        active = self._active.get(id)
        stored = await self._load_json(caller, id)
        state = Refinement.model_validate_json(stored)
        active = active or self._active.get(id)
        if state.stop_reason is None and active is None:
            state.close("lost", f"{_SERVER_STOPPED} If its last attempt passed, that may be kept.")
            if not await self._service.records.swap(self._record(caller, state), stored):
                return await self.get(caller, id, wait_s)
        elif state.stop_reason is None and active and wait_s:
            await wait_briefly(active.finished, min(wait_s, MAX_WAIT_S))
            return await self.get(caller, id)
        return state

    async def events(
        self, caller: Caller, id: str, after: int
    ) -> AsyncGenerator[RefineEvent, None]:
        """Yields each event after that number, once and in order, until `refine_done`."""
        while True:
            next_change = self._active.get(id, _ActiveRefinement()).next_change
            state = await self.get(caller, id)
            for event in state.events(after):
                after = event.seq
                yield event
            if state.stop_reason:
                return
            await wait_briefly(next_change, MAX_WAIT_S if id in self._active else POLL_S)

    async def cancel(self, caller: Caller, id: str) -> Refinement:
        """Stops the refinement on whichever gateway runs it, and waits a while for its end."""
        await self.get(caller, id)
        if (active := self._active.get(id)) and active.loop:
            _cancel(active.loop)
        elif await self._leases.elsewhere(id):
            await self._leases.ask_to_cancel(id)
        return await self.get(caller, id, MAX_WAIT_S)

    async def cancel_and_delete(self, caller: Caller, id: str) -> None:
        """Cancels the refinement, and then deletes its record. Its session stays."""
        if (await self.cancel(caller, id)).stop_reason is None:
            raise Conflict("it is still stopping. Try again")
        if active := self._active.get(id):
            await active.finished.wait()
        await self._service.records.pop(_KIND, id)

    async def aclose(self) -> None:
        running = list(self._active.values())
        for active in running:
            if active.loop:
                active.loop.stop_signal.set("lost", _SERVER_STOPPED)
        await asyncio.gather(*(wait_briefly(active.finished, _CLOSING_S) for active in running))
        await self._tasks.cancel()
        await self._dependencies.model.close()

    async def _load(self, caller: Caller, id: str) -> Refinement:
        return Refinement.model_validate_json(await self._load_json(caller, id))

    async def _load_json(self, caller: Caller, id: str) -> str:
        record = await self._service.records.get(_KIND, id)
        if record is None or record.key_id != caller.key_id:
            raise NotFound("there is no such refinement")
        return record.value

    async def _launch(self, id: str, caller: Caller, request: RefineRequest) -> None:
        """Checks the request, stores the new refinement, and starts its loop in the background."""
        settings = self._settings
        if not settings.url:
            raise Unavailable("no model is configured. The operator can set KERNELGATE_MODEL__URL")
        for field, code in (("code", request.code), ("check", request.check)):
            if code and len(code.encode()) > MAX_CODE_BYTES:
                raise TooLarge(f"{field}: over the limit of {MAX_CODE_BYTES} bytes", field=field)
        usual = min(DEFAULT_ITERATIONS, settings.max_iterations)
        bounds = (
            _within("max_iterations", request.max_iterations or usual, settings.max_iterations),
            _within("max_tokens", request.max_tokens, settings.max_tokens),
            _within("timeout_s", request.timeout_s, settings.timeout_s),
        )
        await self._service.call(caller, op.ReserveTokens(least=_SMALLEST_CALL_TOKENS, most=0))
        if len(self._active) >= settings.concurrent:
            raise TooManyRequests(f"{settings.concurrent} refinements are already running")
        active = self._active[id] = _ActiveRefinement()
        with contextlib.ExitStack() as undo:
            undo.callback(self._finish, id)
            session, names = await self._session(caller, request)
            if any(other.session_id == session.id for other in self._active.values()):
                raise Conflict("another refinement is running in this session")
            active.session_id = session.id
            state = Refinement(
                id=id,
                session_id=session.id,
                language=session.language,
                snippet=f"refine-{id[:8]}",
                created_at=datetime.now(UTC),
            )

            records, stored = self._service.records, self._record(caller, state)

            async def publish() -> None:
                nonlocal stored
                record = self._record(caller, state)
                if not await records.swap(record, stored.value):
                    raise RefinementStop("lost", "It was declared lost, or erased, while it ran.")
                stored = record
                active.notify_change()

            async def run_to_end(loop: RefinementLoop) -> None:
                renewing = self._tasks.start(self._leases.renew(id, lambda: _cancel(loop)))
                try:
                    await loop.run()
                    with contextlib.suppress(RefinementStop):
                        await publish()
                finally:
                    renewing.cancel()
                    self._finish(id)

            active.loop = RefinementLoop(
                self._dependencies, Job(caller, request, names, *bounds), state, publish
            )
            # If this gateway's lease ran out meanwhile, another may have started the refinement.
            if (await records.put(stored, replace=False)).value == stored.value:
                self._tasks.start(run_to_end(active.loop))
                undo.pop_all()

    def _finish(self, id: str) -> None:
        active = self._active.pop(id)
        active.finished.set()
        active.notify_change()

    async def _session(self, caller: Caller, request: RefineRequest) -> tuple[Session, list[str]]:
        """Returns the session to work in, which it may create, and the names of its language."""
        service = self._service
        if request.session_id:
            session = await service.session(caller, request.session_id)
        else:
            wanted = SessionRequest(language=request.language)
            session = await service.call(caller, op.CreateSession(wanted))
        if session.end_reason:
            details = {"reason": session.end_reason, "session_id": session.id}
            raise SessionEnded("the session has ended", **details)
        kernel = service.language(session.language)
        names = [kernel.language, kernel.kernel_name, *kernel.aliases]
        if request.language and service.language(request.language) is not kernel:
            raise InvalidField("language", f"this session runs {session.language}")
        return session, names

    def _record(self, caller: Caller, state: Refinement) -> Record:
        running_s = 0 if state.stop_reason else 2 * self._settings.timeout_s
        return Record(
            kind=_KIND,
            name=state.id,
            value=state.model_dump_json(),
            key_id=caller.key_id,
            session_id=state.session_id,
            expires_at=time.time() + running_s + self._settings.retention_s,
        )


def _cancel(loop: RefinementLoop) -> None:
    loop.stop_signal.set("cancelled", "It was cancelled.")


def _within(field: str, asked: N | None, ceiling: N) -> N:
    """Returns the value that was asked for, or else the ceiling. Refuses one above it."""
    if asked and asked > ceiling:
        raise InvalidField(field, f"must be at most {ceiling:g}")
    return asked or ceiling
