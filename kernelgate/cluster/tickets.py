"""What the queue holds of a cell or a run, for whichever worker carries it out."""

from pydantic import BaseModel

from kernelgate.runs.record import Submission
from kernelgate.schemas.executions import CellRequest
from kernelgate.schemas.messages import Message
from kernelgate.schemas.runs import Run, RunRequest
from kernelgate.schemas.sessions import Caller
from kernelgate.settings import Settings


class CellTicket(BaseModel):
    options: CellRequest
    message: Message


class RunTicket(BaseModel):
    caller: Caller
    request: RunRequest
    run: Run

    def submission(self, settings: Settings) -> Submission:
        return Submission(self.caller, self.request.idempotency_key, settings)
