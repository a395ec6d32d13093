"""`/v1/refine`."""

import contextlib
from collections.abc import AsyncIterator

from pydantic import BaseModel, Field
from tornado import routing, web

from kernelgate.gateway.base import Gateway
from kernelgate.gateway.operations import Call, Operations
from kernelgate.gateway.sockets import Socket
from kernelgate.gateway.v1 import AfterQuery, WaitQuery
from kernelgate.refine.refiner import Refiner
from kernelgate.schemas.refine import Refinement, RefineRequest

operations = Operations()
route = operations.route


class EraseQuery(BaseModel):
    purge: bool = Field(False, description="Also erase its record. Its session stays.")


@route("POST", "/v1/refine")
async def refine(call: Call, body: RefineRequest) -> Refinement:
    """Have the server's model write or repair code until it runs and its check passes."""
    return await call.gateway.part(Refiner).start(call.caller, body)


@route("GET", "/v1/refine/{id}")
async def get_refinement(call: Call, id: str, query: WaitQuery) -> Refinement:
    """The refinement so far. The websocket at `/stream?after=SEQ` gives its progress."""
    return await call.gateway.part(Refiner).get(call.caller, id, query.wait_s)


@route("POST", "/v1/refine/{id}/cancel")
async def cancel_refinement(call: Call, id: str) -> Refinement:
    """Stop it, and undo the attempt that is under way."""
    return await call.gateway.part(Refiner).cancel(call.caller, id)


@route("DELETE", "/v1/refine/{id}", status=204)
async def end_refinement(call: Call, id: str, query: EraseQuery) -> None:
    """Cancel it. It stays readable unless it is purged."""
    refiner = call.gateway.part(Refiner)
    await (refiner.erase if query.purge else refiner.cancel)(call.caller, id)


class RefineSocket(Socket):
    async def prepare(self) -> None:
        await super().prepare()
        self._after = self.query(AfterQuery).after
        await self.gateway.part(Refiner).get(self.caller, self.path_kwargs["id"])

    def open(self, *_: str, **__: str) -> None:
        self.pump(self._forward())

    def on_message(self, _: str | bytes) -> None:
        """It only sends, and ignores what it receives."""

    async def _forward(self) -> None:
        refiner = self.gateway.part(Refiner)
        events = refiner.events(self.caller, self.path_kwargs["id"], self._after)
        async with contextlib.aclosing(events):
            async for event in events:
                await self.send(event.model_dump_json())


@contextlib.asynccontextmanager
async def open_routes(gateway: Gateway) -> AsyncIterator[list[routing.URLSpec]]:
    async with contextlib.aclosing(Refiner(gateway.service, gateway.settings)) as refiner:
        gateway.parts[Refiner] = refiner
        yield [web.url(r"/v1/refine/(?P<id>[^/]+)/stream", RefineSocket)]
