"""Its routes."""

import contextlib
from collections.abc import AsyncIterator

from tornado import routing

from kernelgate.gateway.base import Gateway


@contextlib.asynccontextmanager
async def door(gateway: Gateway) -> AsyncIterator[list[routing.URLSpec]]:
    yield []
