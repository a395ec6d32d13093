"""`/v1/runs`: one-shot programs."""

from collections.abc import AsyncGenerator

from kernelgate.errors import Refusal
from kernelgate.gateway.routes import RouteContext, Routes
from kernelgate.gateway.sockets import EventSocket
from kernelgate.gateway.v1 import WaitQuery
from kernelgate.schemas import operations as op
from kernelgate.schemas.runs import Run, RunEvent, RunRequest

_MAX_BODY_BYTES = 64 << 20

routes = Routes()


@routes.add("POST", "/v1/runs", max_body_bytes=_MAX_BODY_BYTES)
async def start_run(context: RouteContext, body: RunRequest) -> Run:
    """Compile and run a whole program in a sandbox. Nothing of it is kept but its output."""
    return await context.call(op.StartRun(body))


@routes.add("POST", "/api/execute", max_body_bytes=_MAX_BODY_BYTES)
async def execute_program(context: RouteContext, body: RunRequest) -> Run:
    """Do the same as `POST /v1/runs`."""
    return await start_run(context, body)


@routes.add("GET", "/v1/runs/{id}")
async def get_run(context: RouteContext, id: str, query: WaitQuery) -> Run:
    """Get the run so far."""
    return await context.service.run(context.caller, id, query.wait_s)


class RunSocket(EventSocket[RunEvent]):
    """`/v1/runs/{id}/stream`: a run's output as it is written."""

    async def find_source(self, id: str) -> str:
        return (await self.gateway.service.run(self.caller, id)).id

    def events(self, after: int) -> AsyncGenerator[RunEvent, None]:
        return self.gateway.service.run_events(self.caller, self.source_id, after)

    async def on_message(self, _: str | bytes) -> None:
        await self.send_refusal(Refusal("a run's stream takes no messages"))
