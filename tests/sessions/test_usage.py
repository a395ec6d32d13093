import asyncio
from types import SimpleNamespace

from kernelgate.sessions.processes import SessionProcesses


async def test_the_kernel_is_free_for_cells_while_cpu_use_is_sampled():
    lock = asyncio.Lock()

    async def sample_cpus():
        assert not lock.locked()
        return 0.5

    async def usage(cpus):
        return cpus, lock.locked()

    kernel = SimpleNamespace(
        alive=True, processes=SimpleNamespace(sample_cpus=sample_cpus, usage=usage)
    )
    life = SimpleNamespace(
        kernel=kernel, lock=lock, state=SimpleNamespace(phase=None, reachable=True)
    )
    assert await SessionProcesses(SimpleNamespace(life=life)).usage() == (0.5, True)
