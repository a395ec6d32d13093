"""`/v1/runs`."""

import contextlib
import json
from collections.abc import AsyncIterator

from tornado import routing, web

from kernelgate.errors import Refusal
from kernelgate.gateway.base import Gateway
from kernelgate.gateway.operations import Call, Operations
from kernelgate.gateway.sockets import Socket
from kernelgate.gateway.v1 import AfterQuery, WaitQuery
from kernelgate.schemas import operations as op
from kernelgate.schemas.runs import Run, RunRequest

_MAX_BODY_BYTES = 64 << 20

operations = Operations()
route = operations.route


@route("POST", "/v1/runs", max_body_bytes=_MAX_BODY_BYTES)
async def start_run(call: Call, body: RunRequest) -> Run:
    """Compile and run a whole program in a sandbox. Nothing of it is kept but its output."""
    return await call.service.call(call.caller, op.StartRun(body))


@route("POST", "/api/execute", max_body_bytes=_MAX_BODY_BYTES)
async def execute_program(call: Call, body: RunRequest) -> Run:
    """The same as `POST /v1/runs`."""
    return await start_run(call, body)


@route("GET", "/v1/runs/{id}")
async def get_run(call: Call, id: str, query: WaitQuery) -> Run:
    """The run so far."""
    return await call.service.run(call.caller, id, query.wait_s)


class RunSocket(Socket):
    async def prepare(self) -> None:
        await super().prepare()
        self._after = self.query(AfterQuery).after
        self._run_id = (await self.gateway.service.run(self.caller, self.path_kwargs["id"])).id

    def open(self, *_: str, **__: str) -> None:
        self.pump(self._forward())

    async def on_message(self, _: str | bytes) -> None:
        content = Refusal("a run's stream takes no messages").body()["error"]
        notice = {"seq": None, "execution_id": None, "type": "refused", "content": content}
        await self.send(json.dumps(notice))

    async def _forward(self) -> None:
        events = self.gateway.service.run_events(self.caller, self._run_id, self._after)
        async with contextlib.aclosing(events):
            async for event in events:
                await self.send(event.model_dump_json())


@contextlib.asynccontextmanager
async def open_routes(_: Gateway) -> AsyncIterator[list[routing.URLSpec]]:
    yield [web.url(r"/v1/runs/(?P<id>[^/]+)/stream", RunSocket)]
