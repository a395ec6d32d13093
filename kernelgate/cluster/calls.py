"""Carries any operation from a gateway to a worker, which performs it at most once."""

import asyncio
import contextlib
import functools
import logging
import time
import uuid
from collections.abc import Awaitable, Callable
from typing import Any, Self, TypeVar

from pydantic import BaseModel, TypeAdapter

from kernelgate import logs
from kernelgate.cluster.bus import Bus, BusDown, inbox
from kernelgate.errors import InternalError, Moved, Refusal, StorageError, Unavailable
from kernelgate.fairness import current_key
from kernelgate.schemas.operations import Operation
from kernelgate.schemas.sessions import Caller
from kernelgate.tasks import wait_briefly

R = TypeVar("R")

Perform = Callable[[Caller | None, Operation[Any]], Awaitable[Any]]

_TAKE_S = 1
"""How long a call may wait for a worker to take it, before it is withdrawn."""
_HEARTBEAT_S = 2
"""How often a worker tells the gateway that a call is still under way."""
_ANSWER_ATTEMPTS = 60

log = logging.getLogger(__name__)


class RemoteCall(BaseModel):
    """An operation on its way to a worker."""

    id: str
    reply_to: str | None
    """The gateway's inbox, or None if it wants no answer."""
    request_id: str | None
    caller: Caller | None
    tag: str
    """The name of the operation's class."""
    operation: str
    """The operation's fields as JSON."""

    @classmethod
    def of(cls, caller: Caller | None, operation: Operation[Any], reply_to: str | None) -> Self:
        return cls(
            id=uuid.uuid4().hex,
            reply_to=reply_to,
            request_id=logs.request_id.get(),
            caller=caller,
            tag=type(operation).__name__,
            operation=_adapter(type(operation)).dump_json(operation).decode(),
        )


class Answer(BaseModel):
    """A worker's reply. With neither a result nor a refusal, it says that the work goes on."""

    id: str
    result: str | None = None
    refusal: dict[str, Any] | None = None


_adapter: Callable[[Any], TypeAdapter[Any]] = functools.cache(TypeAdapter)


class _Pending:
    """A call that has no final answer yet."""

    def __init__(self) -> None:
        self.last_answer_at: float | None = None
        self.answer: Answer | None = None
        self.answered = asyncio.Event()


class Calls:
    """Sends a gateway's calls, and matches the answers in its inbox to them."""

    def __init__(self, bus: Bus, timeout_s: float) -> None:
        self.id = uuid.uuid4().hex
        self._bus = bus
        self._timeout_s = timeout_s + _HEARTBEAT_S
        self._pending: dict[str, _Pending] = {}

    async def listen(self) -> None:
        async for entry in self._bus.follow(inbox(self.id), own=True):
            answer = Answer.model_validate_json(entry.body)
            if pending := self._pending.get(answer.id):
                pending.last_answer_at = time.monotonic()
                if answer.result is not None or answer.refusal:
                    pending.answer = answer
                    pending.answered.set()

    async def make(self, stream: str, caller: Caller | None, operation: Operation[R]) -> R:
        """Sends the operation on that stream, and returns the worker's result.

        It raises `Moved` if no worker took the call, which is then never performed.
        """
        call = RemoteCall.of(caller, operation, inbox(self.id))
        pending = self._pending[call.id] = _Pending()
        try:
            entry = await self._bus.add(stream, call.model_dump_json())
            if not await wait_briefly(pending.answered, _TAKE_S) and pending.last_answer_at is None:
                with contextlib.suppress(BusDown):
                    if await self._bus.withdraw(entry):
                        raise Moved("no worker has room for it")
            began = time.monotonic()
            while pending.answer is None:
                if time.monotonic() - (pending.last_answer_at or began) > self._timeout_s:
                    raise Unavailable("the worker did not answer. The call may have taken effect")
                await wait_briefly(pending.answered, 0.5)
        finally:
            del self._pending[call.id]
        if pending.answer.refusal:
            raise Refusal.load(pending.answer.refusal)
        result: R = _adapter(operation.result_type).validate_json(pending.answer.result or "")
        return result


async def serve(bus: Bus, perform: Perform, call: RemoteCall) -> None:
    """Performs the call on a worker, and tells the gateway meanwhile that it is still alive."""
    logs.request_id.set(call.request_id)
    work = asyncio.ensure_future(_invoke(perform, call))
    try:
        while not (await asyncio.wait([work], timeout=_HEARTBEAT_S))[0]:
            if call.reply_to:
                await bus.try_add(call.reply_to, Answer(id=call.id).model_dump_json())
    finally:
        work.cancel()
    for _ in range(_ANSWER_ATTEMPTS if call.reply_to else 0):
        with contextlib.suppress(BusDown):
            await bus.add(str(call.reply_to), work.result().model_dump_json())
            return
        await asyncio.sleep(0.25)


async def _invoke(perform: Perform, call: RemoteCall) -> Answer:
    """Performs the call, and returns its result or any failure as an `Answer`."""
    try:
        operation = _adapter(Operation.by_tag[call.tag]).validate_json(call.operation)
        if call.caller:
            current_key.set(call.caller.key_id)
        result = _adapter(operation.result_type).dump_json(await perform(call.caller, operation))
        return Answer(id=call.id, result=result.decode())
    except Refusal as refusal:
        return Answer(id=call.id, refusal=refusal.dump())
    except StorageError as error:
        log.error("%s failed: %s", call.tag, error)
        return Answer(id=call.id, refusal=error.refusal().dump())
    except Exception:
        log.exception("%s failed", call.tag)
        failure = InternalError("a worker failed; its log has the cause")
        return Answer(id=call.id, refusal=failure.dump())
