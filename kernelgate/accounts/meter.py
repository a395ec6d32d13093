"""Counts a session's CPU time against its budget, in cells and between them."""

import asyncio

from sqlalchemy import Connection

from kernelgate.kernels.kernel import Kernel
from kernelgate.store import budgets
from kernelgate.store.budgets import BudgetRecord
from kernelgate.store.database import after_commit
from kernelgate.store.journal import Journal

_CHARGE_AT_S = 0.25


class CpuMeter:
    """It never waits for the store, so a limit is still enforced while the store is failing."""

    def __init__(self, journal: Journal, budget: BudgetRecord, session_id: str) -> None:
        self.budget = budget
        """As last read. Other sessions may share it, so only the store's copy decides."""
        self.total_s = 0.0
        self._journal = journal
        self._session_id = session_id
        self._owed_s = 0.0
        self._charging_s = 0.0

    @property
    def spent(self) -> bool:
        return self.budget.cpu_s_left <= self._owed_s + self._charging_s

    def read(self, kernel: Kernel) -> float:
        """Gives what the kernel has used since it was last read. Its memory counts from now on."""
        kernel.count_against(self.budget.key_id, self._session_id)
        used = kernel.take_cpu()
        self._owed_s += used
        self.total_s += used
        return used

    def set_budget_on_commit(self, db: Connection, budget: BudgetRecord) -> None:
        """Call it in a transaction that changes the budget."""

        def set_budget() -> None:
            self.budget = budget

        after_commit(db, set_budget)

    def take(self) -> float:
        """What is owed, for a caller who charges it in a transaction of its own."""
        owed, self._owed_s = self._owed_s, 0.0
        return owed

    def charge(self, *, in_full: bool = False) -> None:
        due = not self._charging_s and self._owed_s > min(_CHARGE_AT_S, self.budget.cpu_s_left)
        if due or (in_full and self._owed_s):
            cpu_s = self._charging_s = self.take()
            self._journal.record(
                lambda db: budgets.charge(db, self.budget.id, cpu_s=cpu_s)
            ).add_done_callback(self._charged)

    def _charged(self, result: asyncio.Future[BudgetRecord | None]) -> None:
        self.budget, self._charging_s = result.result() or self.budget, 0.0
