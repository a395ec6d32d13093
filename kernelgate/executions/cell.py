"""An execution that a client asked for: a runner whose start, output and end are recorded."""

import asyncio
import logging
import time

from sqlalchemy import Connection

from kernelgate import metrics
from kernelgate.accounts.meter import CpuMeter
from kernelgate.errors import InternalError, Moved, Refusal, StorageError
from kernelgate.executions import artifacts, checks, responses, transactions
from kernelgate.executions.closing import closing_messages
from kernelgate.executions.output import Output
from kernelgate.executions.output_limit import OutputLimit, is_for_clients
from kernelgate.executions.runner import Runner
from kernelgate.executions.state import INTERRUPTED
from kernelgate.executions.tool_client import ClientTools
from kernelgate.executions.transactions import Ending, Place
from kernelgate.feedback import missing
from kernelgate.feedback.parts import describe_change
from kernelgate.kernels.kernel import KernelMessage
from kernelgate.schemas.executions import RESTARTED, CellRequest, Execution, StateChange
from kernelgate.schemas.messages import Message
from kernelgate.schemas.sessions import UndoMode
from kernelgate.settings import Settings
from kernelgate.store.executions import ExecutionRecord
from kernelgate.store.journal import Journal, NewEvent
from kernelgate.store.manifests import Entry, parents
from kernelgate.store.store import Store

FileChanges = tuple[list[Entry], list[str], list[str]]
"""What changed, what was removed, and any warnings."""

_MAX_DELETED = 20
_MAX_ANSWER_CHARS = 10_000

log = logging.getLogger(__name__)


