"""Asks a cell's client for the results of its tool calls."""

import asyncio
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from kernelgate.errors import Conflict, InvalidField, TooLarge
from kernelgate.executions.state import Stop
from kernelgate.executions.tool_calls import ToolCalls
from kernelgate.feedback.text import clip
from kernelgate.guest.frames import FrameError
from kernelgate.guest.tool_calls import MAX_OPEN_CALLS
from kernelgate.schemas.executions import Outcome
from kernelgate.schemas.messages import Message
from kernelgate.schemas.tools import (
    CALL,
    MAX_ERROR_CHARS,
    MAX_OUTPUT_BYTES,
    RESULT,
    ToolCall,
    ToolResult,
    Toolset,
    as_json,
)
from kernelgate.settings.tools import ToolSettings
from kernelgate.store import executions
from kernelgate.store.session_journal import SessionJournal

_GATHER_S, _MOST_GATHER_S = 0.02, 0.2
"""How long to wait for a further call, and in all, so that calls reach the client together."""


@dataclass
class _OpenCall:
    """A call that has no result yet."""

    number: int
    call: ToolCall
    made_at: float
    stored: bool = False


class ClientTools(ToolCalls):
    """Shows a cell's calls to its client, passes the results back, and bounds the waits.

    A call is stored before any client hears of it, and its result is stored too, so that a replay
    needs no client.
    """

    def __init__(
        self,
        toolset: Toolset,
        settings: ToolSettings,
        journal: SessionJournal,
        execution_id: str,
        request: Message,
    ) -> None:
        super().__init__(toolset, settings)
        self._journal = journal
        self._execution_id = execution_id
        self._parent = request.header
        self._calls: dict[str, _OpenCall] = {}
        self._gathered: list[_OpenCall] = []
        self._announced: set[str] = set()
        self._answered: set[str] = set()
        self._wanted = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._flushes: set[asyncio.Task[None]] = set()
        self._waiting_since: float | None = None
        self._waited_s = self._worked_s = self._ticked_at = 0.0

    @property
    def awaited(self) -> list[ToolCall]:
        """The stored calls that have no result yet."""
        return [each.call for each in self._calls.values() if each.stored]

    @property
    def excused_s(self) -> float:
        """The time spent waiting for tools, less the CPU time that other threads used in it."""
        return max(self._wait_s() - self._worked_s, 0)

    def add_to(self, outcome: Outcome) -> None:
        outcome.tool_calls_made = len(self._announced)
        outcome.tool_wait_ms = round(1000 * self._wait_s())
        if not self._open and (left := len(self._announced - self._answered)):
            outcome.warnings.append(
                f"The cell ended without the result of {left} of its tool calls. "
                "The tools may have run all the same."
            )

    async def until_awaited(self, finished: asyncio.Event, seconds: float) -> None:
        """Returns when a result is wanted, or the cell has finished, or after that long."""
        waits = [asyncio.ensure_future(event.wait()) for event in (self._wanted, finished)]
        try:
            await asyncio.wait(waits, timeout=seconds, return_when="FIRST_COMPLETED")
        finally:
            for wait in waits:
                wait.cancel()

    async def answer(self, results: Sequence[ToolResult]) -> None:
        """Takes all of the results or none. A repeat is ignored, so a client may safely retry."""
        check_results(results, self._announced, {*self._calls, *self._answered})
        new = [result for result in results if result.id in self._calls]
        sizes = [len(as_json(result.output)) if result.error is None else 0 for result in new]
        if max(sizes, default=0) > MAX_OUTPUT_BYTES:
            limit = f"a tool's output may have at most {MAX_OUTPUT_BYTES >> 20} MB of JSON"
            raise TooLarge(limit, field="results")
        if sum(sizes) > self._bytes_left:
            raise TooLarge(self._over_total_message(), field="results")
        self._bytes_left -= sum(sizes)
        contents = []
        for result in new:
            error = result.error and clip(result.error, MAX_ERROR_CHARS)
            self._answered.add(result.id)
            self._kernel.tools.reply(self._calls.pop(result.id).number, result.output, error)
            given = {"output": result.output} if error is None else {"error": error}
            contents.append({"id": result.id, **self._without_secrets(given)})
        if contents:
            self._record(RESULT, contents)
            self._update_waiting()
        # Otherwise another gateway could still show these calls, and a client run them again.
        await self._journal.flush()

    def _without_secrets(self, given: dict[str, Any]) -> dict[str, Any]:
        secrets = self._kernel.secrets
        shown = (
            {key: secrets.hide_within(each) for key, each in given.items()} if secrets else given
        )
        return given if shown == given else {**shown, "masked": True}

    def _receive(self, number: int, call: ToolCall, *, alone: bool) -> None:
        if len(self._calls) >= MAX_OPEN_CALLS:
            raise FrameError("it has too many tool calls under way")
        now = time.monotonic()
        self._calls[call.id] = made = _OpenCall(number, call, now)
        self._gathered.append(made)
        self._update_waiting()
        if self._timer:
            self._timer.cancel()
        delay_s = 0 if alone else min(_GATHER_S, self._gathered[0].made_at + _MOST_GATHER_S - now)
        self._timer = asyncio.get_running_loop().call_later(delay_s, self._announce)

    def _announce(self) -> None:
        """Stores the calls that have gathered, and then shows them to the client."""

        def show(_: object) -> None:
            for each in gathered:
                each.stored = True
            self._update_waiting()

        gathered, self._gathered = self._gathered, []
        self._announced.update(each.call.id for each in gathered)
        self._record(CALL, [dict(each.call) for each in gathered]).add_done_callback(show)
        self._flushes.add(flush := asyncio.create_task(self._journal.try_flush()))
        flush.add_done_callback(self._flushes.discard)

    def _record(self, kind: str, contents: list[dict[str, Any]]) -> asyncio.Future[None]:
        """Stores calls or results as events, together with whether the cell is now waiting."""
        id, waiting = self._execution_id, not self._announced.isdisjoint(self._calls)
        events = [(id, Message.make("iopub", kind, each, self._parent)) for each in contents]
        return self._journal.record(
            lambda db: executions.change(db, id, waiting=waiting), lambda _: events
        )

    def _update_waiting(self) -> None:
        """Updates the flag that a result is wanted, and starts or stops the clock of the wait."""
        if self.awaited:
            self._wanted.set()
        else:
            self._wanted.clear()
        if not self._calls:
            self._waited_s, self._waiting_since = self._wait_s(), None
        elif self._waiting_since is None:
            self._waiting_since = time.monotonic()

    def _wait_s(self) -> float:
        since = self._waiting_since
        return self._waited_s + (0 if since is None else time.monotonic() - since)

    def _check_limits(self, now: float, cpu_s: float) -> Stop | None:
        """Returns a stop if one call, or all calls together, have waited too long."""
        before, self._ticked_at = self._ticked_at, now
        if self._waiting_since is None:
            return None
        if self._waiting_since <= before:
            self._worked_s += min(cpu_s, now - before)
        oldest, timeout_s = next(iter(self._calls.values())), self.toolset.timeout_s
        if now - oldest.made_at >= timeout_s:
            why = f"The {{noun}} got no result from the tool {oldest.call.name} in {timeout_s:g} s."
        elif self._wait_s() >= (total_s := self._settings.total_wait_s):
            why = f"The {{noun}} waited for its tools for {total_s:g} s in all, which is the limit."
        else:
            return None
        return Stop("timeout", "ToolTimeout", why)

    def _abandon_calls(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._calls:
            self._calls.clear()
            self._record(RESULT, [])
            self._update_waiting()


def check_results(
    results: Sequence[ToolResult], made: Collection[str], in_time: Collection[str]
) -> None:
    """Refuses unknown, doubled and late results. The calls `in_time` have or can take one."""
    seen = set()
    for index, result in enumerate(results):
        if result.id not in made:
            raise InvalidField(f"results.{index}.id", f"the cell made no call {result.id[:64]!r}")
        if result.id in seen:
            raise InvalidField(f"results.{index}.id", "that call is answered twice")
        seen.add(result.id)
    if late := next((result.id for result in results if result.id not in in_time), None):
        raise Conflict(f"the cell ended or was stopped before it got the result of {late}")
