"""`/api/sessions`: which kernel serves which path. A path is only a label, and names no file."""

import asyncio
import contextlib
import time
import uuid
import weakref
from typing import Annotated, Any

from pydantic import BaseModel, Field

from kernelgate.errors import NotFound, Refusal, TooManyRequests
from kernelgate.gateway.base import Gateway
from kernelgate.gateway.jupyter.kernels import (
    KernelHandler,
    KernelRequest,
    Kernels,
    NoSuchKernelspec,
)
from kernelgate.schemas import operations as op
from kernelgate.schemas.records import Record
from kernelgate.schemas.sessions import Caller, Session

MAX_PER_KEY = 1000
_KIND = "jupyter_binding"

Label = Annotated[str, Field(max_length=4096)]


class KernelChoice(KernelRequest):
    """Names a running kernel by its id, or else describes a new one."""

    id: Label | None = None


class BindingChange(BaseModel):
    """The fields of a binding that a request changes."""

    path: Label | None = None
    name: Label | None = None
    type: Label | None = None
    kernel: KernelChoice | None = None


class BindingRequest(BindingChange):
    """A request for a new binding."""

    path: Label
    type: Label


class Binding(BaseModel):
    """What Jupyter calls a session: a path, and the kernel that serves it."""

    id: str
    path: str
    name: str
    type: str
    kernel_id: str


Bound = tuple[Binding, Session]


class Bindings:
    """Stores each key's bindings. One whose kernel has ended is erased when it is next read."""

    def __init__(self, gateway: Gateway) -> None:
        self._service = gateway.service
        self._records = gateway.service.records
        self._kernels = gateway.component(Kernels)
        self._lifetime_s = gateway.settings.budget.ceiling.lifetime_s
        self._locks: weakref.WeakValueDictionary[tuple[str, str], asyncio.Lock] = (
            weakref.WeakValueDictionary()
        )

    async def all(self, caller: Caller) -> list[Bound]:
        found = [await self._with_kernel(caller, binding) for binding in await self._stored(caller)]
        return [bound for bound in found if bound]

    async def get(self, caller: Caller, binding_id: str) -> Bound:
        record = await self._records.get(_KIND, binding_id)
        if record and record.key_id == caller.key_id:
            bound = await self._with_kernel(caller, Binding.model_validate_json(record.value))
            if bound:
                return bound
        raise NotFound("there is no such session")

    async def create(self, caller: Caller, wanted: BindingRequest) -> Bound:
        """Returns the path's binding, and first makes one if it has none."""
        async with self._lock(caller, wanted.path):
            stored = await self._stored(caller)
            for binding in stored:
                if binding.path == wanted.path and (
                    bound := await self._with_kernel(caller, binding)
                ):
                    return bound
            if len(stored) >= MAX_PER_KEY and len(await self.all(caller)) >= MAX_PER_KEY:
                raise TooManyRequests(f"this key already has {MAX_PER_KEY} Jupyter sessions")
            kernel = await self._choose(caller, wanted.kernel or KernelChoice())
            binding = Binding(
                id=str(uuid.uuid4()),
                path=wanted.path,
                name=wanted.name or "",
                type=wanted.type,
                kernel_id=kernel.id,
            )
            await self._store(caller, binding)
        return binding, kernel

    async def change(self, caller: Caller, binding_id: str, change: BindingChange) -> Bound:
        """Changes the binding, and shuts down a kernel that it replaces."""
        async with self._lock(caller, binding_id):
            before, kernel = await self.get(caller, binding_id)
            if change.kernel and (change.kernel.id or change.kernel.name):
                kernel = await self._choose(caller, change.kernel)
            labels = change.model_dump(exclude={"kernel"}, exclude_none=True)
            binding = before.model_copy(update={**labels, "kernel_id": kernel.id})
            await self._store(caller, binding)
            if kernel.id != before.kernel_id:
                with contextlib.suppress(NotFound):
                    await self._service.call(caller, op.EndSession(before.kernel_id, purge=False))
        return binding, kernel

    async def delete(self, caller: Caller, binding_id: str) -> None:
        async with self._lock(caller, binding_id):
            _, kernel = await self.get(caller, binding_id)
            await self._service.call(caller, op.EndSession(kernel.id, purge=False))
            await self._records.pop(_KIND, binding_id)

    def model(self, bound: Bound) -> dict[str, Any]:
        """Returns the binding as Jupyter's session model."""
        binding, kernel = bound
        model = binding.model_dump(exclude={"kernel_id"})
        if binding.type == "notebook":
            model["notebook"] = {"path": binding.path, "name": binding.name}
        return {**model, "kernel": self._kernels.model(kernel)}

    def _lock(self, caller: Caller, subject: str) -> asyncio.Lock:
        return self._locks.setdefault((caller.key_id, subject), asyncio.Lock())

    async def _choose(self, caller: Caller, choice: KernelChoice) -> Session:
        """Finds or starts the kernel, and refuses with the statuses that Jupyter uses here."""
        try:
            if choice.id:
                return await self._kernels.find(caller, choice.id)
            return await self._kernels.start(caller, choice)
        except NoSuchKernelspec as refusal:
            refusal.status = 501
            raise
        except NotFound as refusal:
            raise Refusal(f"kernel.id: {refusal}", field="kernel.id") from None

    async def _with_kernel(self, caller: Caller, binding: Binding) -> Bound | None:
        """Returns the binding and its kernel, or erases a binding whose kernel has ended."""
        try:
            return binding, await self._kernels.find(caller, binding.kernel_id)
        except NotFound:
            # Read again, since a change of kernel may have ended the one that was looked up.
            record = await self._records.get(_KIND, binding.id)
        now = Binding.model_validate_json(record.value) if record else binding
        if now.kernel_id != binding.kernel_id:
            return await self._with_kernel(caller, now)
        await self._records.pop(_KIND, binding.id)
        return None

    async def _stored(self, caller: Caller) -> list[Binding]:
        records = self._records.scan(_KIND, caller.key_id)
        return [Binding.model_validate_json(record.value) async for record in records]

    async def _store(self, caller: Caller, binding: Binding) -> None:
        record = Record(
            kind=_KIND,
            name=binding.id,
            value=binding.model_dump_json(),
            key_id=caller.key_id,
            session_id=binding.kernel_id,
            expires_at=time.time() + self._lifetime_s,
        )
        await self._records.put(record)


class BindingHandler(KernelHandler):
    """The base of the handlers under `/api/sessions`."""

    @property
    def bindings(self) -> Bindings:
        return self.gateway.component(Bindings)


class BindingList(BindingHandler):
    """Lists and creates bindings."""

    async def get(self) -> None:
        found = await self.bindings.all(self.caller)
        self.reply([self.bindings.model(bound) for bound in found])

    async def post(self) -> None:
        bound = await self.bindings.create(self.caller, self.body(BindingRequest))
        self.set_header("Location", f"{self.gateway.settings.base_path}/api/sessions/{bound[0].id}")
        self.reply(self.bindings.model(bound), 201)


class OneBinding(BindingHandler):
    """Reads, changes or deletes a binding. Deleting it shuts its kernel down."""

    async def get(self, id: str) -> None:
        self.reply(self.bindings.model(await self.bindings.get(self.caller, id)))

    async def patch(self, id: str) -> None:
        bound = await self.bindings.change(self.caller, id, self.body(BindingChange))
        self.reply(self.bindings.model(bound))

    async def delete(self, id: str) -> None:
        await self.bindings.delete(self.caller, id)
        self.set_status(204)
