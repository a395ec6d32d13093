"""Each write through a journal is made exactly once, or its failure is named."""

import asyncio
import threading

import pytest

from kernelgate.errors import NotFound, StorageError
from kernelgate.schemas.messages import Message
from kernelgate.store import budgets, events, purges, sessions
from kernelgate.store.database import after_commit
from kernelgate.store.session_journal import SessionJournal
from kernelgate.tasks import Tasks
from tests.store import histories


class Case:
    """A session whose writes each use one iteration, which counts how often they were made."""

    def __init__(self, db, tasks):
        self.db, self.session = db, db.write_now(histories.new_session)
        self.journal = SessionJournal(db, tasks, self.session.id, lambda _: None)

    def count(self, db):
        return budgets.charge(db, self.session.budget_id, cells=1).iterations_used

    def failing(self, *errors):
        """A write that is made and then raises, once for each of the errors."""
        errors = list(errors)

        def change(db):
            count = self.count(db)
            if errors:
                raise errors.pop(0)
            return count

        return change

    def print(self, text):
        self.journal.append(None, Message.make("iopub", "stream", {"name": "stdout", "text": text}))

    def stored(self):
        """The count, the printed texts, and the warnings for the next cell."""

        def read(db):
            printed = [e.message.content["text"] for e in events.of_session(db, self.session.id, 0)]
            notices = sessions.get(db, self.session.id).notices or []
            return budgets.get(db, self.session.budget_id).iterations_used, printed, notices

        return self.db.read_now(read)


@pytest.fixture
async def case(store):
    tasks = Tasks()
    yield Case(store.db, tasks)
    await tasks.close()


@pytest.mark.parametrize("error", [StorageError(), ValueError(), NotFound("no such version")])
async def test_a_write_that_fails_once_is_made_once_and_in_order(case, error):
    case.print("before")
    first = case.journal.record(case.failing(error))
    case.print("between")
    second = case.journal.record(case.count)
    await case.journal.try_flush()
    await case.journal.flush()
    assert (await first, await second) == (1, 2)
    assert case.stored() == (2, ["before", "between"], [])


async def test_a_write_that_cannot_be_made_leaves_its_events_and_a_warning(case):
    case.print("before")
    broken = case.journal.record(case.failing(*[ValueError()] * 9))
    assert await case.journal.commit(case.count) == 1
    count, printed, [warning] = case.stored()
    assert (await broken, count, printed) == (None, 1, ["before"])
    assert "failed to store a change" in warning


async def test_events_that_cannot_be_stored_leave_their_write_and_a_warning(case):
    case.journal.append(None, Message.make("iopub", "status", {"no JSON": object()}))
    assert await case.journal.record(case.count) == 1
    count, printed, [_] = case.stored()
    assert (count, printed) == (1, [])


async def test_a_write_that_cannot_be_made_gives_way_to_its_substitute(case):
    def announce(result):
        return [(None, Message.make("iopub", "stream", {"name": "stdout", "text": result}))]

    broken = case.failing(*[ValueError()] * 9)
    assert await case.journal.record(broken, announce, instead=lambda _: "lost") == "lost"
    assert case.stored() == (0, ["lost"], [])


async def test_the_writes_of_a_purged_session_are_dropped_in_silence(case, caplog):
    case.db.write_now(purges.hide, case.session.id)
    case.print("late")
    assert await case.journal.record(lambda db: sessions.get(db, case.session.id)) is None
    assert not case.journal.behind and not caplog.records


@pytest.mark.parametrize("recorded", [True, False], ids=["recorded", "committed"])
async def test_a_cancellation_during_a_write_neither_repeats_it_nor_hides_it(case, recorded):
    entered, release = threading.Event(), threading.Event()

    def held(db):
        entered.set()
        release.wait(30)
        return case.count(db)

    def announce(_):
        return [(None, Message.make("iopub", "stream", {"name": "stdout", "text": "made"}))]

    heard = asyncio.ensure_future(anext(case.journal.read(0)))
    if recorded:
        case.journal.record(held, announce)
    writing = asyncio.create_task(
        case.journal.flush() if recorded else case.journal.commit(held, announce)
    )
    await asyncio.to_thread(entered.wait, 30)
    writing.cancel()
    await asyncio.wait([writing])
    release.set()
    assert (await asyncio.wait_for(heard, 30)).message.content["text"] == "made"
    assert await case.journal.commit(case.count) == 2
    assert case.stored() == (2, ["made"], [])


async def test_an_effect_in_memory_follows_only_a_commit_and_precedes_the_next_write(case):
    effects = []

    def change(db, name, error=None):
        after_commit(db, lambda: effects.append(name))
        assert name not in effects
        if error:
            raise error

    with pytest.raises(ValueError):
        await case.journal.commit(lambda db: change(db, "rolled back", ValueError()))
    _, seen = await asyncio.gather(
        case.db.write(change, "committed"), case.db.write(lambda _: list(effects))
    )
    assert seen == effects == ["committed"]
