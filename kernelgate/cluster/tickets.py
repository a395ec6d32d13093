"""What the queue holds of a cell or a run, for whichever worker takes it."""

from pydantic import BaseModel

from kernelgate.runs.record import Submission
from kernelgate.schemas.executions import CellOptions
from kernelgate.schemas.messages import Message
from kernelgate.schemas.runs import Run, RunRequest
from kernelgate.schemas.sessions import Caller
from kernelgate.settings import Settings


class CellTicket(BaseModel):
    """What a worker needs beside a cell's stored execution."""

    options: CellOptions
    message: Message | None = None


class RunTicket(BaseModel):
    """A whole run, since its program is stored nowhere else."""

    caller: Caller
    request: RunRequest
    run: Run

    def submission(self, settings: Settings) -> Submission:
        return Submission(self.caller, self.request.idempotency_key, settings)
