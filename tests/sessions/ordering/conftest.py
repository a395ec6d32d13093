"""These tests run the service in process, on a simulated clock, with scripted kernels."""

import asyncio

import pytest

pytest.register_assert_rewrite("tests.sessions.ordering.laws", "tests.sessions.ordering.schedule")

from kernelgate.errors import Refusal, StorageError  # noqa: E402
from tests.sessions.ordering.scripted_server import Installation, ScriptedServer  # noqa: E402
from tests.sessions.ordering.simulated_loop import SimulatedLoop, simulated_time  # noqa: E402


def pytest_asyncio_loop_factories():
    return {"simulated": SimulatedLoop}


@pytest.fixture(scope="session")
def installation(tmp_path_factory):
    made = Installation(tmp_path_factory.mktemp("scripted"))
    yield made
    made.close()


@pytest.fixture
async def scripted(installation, caplog):
    """A server that has not started. Afterwards it must stop cleanly, with nothing left over."""
    with simulated_time():
        server = ScriptedServer(installation)
        yield server
        server.heal()
        try:
            async with asyncio.timeout(300):
                await server.service.drain()
            await asyncio.sleep(1)
            assert not server.jail.sandboxes
            assert not any(server.service.context.sandboxes.values())
        finally:
            await server.close()
        await asyncio.sleep(1)
        assert asyncio.all_tasks() == {asyncio.current_task()}
    logged = [*caplog.get_records("call"), *caplog.records]
    errors = [record.exc_info[1] for record in logged if record.exc_info]
    for error in errors:
        if not isinstance(error, StorageError | Refusal):
            raise error


@pytest.fixture
async def server(scripted):
    """A server that takes no checkpoint of its own accord, unless a session has `every_cell`."""
    return await scripted.start(checkpoints={"after_idle_s": 3600, "after_work_s": 3600})


@pytest.fixture
async def session(server):
    return await server.session(undo="when_idle")
