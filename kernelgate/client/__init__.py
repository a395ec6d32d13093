"""The Python SDK: `Client` blocks, and `AsyncClient` is the same for asyncio.

It speaks `/v1`, and needs nothing of the server but its models and its errors.
"""

from kernelgate.client.asynchronous import AsyncClient, AsyncForks, AsyncSession
from kernelgate.client.blocking import Client, Forks, Session, Stream
from kernelgate.client.streaming import AsyncStream, Event
from kernelgate.client.transport import Unreachable
from kernelgate.errors import KernelgateError, Refusal
from kernelgate.schemas.executions import Execution, Version
from kernelgate.schemas.runs import Case, CaseResult, Run
from kernelgate.schemas.tries import Attempt, Try

__all__ = [
    "AsyncClient",
    "AsyncForks",
    "AsyncSession",
    "AsyncStream",
    "Attempt",
    "Case",
    "CaseResult",
    "Client",
    "Event",
    "Execution",
    "Forks",
    "KernelgateError",
    "Refusal",
    "Run",
    "Session",
    "Stream",
    "Try",
    "Unreachable",
    "Version",
]
