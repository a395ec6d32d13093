import asyncio
import dataclasses
import datetime
import threading

import pytest

from kernelgate.client import AsyncClient, Client
from kernelgate.errors import InvalidField


@pytest.fixture(scope="module")
def sdk_session(server, shared):
    with Client(server.url, server.client.token) as client:
        yield client.attach(shared().id)


@dataclasses.dataclass
class Order:
    day: datetime.date
    total: float


def test_functions_are_described_checked_and_run_once_and_their_failures_raise(sdk_session):
    asked = []

    def orders(since: datetime.date, json: int = 1) -> list[Order]:
        """Those from that day on."""
        asked.append((since, json))
        return [Order(since, 2.5)]

    def broken(how):
        return {"large": "x" * 5_000_000, "strange": object()}[how]

    code = """
print(tools.orders.description, tools.orders.input_schema["required"])
print(tools.orders(since="2020-01-02"))
for call in [
    lambda: tools.orders(since="never"),
    lambda: tools.orders(since="2020-01-02", other=1),
    *(lambda how=how: tools.broken(how=how) for how in ("absent", "large", "strange")),
]:
    try: call()
    except ToolError as error: print(repr(str(error)))
"""
    described, found, *errors = sdk_session.run(code, tools=[orders, broken]).stdout.splitlines()
    assert described == "Those from that day on. ['since']"
    assert found == "[{'day': '2020-01-02', 'total': 2.5}]"
    assert asked == [(datetime.date(2020, 1, 2), 1)]
    causes = ["valid date", "not permitted", "KeyError: 'absent'", "over 4 MB", "serialize"]
    assert all(cause in error for cause, error in zip(causes, errors, strict=True)), errors

    for tools in ([lambda: 1], orders, [orders, orders], {"by_position": lambda x, /: x}):
        with pytest.raises(InvalidField):
            sdk_session.run("1", tools=tools)


def test_a_slow_function_holds_up_neither_other_calls_nor_the_deadline(sdk_session):
    released = threading.Event()
    tools = {"slow": lambda: released.wait(120), "release": released.set, "fast": lambda: 1}
    code = (
        "import asyncio\nslow = asyncio.ensure_future(tools.slow.aio())\n"
        "await tools.fast.aio(); await tools.release.aio(); await slow"
    )
    assert sdk_session.run(code, tools=tools).result == "True"
    released.clear()
    late = sdk_session.run("tools.slow()", tools=tools, tool_timeout_s=0.3)
    released.set()
    assert late.error.name == "ToolTimeout"


async def test_coroutines_run_together_while_a_cell_is_streamed(server, shared):
    both = asyncio.Barrier(2)

    async def meet(**named):
        await both.wait()
        return named["n"]

    async with AsyncClient(server.url, server.client.token) as client:
        session = await client.attach(shared("javascript").id)
        stream = session.stream("await Promise.all([1, 2].map(n => tools.meet({n})))", tools=[meet])
        kinds = [event.type async for event in stream]
    assert (kinds.count("tool_call"), stream.execution.result) == (2, "[ 1, 2 ]")
