"""The connections to ports that a worker holds open for gateways, between their calls."""

import asyncio
import base64
import contextlib
import time
import uuid
from dataclasses import dataclass, field

from kernelgate.cluster.operations import PortHandle
from kernelgate.errors import BadGateway
from kernelgate.schemas.sessions import Caller
from kernelgate.service.interface import PortStream
from kernelgate.service.local import LocalService
from kernelgate.tasks import wait_briefly

_READ_S = 10
_ABANDONED_S = 150
"""How long a connection lives unread. A live gateway reads sooner, or gives up on its client."""


@dataclass
class _Served:
    """An open connection."""

    stream: PortStream
    asked_at: float = field(default_factory=time.monotonic)
    closed: asyncio.Event = field(default_factory=asyncio.Event)


class ServedPorts:
    """Keeps each connection until its gateway closes it or falls silent. Bytes are base64."""

    def __init__(self, service: LocalService) -> None:
        self._service = service
        self._open: dict[str, _Served] = {}

    async def connect(self, caller: Caller, session_id: str, port: int) -> PortHandle:
        context, stack, id = self._service.context, contextlib.AsyncExitStack(), uuid.uuid4().hex
        connecting = self._service.connect(caller, session_id, port)
        self._open[id] = _Served(await stack.enter_async_context(connecting))
        context.tasks.start(self._hold(id, stack))
        return PortHandle(worker_id=str(context.store.lease.worker_id), id=id)

    async def read(self, id: str) -> str | None:
        """Returns the connection's next bytes, or None if none have come for `_READ_S`."""
        served = self._find(id)
        served.asked_at = time.monotonic()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_READ_S):
                return base64.b64encode(await served.stream.read()).decode()
        return None

    async def write(self, id: str, data: str) -> None:
        await self._find(id).stream.write(base64.b64decode(data))

    def close(self, id: str) -> None:
        if served := self._open.get(id):
            served.closed.set()

    def _find(self, id: str) -> _Served:
        if id not in self._open:
            raise BadGateway("the connection was closed")
        return self._open[id]

    async def _hold(self, id: str, stack: contextlib.AsyncExitStack) -> None:
        """Keeps the connection open until it is closed or abandoned."""
        async with stack:
            served = self._open[id]
            stack.callback(self._open.pop, id)
            while not await wait_briefly(served.closed, _READ_S):
                if time.monotonic() - served.asked_at > _ABANDONED_S:
                    return
