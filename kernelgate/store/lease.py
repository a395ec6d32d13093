"""The few writes in which a cluster's worker differs from a server on one machine."""

from sqlalchemy import Connection

from kernelgate.errors import Moved, Refusal, Unavailable
from kernelgate.store import orders, sessions
from kernelgate.store.database import Database


class Lease:
    """The lease of a server on one machine, which holds every session and shares no queue."""

    worker_id: str | None = None

    def hold(self, db: Connection, session_id: str) -> None:
        """Takes a new session, in the transaction that creates it."""

    async def start_run(self, db: Database, run_id: str) -> None:
        """Records that a run's program is about to start."""

    def finish_cell(self, db: Connection, execution_id: str) -> None:
        """Takes a cell off the cluster's queue, in the transaction that stores its outcome."""

    def at_shutdown(self) -> Refusal:
        """Returns the refusal for work that has not begun when the server shuts down."""
        return Unavailable("the server is shutting down")


class WorkerLease(Lease):
    """The lease of a cluster's worker, which holds some sessions and shares a queue."""

    worker_id: str

    def __init__(self, worker_id: str) -> None:
        self.worker_id = worker_id

    def hold(self, db: Connection, session_id: str) -> None:
        sessions.change(db, session_id, worker_id=self.worker_id)

    async def start_run(self, db: Database, run_id: str) -> None:
        """Marks the run as started, after which no other worker is given it."""
        await db.write(orders.change, run_id, started=True)

    def finish_cell(self, db: Connection, execution_id: str) -> None:
        orders.remove(db, execution_id)

    def at_shutdown(self) -> Refusal:
        """Returns a refusal that leaves the work in the cluster's queue, for another worker."""
        return Moved("the worker is shutting down")
