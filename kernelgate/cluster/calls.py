"""A gateway's call to a worker. It is carried out at most once."""

import asyncio
import contextlib
import functools
import logging
import time
import typing
import uuid
from collections.abc import Awaitable, Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from pydantic import BaseModel, TypeAdapter

from kernelgate import logs
from kernelgate.cluster.bus import Bus, BusDown, inbox
from kernelgate.errors import InternalError, Moved, Refusal, StorageError, Unavailable
from kernelgate.fairness import current_key
from kernelgate.tasks import wait_briefly

P = ParamSpec("P")
T = TypeVar("T")

Method = Callable[Concatenate[Any, P], Awaitable[T]]

_TAKE_S = 1
_HEARTBEAT_S = 2
_ANSWER_ATTEMPTS = 60

log = logging.getLogger(__name__)


class Call(BaseModel):
    id: str
    reply_to: str | None
    request_id: str | None
    duty: str
    """The name of a `WorkerApi` method. Released workers know the field by this name."""
    arguments: dict[str, str]
    """Each as JSON."""


class Answer(BaseModel):
    """With neither a result nor a refusal, it says that the worker is still working on the call."""

    id: str
    result: str | None = None
    refusal: dict[str, Any] | None = None


@functools.cache
def _adapters(method: Callable[..., Any]) -> dict[str, TypeAdapter[Any]]:
    return {name: TypeAdapter(kind) for name, kind in typing.get_type_hints(method).items()}


def encode(method: Method[P, T], reply_to: str | None, *args: P.args, **options: P.kwargs) -> Call:
    adapters = _adapters(method)
    named = dict(zip(adapters, args, strict=False)) | options
    return Call(
        id=uuid.uuid4().hex,
        reply_to=reply_to,
        request_id=logs.request_id.get(),
        duty=method.__name__,
        arguments={name: adapters[name].dump_json(v).decode() for name, v in named.items()},
    )


class _Pending:
    def __init__(self) -> None:
        self.last_answer_at: float | None = None
        self.answer: Answer | None = None
        self.answered = asyncio.Event()


class Calls:
    """The gateway's side."""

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

    async def make(
        self, stream: str, method: Method[P, T], *args: P.args, **options: P.kwargs
    ) -> T:
        """Raises `Moved` if no worker took it, and then it will never be carried out."""
        call = encode(method, inbox(self.id), *args, **options)
        pending = self._pending[call.id] = _Pending()
        try:
            entry = await self._bus.add(stream, call.model_dump_json())
            if not await wait_briefly(pending.answered, _TAKE_S) and pending.last_answer_at is None:
                with contextlib.suppress(BusDown):
                    if await self._bus.remove(entry):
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
        result: T = _adapters(method)["return"].validate_json(pending.answer.result or "")
        return result


async def serve(bus: Bus, api: object, call: Call) -> None:
    """The worker's side."""
    logs.request_id.set(call.request_id)
    work = asyncio.ensure_future(_invoke(api, call))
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


async def _invoke(api: object, call: Call) -> Answer:
    try:
        method = getattr(type(api), call.duty)
        adapters = _adapters(method)
        named = {name: adapters[name].validate_json(text) for name, text in call.arguments.items()}
        if caller := named.get("caller"):
            current_key.set(caller.key_id)
        result = adapters["return"].dump_json(await method(api, **named))
        return Answer(id=call.id, result=result.decode())
    except Refusal as refusal:
        return Answer(id=call.id, refusal=refusal.dump())
    except StorageError as error:
        log.error("%s failed: %s", call.duty, error)
        return Answer(id=call.id, refusal=error.refusal().dump())
    except Exception:
        log.exception("%s failed", call.duty)
        failure = InternalError("a worker failed; its log has the cause")
        return Answer(id=call.id, refusal=failure.dump())
