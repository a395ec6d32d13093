"""What the commands of one session work with."""

from dataclasses import dataclass
from typing import Self

from kernelgate.accounts.meter import CpuMeter
from kernelgate.sessions.checkpoints.saver import Saver
from kernelgate.sessions.context import Context
from kernelgate.sessions.files.workspace import Workspace
from kernelgate.sessions.kernel_manager import KernelManager
from kernelgate.store.budgets import BudgetRecord
from kernelgate.store.journal import Journal


@dataclass(frozen=True)
class Parts:
    context: Context
    session_id: str
    journal: Journal
    meter: CpuMeter
    files: Workspace
    kernels: KernelManager
    saver: Saver

    @classmethod
    def make(cls, context: Context, session_id: str, budget: BudgetRecord) -> Self:
        journal = Journal(context.store.db, context.tasks, session_id, context.on_events)
        meter, files = (
            CpuMeter(journal, budget, session_id),
            Workspace(context, session_id, journal),
        )
        kernels = KernelManager(context, session_id, journal, meter, files)
        saver = Saver(context, session_id, journal, files)
        return cls(context, session_id, journal, meter, files, kernels, saver)