class Cell(Runner):
    def __init__(
        self,
        settings: Settings,
        store: Store,
        journal: Journal,
        meter: CpuMeter,
        record: ExecutionRecord,
        options: CellRequest,
        request: Message,
        late: Output,
        place: Place | None = None,
    ) -> None:
        """`late` gathers what is printed between cells. A cell that makes a version takes it."""
        grace_s = settings.interrupt_grace_s
        if record.kind == "check":
            request = checks.as_check(request)
        self.tools: ClientTools | None = None
        if toolset := record.toolset:
            self.tools = ClientTools(toolset, settings.tools, journal, record.id, request)
        super().__init__(request, record.timeout_s, grace_s, meter, record.invocation, self.tools)
        self.record = record
        self.options = options
        self.version: int | None = None
        self.begun = False
        self.undo: UndoMode | None = None
        """Its session's, as it began."""
        self.ending: Ending | None = None
        self.ended_at = 0.0
        """Just before any client could learn of it, through this process or a gateway."""
        self.finished = asyncio.Event()
        """Its callers may have their reply."""
        self._settings = settings
        self._store = store
        self._journal = journal
        self._late = late
        self._place = place
        self._stored_as: asyncio.Future[Execution | None] | None = None
        self._limit = OutputLimit(journal, record.id)
        self._state_change: StateChange | None = None
        self._held: dict[str, Message] = {}
        """The kernel's reply and `idle`. Whoever sees them must find the cell in the record."""
        self._sent_error = False
        self._result: Execution | None = None

    @property
    def hidden(self) -> bool:
        return self.record.hidden

    @property
    def over(self) -> bool:
        return self.state.over

    @property
    def refusal(self) -> Refusal | None:
        return self.state.refusal

    @property
    def no_checkpoint(self) -> str | None:
        return self.ending.no_checkpoint if self.ending else None

    @property
    def succeeded(self) -> bool:
        """Precondition: it is over."""
        self._check_kernel()
        return self.state.verdict()[0] == "ok"

    def view(self, queued_behind: str | None) -> Execution:
        if self._result:
            return self._result
        outcome = responses.with_state(self.output.summary(), self._state_change)
        outcome.iterations_left = self._meter.budget.iterations_left
        outcome.duration_ms = round(1000 * self.duration_s)
        if self.tools:
            self.tools.add_to(outcome)
        return responses.unfinished(
            self.record,
            self.version,
            outcome,
            begun=self.begun,
            queued_behind=queued_behind,
            tool_calls=self.tools.awaited if self.tools else (),
            feedback_chars=self._settings.feedback_chars,
        )

    async def _begin(self) -> None:
        begun = await self._journal.commit(
            lambda db: transactions.begin(db, self.record, self.options.snippet, self._place)
        )
        self.begun, self.version, self._meter.budget = True, begun.version, begun.budget
        metrics.queue_seconds.observe(time.time() - self.record.created_at)
        self.undo = begun.session.undo
        if self.version and not self._place:
            self._state_change = begun.session.state_change
            if not self.command:
                self.output.add_streams(begun.session.late_output or {}, self._late.take_streams())

    def on_message(self, received: KernelMessage) -> None:
        super().on_message(received)
        state, message = self.state, received.message
        mine = message.parent_id == state.request.id
        if mine and (message.type == "error" or message is state.reply):
            received = received._replace(message=self._naming_the_limit(message))
            self._sent_error |= message.type == "error"
        if mine and (message is state.reply or (message.type == "status" and state.idle)):
            self._held[message.channel] = received.message
        # The `idle` after another request, such as an interrupt, would seem to end this cell.
        elif not self._limit.add(received, aside=message.type == "status" and not mine):
            self.output.cut = True
        if mine and message.type == "execute_input":
            self._announce_state()

    def answer(self, reply: Message) -> bool:
        """Tells every reader, who would otherwise take the prompt to be open."""
        prompt = self.state.prompt
        if not (super().answer(reply) and prompt and self._kernel):
            return False
        value = self._kernel.secrets.hide(str(reply.content.get("value", "")))[:_MAX_ANSWER_CHARS]
        content = {"value": None if prompt.content.get("password") else value}
        notice = Message.make("service", "input_answered", content, self.state.request.header)
        self._limit.add(KernelMessage(notice, len(value), cut=False))
        return True

    async def conclude(self, files: FileChanges | None, no_checkpoint: str | None) -> Ending:
        """Sum it up, with what it did to the files and what is known of its checkpoint."""
        changed, removed, warnings = files or ([], [], [])
        ending = self._sum_up(warnings)
        ending.outcome.deleted_files = _outermost(removed)[:_MAX_DELETED]
        ending.no_checkpoint = None if ending.kernel_died else no_checkpoint
        ending.artifacts = await artifacts.collect(
            self._store, self.record.session_id, self.output, changed, ending.outcome
        )
        return ending

    def _sum_up(self, warnings: list[str]) -> Ending:
        status, outcome = self.summary()
        outcome.warnings, died = [*warnings, *outcome.warnings], self.state.death is not None
        outcome.can_install = missing.can_install(
            outcome, self._kernel.mirrors if self._kernel else ()
        )
        if self.record.kind == "check" and status == "ok" and self._kernel and self.state.reply:
            traits = self._kernel.language.traits.kernel
            outcome.verdict = checks.judge(self.record.code, self.state.reply, outcome, traits)
        self.ending = Ending(status, self.version, outcome, self._state_change, died)
        return self.ending

    def store(self) -> asyncio.Future[Execution | None]:
        """Precondition: it is over. If the store is failing, the result comes once it works."""
        self._stored_as = self._stored_as or self._record()
        return self._stored_as

    def _record(self) -> asyncio.Future[Execution | None]:
        refusal = self.state.refusal
        if isinstance(refusal, Moved):
            stored: asyncio.Future[Execution | None] = asyncio.Future()
            stored.set_result(None)
            return stored
        failed = ["The server failed after the cell began."] if self.state.sent else []
        ending, cpu_s = self.ending or self._sum_up(failed), self._meter.take()
        ending.refusal, self.ended_at = refusal, time.time()
        self._limit.release_tails(self.state.request.header)

        def finish(db: Connection, ending: Ending) -> Execution:
            self._store.lease.finish_cell(db, self.record.id)
            view, budget = transactions.finish(db, self.record, ending, cpu_s, self._settings)
            self._meter.set_budget_on_commit(db, budget)
            return view

        def on_stored(result: asyncio.Future[Execution | None]) -> None:
            self._stored()
            self._result = result.result()
            metrics.ended("cell", ending.status, ending.outcome.duration_ms)

        stored = self._journal.record(
            lambda db: finish(db, ending),
            self._last_events,
            instead=lambda db: finish(db, ending.as_unstorable()),
        )
        stored.add_done_callback(on_stored)
        return stored

    def _last_events(self, view: Execution) -> list[NewEvent]:
        messages = closing_messages(self.state, view, sent_error=self._sent_error)
        held = (self._held.get(channel) for channel in ("shell", "iopub"))
        messages += filter(is_for_clients, filter(None, held))
        messages += [] if self.hidden else [responses.done(view)]
        return [(self.record.id, message) for message in messages]

    def _naming_the_limit(self, message: Message) -> Message:
        """To a kernel, every limit is an interrupt. Many clients read only the first error."""
        why, content = self.state.stop, message.content
        if why is None or why is INTERRUPTED or "ename" not in content:
            return message
        lines = content.get("traceback")
        lines = [*(lines if isinstance(lines, list) else ()), f"{why.name}: {why.message}"]
        content = {**content, "ename": why.name, "evalue": why.message, "traceback": lines}
        return message.model_copy(update={"content": content})

    def _announce_state(self) -> None:
        """Ahead of the cell's output, unless the user asked for the loss."""
        change = self._state_change
        if change and change.cause != RESTARTED:
            content = {**change.model_dump(), "message": describe_change(change)}
            notice = Message.make("service", "state_changed", content, self.state.request.header)
            self._journal.append(self.record.id, notice)


def as_refusal(error: Exception, execution: ExecutionRecord) -> Refusal:
    """What its client may hear of an error that ended an execution. The rest is logged."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, StorageError):
        log.error("execution %s failed: %s", execution.id, error)
        return error.refusal()
    log.error("execution %s failed", execution.id, exc_info=error)
    return InternalError("the server failed")


def _outermost(paths: list[str]) -> list[str]:
    """A folder stands for all that was in it."""
    among = set(paths)
    return [path for path in paths if among.isdisjoint(parents(path))]
