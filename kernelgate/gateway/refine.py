"""`/v1/refine`."""

import contextlib
from collections.abc import AsyncIterator

from tornado import routing

from kernelgate.gateway.base import Gateway
from kernelgate.gateway.operations import Operations

operations = Operations()


@contextlib.asynccontextmanager
async def door(gateway: Gateway) -> AsyncIterator[list[routing.URLSpec]]:
    yield []
