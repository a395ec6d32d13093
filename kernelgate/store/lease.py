"""All that a cluster's worker does differently from a server on one machine."""

from sqlalchemy import Connection

from kernelgate.errors import Moved, Refusal, Unavailable
from kernelgate.store import orders, sessions
from kernelgate.store.database import Database


class Lease:
    """A server on one machine holds every session, and shares no queue."""

    worker_id: str | None = None

    def hold(self, db: Connection, session_id: str) -> None:
        """In the transaction that makes a session."""

    async def start_run(self, db: Database, run_id: str) -> None:
        """Before its program starts."""

    def finish_cell(self, db: Connection, execution_id: str) -> None:
        """In the transaction that stores its outcome."""

    def at_shutdown(self) -> Refusal:
        """What becomes of cells that have not begun."""
        return Unavailable("the server is shutting down")


class WorkerLease(Lease):
    worker_id: str

    def __init__(self, worker_id: str) -> None:
        self.worker_id = worker_id

    def hold(self, db: Connection, session_id: str) -> None:
        sessions.change(db, session_id, worker_id=self.worker_id)

    async def start_run(self, db: Database, run_id: str) -> None:
        """From here on, no other worker is given this run."""
        await db.write(orders.change, run_id, started=True)

    def finish_cell(self, db: Connection, execution_id: str) -> None:
        orders.remove(db, execution_id)

    def at_shutdown(self) -> Refusal:
        """They stay in the cluster's queue."""
        return Moved("the worker is shutting down")
