import copy
import time
import uuid

import pytest

from kernelgate.errors import CheckpointError
from kernelgate.sessions.checkpoints.thinning import Thinner
from kernelgate.settings import Settings
from kernelgate.store import budgets, checkpoints, holdings, sessions, versions
from kernelgate.store.pages import Layout, Pack
from tests.store import histories
from tests.store.conftest import database, postgres_server, store  # noqa: F401


class History:
    """A session whose packs are in the database only."""

    def __init__(self, db, thinner, **policy):
        self.db, self.thinner = db, thinner
        self.id = db.write_now(histories.new_session, **policy).id

    def sibling(self):
        """Another session of the same key."""

        def create(db):
            first = sessions.get(db, self.id)
            return sessions.create(
                db, budgets.get(db, first.budget_id), None, "python", first.limits
            )

        other = copy.copy(self)
        other.id = self.db.write_now(create).id
        return other

    def save(self, *sizes_mb, sharing=()):
        """One cell for each size. Gives the last one's own pack."""
        for size_mb in sizes_mb:
            pack = Pack(blob=uuid.uuid4().hex, pages=1, size=size_mb << 20, digest="")
            self.db.write_now(self._save, pack, sharing)
        return pack

    def _save(self, db, pack, sharing):
        version = histories.add_cell(db, self.id)
        record = checkpoints.CheckpointRecord(
            uuid.uuid4().hex, self.id, version, True, 0, "a runtime", "a spec", 1, time.time()
        )
        holdings.register(db, "pages", self.id, {pack.blob: pack.size})
        checkpoints.add(db, record, Layout(packs=[*sharing, pack], files={}))
        sessions.change(db, self.id, checkpoint_id=record.id)
        self.thinner.make_room(db, record, pack.size)

    @property
    def kept(self):
        return sorted(found.version for found in self.db.read_now(checkpoints.of_session, self.id))

    def reason(self, version):
        return self.db.read_now(versions.get, self.id, version).no_checkpoint


@pytest.fixture
def histories_under(store):  # noqa: F811
    def make(count, policy=None, **quotas):
        thinner = Thinner(Settings(checkpoints=quotas))
        return [History(store.db, thinner, **policy or {}) for _ in range(count)]

    return make


@pytest.mark.parametrize(
    ("whose", "quota"),
    [
        ("session's", {"session_mb": 8}),
        ("key's", {"policy": {"storage_mb": 16}}),
        ("server's", {"total_mb": 8}),
    ],
)
def test_each_quota_keeps_a_spread_and_is_named(histories_under, whose, quota):
    [session] = histories_under(1, **quota)
    session.save(*[1] * 30)
    kept = session.kept
    assert len(kept) == 8 and kept[-3:] == [28, 29, 30] and kept[0] < 15
    assert f"the {whose} quota of 8 MB" in session.reason(1)
    with pytest.raises(CheckpointError, match=whose):
        session.save(9)
    assert session.kept == kept


def test_small_checkpoints_stay_if_a_large_one_has_to_go_anyway(histories_under):
    [session] = histories_under(1, session_mb=20)
    session.save(1, 1, 1, 12, 12)
    assert session.kept == [1, 2, 3, 5]


def test_a_busy_session_pays_for_its_own_checkpoints(histories_under):
    quiet, busy = histories_under(2, total_mb=12)
    quiet.save(1, 1, 1)
    busy.save(*[1] * 20)
    assert (quiet.kept, len(busy.kept)) == ([1, 2, 3], 9)


def test_packs_that_a_fork_holds_cost_no_third_session(histories_under):
    quiet, source = histories_under(2, total_mb=20)
    fork = source.sibling()
    quiet.save(1, 1, 1)
    fork.save(1, sharing=[source.save(12)])
    fork.save(1)
    source.save(1, 6)
    assert (quiet.kept, source.kept, fork.kept) == ([1, 2, 3], [2, 3], [2])


def test_only_an_ended_session_loses_what_it_wakes_from(histories_under):
    sleeper, busy = histories_under(2, total_mb=10)
    sleeper.save(6)
    with pytest.raises(CheckpointError, match="server's"):
        busy.save(6)
    sleeper.db.write_now(sessions.change, sleeper.id, ended_at=time.time())
    busy.save(6)
    assert (sleeper.kept, busy.kept) == ([], [1])


def test_a_key_with_many_small_sessions_pays_before_a_key_with_one_larger(histories_under):
    quiet, greedy = histories_under(2, total_mb=20)
    quiet.save(2, 2, 2, 2)
    for _ in range(10):
        greedy.sibling().save(1, 1, 1)
    assert quiet.kept == [1, 2, 3, 4]
    day_before = time.time() - 90_000
    quiet.db.write_now(sessions.change, quiet.id, active_at=day_before)
    greedy.save(4)
    assert len(quiet.kept) < 4


def test_a_key_whose_sleeping_sessions_fill_the_quota_keeps_no_other_key_from_saving(
    histories_under,
):
    quiet, greedy = histories_under(2, total_mb=12)
    sleepers = [greedy.sibling() for _ in range(4)]
    for sleeper in sleepers:
        sleeper.save(3)
    quiet.save(2, 2)
    assert (quiet.kept, [sleeper.kept for sleeper in sleepers]) == ([1, 2], [[1]] * 4)
    with pytest.raises(CheckpointError, match="server's"):
        greedy.save(1)
