"""A failure of the store or of the server costs what it must, and the session then goes on."""

import re
import shutil

import pytest

from kernelgate import resources
from kernelgate.errors import Conflict, InvalidField, NotFound
from kernelgate.schemas import operations as op


async def test_all_works_again_after_a_failure_that_outlasted_a_hibernation(server, session):
    await session.run("a")
    session.sandbox.write("late.txt", "late")
    server.outage.begin("write")
    with pytest.raises(Conflict, match="could not store"):
        await session.call(op.Hibernate)
    server.outage.end()
    assert (await session.call(op.Checkpoint)).warnings == []
    assert await session.stored("late.txt") == "late"
    fork = await session.fork()
    assert (await fork.state(), fork.sandbox.files) == (("a", "kept"), {"late.txt": "late"})
    await session.rollback(1)
    await session.call(op.Hibernate)
    await session.call(op.Restart)
    await session.call(op.EndSession, purge=True)


async def test_a_cell_whose_outcome_the_server_fails_to_store_says_so_and_keeps_its_files(
    server, session, caplog
):
    first = await session.run("a")
    # Storing an error reads the outcome before it, which then raises an unexpected exception.
    with server.sql:
        server.sql.execute("UPDATE executions SET outcome = 'damaged' WHERE id = ?", [first.id])
    lost = await session.run("b write fail", idempotency_key="once")
    assert lost.status == "lost" and "failed to store the outcome" in lost.feedback
    assert await session.run("b write fail", idempotency_key="once") == lost
    assert (await session.stored("last"), await session.state()) == ("b", ("a b", "kept"))
    assert "a write failed" in caplog.text
    caplog.clear()


async def test_the_sessions_of_a_removed_language_can_be_read_ended_and_purged(scripted, tmp_path):
    shutil.copytree(resources.folder("kernelspecs") / "python", tmp_path / "snake")
    traits = tmp_path / "snake/language.toml"
    traits.write_text(re.sub(r"(?m)^(aliases|kernel_name) .*", "", traits.read_text()))
    session = await (await scripted.start(kernelspecs=tmp_path)).session(language="snake")
    await session.run("a")
    shutil.rmtree(tmp_path / "snake")
    await scripted.restart()
    with pytest.raises(InvalidField, match="snake"):
        await session.submit("b", wait_s=30)
    assert await session.notebook() == ["a"]
    await session.call(op.EndSession, purge=False)
    assert (await session.view()).state == "ended"
    await session.call(op.EndSession, purge=True)
    with pytest.raises(NotFound):
        await session.view()
