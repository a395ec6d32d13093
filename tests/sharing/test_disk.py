"""The last part of the disk is kept for keys that have stored little."""

import shutil
from types import SimpleNamespace

import pytest

from kernelgate.accounts import disk, quotas
from kernelgate.errors import OverQuota
from kernelgate.sessions.files import room
from kernelgate.settings import Settings
from kernelgate.store import holdings
from tests.store import histories
from tests.store.conftest import database, postgres_server, store  # noqa: F401

GB = 1 << 30


def test_the_reserve_is_refused_only_to_a_key_that_holds_more_than_its_share(store, monkeypatch):  # noqa: F811
    db, settings, space = store.db, Settings(), SimpleNamespace(free=GB)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: (20 * GB, 20 * GB - space.free, space.free))
    greedy = db.write_now(histories.new_session)
    db.write_now(holdings.keep_files, greedy.id, {"large": 8 * GB})
    db.read_now(quotas.admit, greedy.key_id, settings)

    quiet = db.write_now(histories.new_session)
    with pytest.raises(OverQuota, match="more than its fair share"):
        db.read_now(quotas.admit, greedy.key_id, settings)
    assert db.read_now(disk.room_for_key, quiet.key_id, settings) > GB
    space.free = 5 * GB
    assert db.read_now(disk.room_for_key, greedy.key_id, settings) == 3 * GB
    roomy = Settings(files_mb=100_000, policy={"storage_mb": None})
    assert db.read_now(room.under_quotas, roomy, greedy.id).size == 3 * GB
