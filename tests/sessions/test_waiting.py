"""What a request is told when the session keeps it waiting."""

import asyncio
from unittest.mock import Mock

from kernelgate.sessions import session as module
from kernelgate.sessions.targets import Target
from kernelgate.sessions.work.base import Chore, StoppableWork
from kernelgate.sessions.work.rollback import RollbackWork
from kernelgate.tasks import Tasks


class Cell(StoppableWork):
    async def run(self):
        pass


async def test_a_rollback_is_refused_for_a_cell_but_waits_for_a_checkpoint(monkeypatch):
    monkeypatch.setattr(module, "_WAIT_FOR_CELLS_S", 0.001)
    monkeypatch.setattr(module, "Lifecycle", Mock())
    tasks = Tasks()
    session = module.LiveSession(Mock(tasks=tasks), Mock(), Mock())
    session.add(Chore(asyncio.Event().wait))
    rollback = RollbackWork(session, Target(0, 0), Mock())
    waiting = asyncio.create_task(session.do_unless_busy(rollback))
    assert not (await asyncio.wait([waiting], timeout=0.05))[0]
    session.add(Cell())
    await asyncio.wait([waiting])
    assert "running a cell" in str(waiting.exception())
    await tasks.close()
