"""A run from its admission until its end is stored, and what it reports on the way."""

import asyncio
import contextlib

from kernelgate.accounts import quotas
from kernelgate.errors import Refusal, StorageError
from kernelgate.runs import record
from kernelgate.runs.record import Submission
from kernelgate.runs.transcript import Transcript
from kernelgate.schemas.runs import CaseResult, Run, RunEnding
from kernelgate.store.store import Store

_CHARGE_MS = 500
"""Cases are charged in steps of this much CPU time, so that a quota can stop a long run."""


class ActiveRun:
    """A run that is queued or running in this process."""

    def __init__(self, store: Store, submission: Submission, run: Run, size: int) -> None:
        self.id = run.id
        self.submission = submission
        self.size = size
        """The bytes of input that the run holds in memory."""
        self.transcript = Transcript(run, submission.settings.runs.stream_kb << 10)
        self.work: asyncio.Task[RunEnding | None] | None = None
        self.began = False
        self.refusal: Refusal | None = None
        """Why the program was never started."""
        self.charged_ms = 0
        self.has_cpu_quota = False
        self._store = store
        self._cases = len(run.cases or ())

    async def begin(self) -> None:
        await self._store.lease.start_run(self._store.db, self.id)
        self.began = True
        self.transcript.begin()

    async def output(self, name: str, data: bytes) -> None:
        await self.transcript.add(name, data)

    def compiled(self, compile_ms: int) -> None:
        self.transcript.add_compile_time(compile_ms)

    async def case_done(self, result: CaseResult) -> None:
        transcript, submission, db = self.transcript, self.submission, self._store.db
        transcript.add_case(result)
        due_ms = transcript.cpu_ms - self.charged_ms
        if self.has_cpu_quota and due_ms >= _CHARGE_MS and transcript.cases_done < self._cases:
            # While the store fails, the time stays due, and is charged with the run's end.
            with contextlib.suppress(StorageError):
                await db.write(record.charge, submission, due_ms)
                self.charged_ms += due_ms
                await db.read(quotas.may_run, submission.caller.key_id, submission.settings)
