"""Stores runs in the `records` table: once before a run starts, and again when it has ended."""

import time
from typing import Any, NamedTuple

from pydantic import TypeAdapter
from sqlalchemy import Connection

from kernelgate.accounts import abuse, quotas
from kernelgate.errors import NotFound, WrongState
from kernelgate.runs.transcript import ended
from kernelgate.schemas.executions import UNFINISHED
from kernelgate.schemas.records import Record
from kernelgate.schemas.runs import Run, RunEnding, RunEvent, RunRequest
from kernelgate.schemas.sessions import Caller
from kernelgate.settings import Settings
from kernelgate.store import audit, orders, records, usage

_RUN, _EVENTS, _KEY = "run", "run-events", "run-idempotency-key"
_EVENT_LIST = TypeAdapter(list[RunEvent])
_LOST_SEQ = 2**31 - 1
"""The last event's number if the others were lost. It is above any that a client has seen."""
_LONGEST_RUN_S = 86400
_SERVER_STOPPED = "The server stopped during this run, so its outcome is unknown."


class Submission(NamedTuple):
    """Who asked for a run, with which idempotency key, and under which settings."""

    caller: Caller
    idempotency_key: str | None
    settings: Settings

    @property
    def key_name(self) -> str:
        """The name of the record that maps the idempotency key to its run."""
        return f"{self.caller.key_id}/{self.idempotency_key}"

    def record(self, kind: str, name: str, value: str, extra_s: float = 0) -> Record:
        expires_at = time.time() + self.settings.runs.retention_s + extra_s
        key_id = self.caller.key_id
        return Record(kind=kind, name=name, value=value, key_id=key_id, expires_at=expires_at)


def earlier(db: Connection, submission: Submission) -> str | None:
    """Returns the id of the run that was started with the same idempotency key."""
    found = records.get(db, _KEY, submission.key_name) if submission.idempotency_key else None
    return found.value if found else None


def admit(db: Connection, submission: Submission, run: Run, request: RunRequest) -> str:
    """Checks quotas, stores the run and returns its id, or the first run's id for a repeat."""
    if first := earlier(db, submission):
        return first
    key_id = submission.caller.key_id
    quotas.admit(db, key_id, submission.settings)
    # Retention counts from the end, which is not known yet.
    _put(db, submission, run, _LONGEST_RUN_S)
    details: dict[str, Any] = {"run": run.id, "language": run.language}
    details["code_sha256"] = audit.digest(request.code)
    if request.files:
        listing = "".join(file.model_dump_json() for file in request.files)
        details |= {"files": len(request.files), "files_sha256": audit.digest(listing)}
    if request.cases:
        details["cases"] = len(request.cases)
    audit.add(db, key_id, "run", "queued", **details)
    return run.id


def finish(
    db: Connection,
    submission: Submission,
    run: Run,
    events: list[RunEvent] | None,
    *,
    ran: bool,
    charged_ms: int = 0,
) -> None:
    """Stores a run's end, and charges its key. `events` are all but the last, or None if lost.

    The idempotency key of a run that never began may be used again.
    """
    stored = records.get(db, _RUN, run.id)
    if stored and Run.model_validate_json(stored.value).status not in UNFINISHED:
        raise WrongState(f"the run {run.id} has already ended")
    key_id, figures = (
        submission.caller.key_id,
        {"duration_ms": run.duration_ms, "cpu_ms": run.cpu_ms},
    )
    # The compiler's CPU time is not measured, so its wall time stands in.
    usage.charge(db, key_id, (run.cpu_ms + run.compile_ms - charged_ms) / 1000)
    audit.add(db, key_id, "run", run.status, run=run.id, **figures)
    abuse.note_ending(db, submission.settings.abuse, key_id, run.status)
    orders.remove(db, run.id)
    _put(db, submission, run, 0)
    if events is not None:
        records.put(db, submission.record(_EVENTS, run.id, _EVENT_LIST.dump_json(events).decode()))
    if submission.idempotency_key and not ran:
        records.pop(db, _KEY, submission.key_name)


def charge(db: Connection, submission: Submission, cpu_ms: int) -> None:
    """Charges part of a run's CPU time early. Pass the sum to `finish` as `charged_ms`."""
    usage.charge(db, submission.caller.key_id, cpu_ms / 1000)


def load(db: Connection, caller: Caller, run_id: str) -> Run:
    record = records.get(db, _RUN, run_id)
    if record is None or record.key_id != caller.key_id:
        raise missing()
    return Run.model_validate_json(record.value)


def load_finished(db: Connection, caller: Caller, run_id: str) -> Run:
    """Returns a run that no server is running. If it is stored as unfinished, it is lost."""
    run = load(db, caller, run_id)
    if run.status in UNFINISHED:
        return as_lost(run)
    return run


def as_lost(run: Run, message: str = _SERVER_STOPPED) -> Run:
    return ended(run, RunEnding(status="lost", message=message))


def load_events(db: Connection, caller: Caller, run_id: str) -> list[RunEvent]:
    run, stored = load_finished(db, caller, run_id), records.get(db, _EVENTS, run_id)
    events = _EVENT_LIST.validate_json(stored.value) if stored else []
    seq, content = len(events) + 1 if stored else _LOST_SEQ, run.model_dump(mode="json")
    return [*events, RunEvent(seq=seq, execution_id=run_id, type="execution_done", content=content)]


def missing() -> NotFound:
    return NotFound("there is no such run, or it is past its retention")


def _put(db: Connection, submission: Submission, run: Run, extra_s: float) -> None:
    # The key goes first, so that it never outlives the run that it names.
    if submission.idempotency_key:
        records.put(db, submission.record(_KEY, submission.key_name, run.id, extra_s))
    records.put(db, submission.record(_RUN, run.id, run.model_dump_json(), extra_s))
