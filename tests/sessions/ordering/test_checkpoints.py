"""When checkpoints are taken, and what a session is told when it falls back to one."""

import asyncio

import pytest

from kernelgate.schemas import operations as op
from tests.sessions.ordering.scripted_server import until


async def test_back_to_back_cells_skip_checkpoints_until_enough_work_is_unprotected(scripted):
    server = await scripted.start(checkpoints={"after_work_s": 8})
    session = await server.session(undo="when_idle")
    for code, seconds in (("a hang", 2), ("b", 1), ("c", 1), ("d hang", 8), ("e", 1)):
        await session.submit(code, timeout_s=seconds)
    await session.run("f")
    await asyncio.sleep(1)
    assert await session.restorable() == [4, 6]


async def test_sessions_that_pause_together_all_become_restorable(scripted, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    server = await scripted.start()
    server.jail.save_s = 0.3
    sessions = [await server.session(undo="when_idle") for _ in range(6)]
    for number, session in enumerate(sessions):
        await session.start(f"c{number} hold")
    server.jail.release()
    await asyncio.sleep(3)
    assert [await session.restorable() for session in sessions] == [[1]] * 6


async def test_a_death_between_cells_is_reported_by_the_next(server, session):
    await session.run("a", checkpoint=True)
    await session.run("b")
    session.sandbox.vanish()
    await until(lambda: not server.jail.sandboxes)
    assert (await session.view()).state == "hibernated"
    assert await session.state() == ("a", "restored")


async def test_a_cell_that_crashes_also_names_what_was_lost_before_it(session):
    await session.run("a", checkpoint=True)
    await session.run("b")
    session.sandbox.vanish()
    await asyncio.sleep(1)
    change = (await session.run("c exit")).state_change
    assert (change.restored_from, change.missing_versions) == (1, [2, 3])


async def test_cells_that_crash_in_a_row_cost_no_checkpoint(session):
    await session.run("a", checkpoint=True)
    for name in "bcd":
        assert (await session.run(f"{name} exit")).state_change.restored_from == 1
    assert (await session.state(), await session.restorable()) == (("a", "restored"), [1])


async def change_without_a_version(session, how):
    if how == "thread":
        session.sandbox.state.append("b")
    elif how == "comm":
        await session.server.finish(await session.send("comm_open", "b"))
    else:
        sent = await session.send("execute_request", "b", **{how: how == "silent"})
        await session.server.finish(sent)


@pytest.mark.parametrize("how", ["store_history", "silent", "comm", "thread"])
@pytest.mark.parametrize("then", ["fork", "crash", "hibernate"])
async def test_a_change_that_makes_no_version_is_saved(session, how, then):
    await session.run("a", checkpoint=True)
    await change_without_a_version(session, how)
    if then == "fork":
        session = await session.fork()
    elif then == "hibernate":
        await session.call(op.Hibernate)
    else:
        assert (await session.call(op.Checkpoint)).warnings == []
        assert (await session.run("c exit")).status == "crashed"
    assert await session.state() == ("a b", "restored" if then == "crash" else "kept")


async def test_a_killed_server_names_the_loss_of_a_change_that_made_no_version(server):
    unsaved, saved = [await server.session(undo="when_idle") for _ in range(2)]
    for session in (unsaved, saved):
        await session.run("a", checkpoint=True)
        await change_without_a_version(session, "silent")
    await saved.call(op.Checkpoint)
    await server.kill()
    assert await (await unsaved.fork()).state() == await unsaved.state() == ("a", "restored")
    assert await saved.state() == ("a b", "kept")


async def test_ending_stores_the_files_even_without_a_checkpoint(scripted):
    session = await (await scripted.start(checkpoints={"enabled": False})).session()
    await session.run("a")
    session.sandbox.write("job.txt", "mine")
    await session.call(op.EndSession, purge=False)
    assert await session.stored("job.txt") == "mine"


async def test_a_standby_gives_way_first_when_the_server_is_full(scripted):
    server = await scripted.start(max_sandboxes=4)
    sessions = [await server.session(undo="every_cell")]
    await sessions[0].run_all("a", "b")
    await sessions[0].rollback(1)
    await asyncio.sleep(1)
    [standby] = server.jail.sandboxes - {sessions[0].sandbox}
    sessions += [await server.session() for _ in range(3)]
    assert standby not in server.jail.sandboxes
    assert [(await session.view()).state for session in sessions] == ["idle"] * 4
