import asyncio
import contextlib
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from kernelgate.gateway.model.oauth import grants as module
from kernelgate.gateway.model.oauth.grants import Grant, Grants
from kernelgate.settings.model_routes import ModelRouteSettings
from kernelgate.store import keys
from kernelgate.store.records import StoredRecords
from kernelgate.store.sqlite import Sqlite


@pytest.mark.parametrize(("race_s", "survives"), [(1000, True), (-1000, False)])
async def test_only_a_late_second_use_of_a_refresh_token_ends_the_grant(
    tmp_path, monkeypatch, race_s, survives
):
    monkeypatch.setattr(module, "_RACE_S", race_s)
    with contextlib.closing(Sqlite(tmp_path)) as db:
        db.migrate()
        await db.write(keys.create, "name", "token")
        keys_access = SimpleNamespace(
            standing=AsyncMock(return_value=SimpleNamespace(revoked=False))
        )
        service = SimpleNamespace(records=StoredRecords(db), access=keys_access)
        grants = Grants(service, ModelRouteSettings())
        grant = Grant(id="1", key_id=await db.read(keys.identify, "token"), client_id="", scopes=[])
        access, refresh = [await grants.issue(kind, grant) for kind in ("access", "refresh")]
        uses = await asyncio.gather(*(grants.spend("refresh", refresh, grant) for _ in range(3)))
        assert sorted(uses) == [False, False, True]
        assert (await grants.find("access", access) == grant) is survives
