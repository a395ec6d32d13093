"""What a request is told when the session keeps it waiting."""

import asyncio
from unittest.mock import Mock

from kernelgate.executions.cell import Cell
from kernelgate.sessions import commands
from kernelgate.sessions.queue import WorkQueue
from kernelgate.sessions.rollback import Rollback, Target
from kernelgate.tasks import Tasks


async def test_a_rollback_is_refused_for_a_cell_but_waits_for_a_checkpoint(monkeypatch):
    monkeypatch.setattr(commands, "_WAIT_FOR_CELLS_S", 0.001)
    queue, checkpoint_stored = WorkQueue(), asyncio.Event()
    loop = commands.CommandLoop(Tasks(), lambda: queue.runs_code)
    loop.add(checkpoint_stored.wait)
    with queue.holding(Rollback(Mock(), Target(0, 0), replay=False)):
        waiting = asyncio.create_task(loop.run_unless_busy(checkpoint_stored.wait))
        assert not (await asyncio.wait([waiting], timeout=0.05))[0]
        queue.add(Mock(spec=Cell, hidden=True))
        await asyncio.wait([waiting])
    assert "running a cell" in str(waiting.exception())
