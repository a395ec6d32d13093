import asyncio
from unittest.mock import AsyncMock

import pytest
from hypothesis import given, settings, strategies

from kernelgate.feedback.text import encoded_length
from kernelgate.gateway.base import Gateway
from kernelgate.gateway.model import paging
from kernelgate.gateway.model.context import ToolContext
from kernelgate.gateway.model.tool import ModelTools, StillWorking, ToolArguments, ToolReply
from kernelgate.settings import Settings


@pytest.mark.parametrize("cancelled", [False, True])
async def test_neither_the_deadline_nor_a_cancellation_stops_the_work(cancelled):
    tools, gate = ModelTools(), asyncio.Event()

    @tools.add("GET", "/slow", "reads")
    async def slow(context: ToolContext, arguments: ToolArguments) -> ToolReply:
        await gate.wait()
        return ToolReply()

    service = AsyncMock(**{"secret_values.return_value": []})
    gateway = Gateway(service, Settings(model_routes={"reply_s": 100 if cancelled else 0.01}), None)
    call = asyncio.create_task(
        tools[0].call(ToolContext(gateway, None, None, "", None), ToolArguments())
    )
    await asyncio.sleep(0)
    (work,) = gateway.requests
    if cancelled:
        call.cancel()
    with pytest.raises(asyncio.CancelledError if cancelled else StillWorking):
        await call
    gate.set()
    assert await work == ToolReply()


def test_by_default_a_reply_comes_before_chatgpt_gives_up():
    routes = Settings().model_routes
    assert max(routes.wait_s, routes.fetch_s) < routes.reply_s < 45


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    strategies.lists(strategies.tuples(strategies.text(max_size=4), strategies.integers(0, 5000)))
)
def test_pages_are_bounded_and_add_up_to_the_text(runs):
    text, pages, offset = "".join(piece * times for piece, times in runs), [], 0
    while offset is not None:
        page = paging.page(text, offset)
        assert encoded_length(page.text) <= paging.PAGE_CHARS
        pages.append(page.text)
        offset = page.next_offset
    assert "".join(pages) == text
