import asyncio
from types import SimpleNamespace

from kernelgate.sessions.processes import SessionProcesses


async def test_the_workspace_is_free_for_cells_while_cpu_use_is_sampled():
    lock = asyncio.Lock()

    async def sample_cpus():
        assert not lock.locked()
        return 0.5

    async def usage(cpus):
        return cpus, lock.locked()

    kernel = SimpleNamespace(
        alive=True, processes=SimpleNamespace(sample_cpus=sample_cpus, usage=usage)
    )
    life = SimpleNamespace(kernel=kernel, state=SimpleNamespace(phase=None, reachable=True))
    parts = SimpleNamespace(files=SimpleNamespace(locked=lambda: lock))
    assert await SessionProcesses(parts, "key", life, None, None).usage() == (0.5, True)
