"""The store itself refuses to start a cell twice, or to change what has finished."""

from datetime import UTC, datetime

import pytest

from kernelgate.errors import WrongState
from kernelgate.runs import intake, record
from kernelgate.schemas.runs import Run
from kernelgate.schemas.sessions import Caller
from kernelgate.store import executions
from tests.store import histories


def test_an_execution_starts_once_and_never_changes_after_its_end(store):
    write = store.db.write_now
    id = write(histories.add_execution, write(histories.new_session), "1")
    write(executions.start, id, 1)
    with pytest.raises(WrongState, match="already running"):
        write(executions.start, id, 2)
    write(executions.change, id, status="ok", outcome="{}")
    finished = write(executions.get, id)
    with pytest.raises(WrongState, match="already ok"):
        write(executions.start, id, 2)
    with pytest.raises(WrongState, match="already ok"):
        write(executions.change, id, status="lost", outcome="{}", idempotency_key=None)
    assert write(executions.get, id) == finished


def test_a_run_never_changes_after_its_end(store):
    write, settings = store.db.write_now, histories.SETTINGS
    caller = Caller(key_id=write(histories.new_session).key_id)
    submission = record.Submission(caller, "once", settings)
    limits = intake.resolve_limits(settings.runs.limits, None, "")
    run = Run(id="id", status="ok", limits=limits, language="python", created_at=datetime.now(UTC))
    write(record.finish, submission, run, [], ran=True)
    with pytest.raises(WrongState):
        write(record.finish, submission, record.as_lost(run), None, ran=False)
    assert write(record.load, caller, run.id) == run
    assert write(record.earlier, submission) == run.id
