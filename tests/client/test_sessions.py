import asyncio
import inspect
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from kernelgate import errors
from kernelgate.client import AsyncClient, AsyncSession, Client, Session, polling


def test_a_block_ends_the_session_that_it_made_and_no_other(sdk):
    with sdk.session(limits={"timeout_s": 50}) as session:
        with sdk.attach(session.id) as same:
            same.run("x = 21")
        assert session.run("x * 2").result == "42"
        assert session.info().limits.timeout_s == 50
    assert session.info().end_reason == "deleted"


def test_rollback_and_fork_reach_a_version(sdk):
    with sdk.session() as session:
        first = session.run("x = 1", checkpoint=True, snippet="start")
        session.run("x = 2")
        with session.fork(first.version) as fork:
            assert (fork.run("x").result, session.run("x").result) == ("1", "2")
        assert session.rollback(first.version).version == 1
        assert session.run("x").result == "1"
        assert [version.parent for version in session.versions()] == [None, 1, 2, 1]
        assert [version.code for version in session.versions("start")] == ["x = 1"]


def test_files_and_artifacts_travel_whole(sdk, tmp_path):
    data, odd = bytes(range(256)) * 10_000, "a dir/50% #1?ü.txt"
    (tmp_path / "in").write_bytes(data)
    with sdk.session() as session:
        assert session.upload("big", tmp_path / "in").size == len(data)
        session.upload(odd, "é")
        assert session.download(odd) == "é".encode()
        (artifact,) = session.run("import shutil; shutil.copy('big', 'copy')").artifacts
        assert session.download(artifact) == data
        session.save("copy", tmp_path / "out")
        with pytest.raises(errors.NotFound):
            session.save("absent", tmp_path / "out")
        assert (tmp_path / "out").read_bytes() == data
        assert {path.name for path in tmp_path.iterdir()} == {"in", "out"}
        session.delete("big")
        with pytest.raises(errors.InvalidField, match="path"):
            session.delete("..")
        assert [file.path for file in session.files()] == [odd, "copy"]


def test_listings_go_past_one_page(sdk):
    with sdk.session() as session:
        session.run("for n in range(1005): open(f'{n}', 'w').close()")
        assert len(session.files()) == 1005


def test_a_long_cell_is_polled_to_its_end(sdk, shared_id, monkeypatch):
    monkeypatch.setattr(polling, "WAIT_S", 0.1)
    with sdk.attach(shared_id) as session:
        before = len(session.versions())
        assert session.run("import time; time.sleep(1); 'done'").result == "'done'"
        assert len(session.versions()) == before + 1


async def test_a_long_try_is_polled_to_its_end_and_a_block_ends_all_its_forks(
    server, client, monkeypatch
):
    monkeypatch.setattr(polling, "WAIT_S", 0.1)
    async with AsyncClient(server.url, client.token) as sdk, sdk.session() as session:
        assert (await session.change(undo="off")).undo == "off"
        with pytest.raises(errors.InvalidField, match="candidates"):
            await session.try_code("1")
        tried = await session.try_code(("1 / 0", "import time; time.sleep(1); x = 1"))
        assert ([each.status for each in tried.attempts], tried.kept) == (["error", "ok"], 1)
        drawn = await session.run("import uuid; print(uuid.uuid4())")
        await session.run("del x")
        async with session.forks(2, drawn.version, replay=True) as forks:
            assert [(await fork.run("x")).result for fork in forks] == ["1", "1"]
            assert forks[0].differed == forks[0].replayed[-1:] == [drawn.version]
        assert [(await fork.info()).state for fork in forks] == ["ended", "ended"]


def test_forks_are_reseeded_and_a_fork_is_not_unless_they_say_otherwise(sdk):
    def draw(forked):
        with forked as made:
            return (made[0] if isinstance(made, list) else made).run("random.random()").result

    with sdk.session() as session:
        session.run("import random")
        drawn = [draw(session.fork()), draw(session.fork(reseed=True))]
        drawn += [draw(session.forks(1)), draw(session.forks(1, reseed=False))]
        own = session.run("random.random()").result
        assert [value == own for value in drawn] == [True, False, False, True]


def test_a_stream_shows_only_its_own_cell_while_it_runs(sdk, shared_id):
    with sdk.attach(shared_id) as session:
        session.run("print('earlier')")
        stream = session.stream("print('began', flush=True); import time; time.sleep(600)")
        assert next(event.text for event in stream if event.text).startswith("began")
        session.interrupt()
        assert [*stream][-1].type == "execution_done"
        assert (stream.execution.status, stream.execution.stdout) == ("interrupted", "began\n")


def test_a_callers_key_gives_the_first_execution_again(sdk, shared_id):
    with sdk.attach(shared_id) as session:
        first = session.run("print('once')", idempotency_key="k")
        again = session.stream("print('once')", idempotency_key="k")
        assert "".join(event.text for event in again) == "once\n"
        assert again.execution.id == first.id


def test_a_refusal_is_the_servers_own_exception(server, sdk):
    with sdk.session(budget={"iterations": 1}) as session:
        assert session.run("1 / 0").error.name == "ZeroDivisionError"
        with pytest.raises(errors.SessionEnded) as caught:
            [*session.stream("1")]
        assert (caught.value.status, caught.value.details["reason"]) == (410, "iterations")
    with pytest.raises(errors.InvalidField, match=r"^language: 'cobol'"):
        sdk.session("cobol")
    with pytest.raises(errors.NotFound):
        sdk.attach("absent")
    with Client(server.url, "wrong") as stranger, pytest.raises(errors.Unauthorized):
        stranger.session()
    with pytest.raises(errors.KernelgateError, match="closed"):
        stranger.session()


@pytest.mark.parametrize(("url", "key"), [("localhost:8888", "k"), (None, None), (None, "a\nb")])
def test_a_bad_address_or_key_is_named_at_once(monkeypatch, url, key):
    monkeypatch.delenv("KERNELGATE_TOKEN", raising=False)
    with pytest.raises(errors.ConfigurationError, match="URL" if url else "key"):
        Client(url, key)


async def test_async_sessions_run_side_by_side(server, client):
    async with AsyncClient(server.url, client.token) as sdk, sdk.session() as session:
        await session.run("x = 1")
        async with await session.fork() as fork:
            both = await asyncio.gather(session.run("x + 1"), fork.run("x + 2"))
            assert [execution.result for execution in both] == ["2", "3"]
            assert "".join([event.text async for event in fork.stream("print(x)")]) == "1\n"
        assert (await fork.info()).state == "ended"


async def test_the_blocking_client_works_inside_a_running_loop_and_across_threads(sdk, shared_id):
    with sdk.attach(shared_id) as session, ThreadPoolExecutor(4) as pool:
        assert [done.result for done in pool.map(session.run, "1234")] == [*"1234"]


def test_both_kinds_of_session_take_the_same_calls():
    def calls(kind):
        public = (item for item in vars(kind).items() if not item[0].startswith("_"))
        return {name: (inspect.signature(f).parameters, f.__doc__) for name, f in public}

    assert calls(Session) == calls(AsyncSession)


def test_importing_it_loads_none_of_the_server():
    code = "import sys, kernelgate.client; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    ours = {name.split(".")[1] for name in loaded if name.startswith("kernelgate.")}
    assert ours == {"client", "errors", "schemas"}
