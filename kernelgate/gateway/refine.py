"""`/v1/refine`: the repair loop."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator

from pydantic import BaseModel, Field
from tornado import routing, web

from kernelgate.gateway.base import Gateway
from kernelgate.gateway.routes import RouteContext, Routes
from kernelgate.gateway.sockets import EventSocket
from kernelgate.gateway.v1 import WaitQuery
from kernelgate.refine.refiner import Refiner
from kernelgate.schemas.refine import RefineEvent, Refinement, RefineRequest

routes = Routes()


class EraseQuery(BaseModel):
    """Says whether a refinement is also erased when it is ended."""

    purge: bool = Field(False, description="Also erase its record. Its session stays.")


@routes.add("POST", "/v1/refine")
async def refine(context: RouteContext, body: RefineRequest) -> Refinement:
    """Have the server's model write or repair code until it runs and its check passes."""
    return await context.gateway.component(Refiner).start(context.caller, body)


@routes.add("GET", "/v1/refine/{id}")
async def get_refinement(context: RouteContext, id: str, query: WaitQuery) -> Refinement:
    """Get the refinement so far. The websocket at `/stream?after=SEQ` gives its progress."""
    return await context.gateway.component(Refiner).get(context.caller, id, query.wait_s)


@routes.add("POST", "/v1/refine/{id}/cancel")
async def cancel_refinement(context: RouteContext, id: str) -> Refinement:
    """Stop the refinement, and undo the attempt that is under way."""
    return await context.gateway.component(Refiner).cancel(context.caller, id)


@routes.add("DELETE", "/v1/refine/{id}", status=204)
async def end_refinement(context: RouteContext, id: str, query: EraseQuery) -> None:
    """Cancel the refinement. It stays readable unless it is purged."""
    refiner = context.gateway.component(Refiner)
    await (refiner.cancel_and_delete if query.purge else refiner.cancel)(context.caller, id)


class RefineSocket(EventSocket[RefineEvent]):
    """`/v1/refine/{id}/stream`: a refinement's progress."""

    async def find_source(self, id: str) -> str:
        return (await self.gateway.component(Refiner).get(self.caller, id)).id

    def events(self, after: int) -> AsyncGenerator[RefineEvent, None]:
        return self.gateway.component(Refiner).events(self.caller, self.source_id, after)

    def on_message(self, _: str | bytes) -> None:
        """Ignores what the client sends."""


@contextlib.asynccontextmanager
async def open_routes(gateway: Gateway) -> AsyncIterator[list[routing.URLSpec]]:
    async with contextlib.aclosing(Refiner(gateway.service, gateway.settings)) as refiner:
        gateway.components[Refiner] = refiner
        yield [web.url(r"/v1/refine/(?P<id>[^/]+)/stream", RefineSocket)]
