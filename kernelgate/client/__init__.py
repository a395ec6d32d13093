"""The Python SDK: `Client` blocks, and `AsyncClient` is the same for asyncio.

It speaks `/v1`, and needs nothing of the server but its models and its errors.
"""

from kernelgate.client.asynchronous import AsyncClient, AsyncSession
from kernelgate.client.blocking import Client, Session, Stream
from kernelgate.client.streaming import AsyncStream, Event
from kernelgate.client.transport import Unreachable
from kernelgate.errors import KernelgateError, Refusal
from kernelgate.schemas.executions import Execution, Version

__all__ = [
    "AsyncClient",
    "AsyncSession",
    "AsyncStream",
    "Client",
    "Event",
    "Execution",
    "KernelgateError",
    "Refusal",
    "Session",
    "Stream",
    "Unreachable",
    "Version",
]
