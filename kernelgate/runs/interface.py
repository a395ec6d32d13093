"""What the gateway calls."""

from collections.abc import AsyncGenerator
from typing import Protocol

from kernelgate.schemas.runs import Run, RunEvent, RunRequest
from kernelgate.schemas.sessions import Caller


class Runs(Protocol):
    """Another key's run is `NotFound`, and so is one past its retention."""

    async def start(self, caller: Caller, request: RunRequest) -> Run:
        """Gives the run as it stands after `wait_s`. After a refusal, nothing has run."""

    async def get(self, caller: Caller, run_id: str, wait_s: float = 0) -> Run: ...

    def events(self, caller: Caller, run_id: str, after: int) -> AsyncGenerator[RunEvent, None]:
        """Those with a `seq` above `after`, until the run is over."""
