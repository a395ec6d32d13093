"""The operations that only a gateway asks of a worker. No route makes them."""

from dataclasses import dataclass

from pydantic import BaseModel

from kernelgate.schemas.files import File
from kernelgate.schemas.operations import Operation, SessionOperation
from kernelgate.schemas.runs import Run, RunEvent


class PortHandle(BaseModel):
    """Names a connection that a worker holds open for a gateway."""

    worker_id: str
    id: str


@dataclass(frozen=True)
class PickUp(Operation[None]):
    """Has a worker add a session's newly stored cells to that session's queue."""

    session_id: str


@dataclass(frozen=True)
class UploadBlob(SessionOperation[File]):
    """Uploads the bytes that the gateway has put in a blob, which it deletes afterwards."""

    path: str
    blob: str
    size: int


@dataclass(frozen=True)
class ConnectPort(SessionOperation[PortHandle]):
    """Opens a connection to a port of the sandbox."""

    port: int


@dataclass(frozen=True)
class ReadPort(Operation[str | None]):
    """Returns a connection's next bytes in base64, or None if none have come for a while."""

    id: str


@dataclass(frozen=True)
class WritePort(Operation[None]):
    """Sends bytes, given in base64, on a connection."""

    id: str
    data: str


@dataclass(frozen=True)
class ClosePort(Operation[None]):
    """Closes a connection."""

    id: str


@dataclass(frozen=True)
class ReadLiveRun(Operation[Run | None]):
    """Returns a run as it stands, or None if this worker does not have it in memory."""

    run_id: str


@dataclass(frozen=True)
class FollowRun(Operation[list[RunEvent]]):
    """Returns the events of a run after that number, and waits briefly if there are none."""

    run_id: str
    after: int
