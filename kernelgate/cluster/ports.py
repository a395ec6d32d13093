"""Connects a gateway to ports inside sandboxes.

Each read and write is a call to the session's worker. The next is made only once that is answered,
so Redis holds at most one piece each way.
"""

import asyncio
import base64
import contextlib
from collections.abc import AsyncIterator

from kernelgate.cluster.bus import inbox
from kernelgate.cluster.operations import ClosePort, ConnectPort, PortHandle, ReadPort, WritePort
from kernelgate.cluster.router import Router
from kernelgate.guest.ports import WINDOW
from kernelgate.schemas.sessions import Caller
from kernelgate.service.interface import PortStream
from kernelgate.tasks import Tasks


class ClusterPorts:
    """Opens connections on workers, and closes them even if the client hangs up first."""

    def __init__(self, router: Router) -> None:
        self._router = router
        self._tasks = Tasks()

    @contextlib.asynccontextmanager
    async def connect(
        self, caller: Caller, session_id: str, port: int
    ) -> AsyncIterator[PortStream]:
        # If the client hangs up meanwhile, the worker connects all the same, and must be told.
        connecting = self._tasks.start(self._router.call(caller, ConnectPort(session_id, port)))
        try:
            yield _Remote(self._router, await asyncio.shield(connecting))
        finally:
            self._tasks.start(self._close(connecting))

    async def _close(self, connecting: asyncio.Task[PortHandle]) -> None:
        await asyncio.wait([connecting])
        if not connecting.exception():
            handle = connecting.result()
            await self._router.notify(inbox(handle.worker_id), ClosePort(handle.id))


class _Remote:
    """A connection that a worker holds."""

    def __init__(self, router: Router, handle: PortHandle) -> None:
        self._router = router
        self._worker_id = handle.worker_id
        self._id = handle.id

    async def read(self) -> bytes:
        data = None
        while data is None:
            data = await self._router.call_worker(self._worker_id, ReadPort(self._id))
        return base64.b64decode(data)

    async def write(self, data: bytes) -> None:
        for start in range(0, len(data), WINDOW):
            piece = base64.b64encode(data[start : start + WINDOW]).decode()
            await self._router.call_worker(self._worker_id, WritePort(self._id, piece))
