"""Answers a replayed cell's tool calls from the record. No client hears of them."""

import json
import math
import time
from collections import defaultdict, deque

from kernelgate.executions.state import Stop
from kernelgate.executions.tool_calls import ToolCalls
from kernelgate.schemas.executions import Outcome
from kernelgate.schemas.tools import RecordedCall, ToolCall, Toolset, as_json
from kernelgate.settings.tools import ToolSettings
from kernelgate.store.tool_calls import CallRecord

_IN_ORDER_S = 1
"""How long a result is held back for one that came before it, whose call may never be made."""
_AS_BEFORE = Stop("timeout", "Timeout", "The {noun} was stopped where it was the first time.")


class RecordedTools(ToolCalls):
    """Answers each call as the same call was answered before, and stops the cell at a new one."""

    def __init__(
        self, toolset: Toolset, settings: ToolSettings, record: CallRecord, stopped_s: float | None
    ) -> None:
        """`stopped_s` is for how long the cell had run, without its waits, if it was stopped."""
        super().__init__(toolset, settings)
        self.problem: str | None = None
        """Why the cell cannot be replayed."""
        self._unmade = defaultdict[str, deque[RecordedCall]](deque)
        for call in record.calls:
            self._unmade[_key(call)].append(call)
        self._order = dict.fromkeys(record.answered)
        self._held: dict[str, tuple[int, RecordedCall]] = {}
        self._stopped_s = math.inf if stopped_s is None else stopped_s
        self._began_at = self._moved_at = time.monotonic()

    @property
    def all_made(self) -> bool:
        return not any(self._unmade.values())

    def add_to(self, outcome: Outcome) -> None:
        outcome.tool_calls_made = self._made

    def _receive(self, number: int, call: ToolCall, *, alone: bool) -> None:
        if self.problem:
            return
        if not (same := self._unmade.get(_key(call))):
            self.problem = f"it made a call of the tool {call.name} that is not in its record"
        elif (first := same.popleft()).masked:
            self.problem = f"a result of the tool {call.name} held a secret, which was not recorded"
        elif first.answered:
            self._held[first.id], self._moved_at = (number, first), time.monotonic()
            self._release()

    def _release(self) -> None:
        """Passes results on in their first order, for code that takes whichever comes next."""
        while (id := next(iter(self._order), None)) in self._held:
            self._pass_on(id)

    def _pass_on(self, id: str) -> None:
        number, call = self._held.pop(id)
        del self._order[id]
        self._bytes_left -= len(as_json(call.output)) if call.error is None else 0
        self._kernel.tools.reply(number, call.output, call.error)
        self._moved_at = time.monotonic()

    def _check_limits(self, now: float, cpu_s: float) -> Stop | None:
        """Releases results that were held too long, and returns why the replay must stop, if so."""
        if self.problem:
            return Stop("error", "ToolError", self.problem)
        if self._held and now - self._moved_at > _IN_ORDER_S:
            for id in [id for id in self._order if id in self._held]:
                self._pass_on(id)
        done = self.all_made and not self._held
        return _AS_BEFORE if done and now - self._began_at >= self._stopped_s else None

    def _abandon_calls(self) -> None:
        self._held.clear()


def _key(call: ToolCall) -> str:
    return json.dumps([call.name, call.input], sort_keys=True)
