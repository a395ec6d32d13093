"""Counts a session's CPU time against its budget, in cells and between them."""

import asyncio

from sqlalchemy import Connection

from kernelgate.kernels.kernel import Kernel
from kernelgate.store import budgets
from kernelgate.store.budgets import BudgetRecord
from kernelgate.store.database import after_commit
from kernelgate.store.journal import Journal

_CHARGE_AT_S = 0.25
"""How much CPU time gathers before it is written to the store."""


class CpuMeter:
    """Gathers one session's CPU time, and charges it to the session's budget in batches.

    It never waits for the store, so a limit is still enforced while the store is failing.
    """

    def __init__(self, journal: Journal, budget: BudgetRecord, session_id: str) -> None:
        self.budget = budget
        """The budget as last read. Other sessions may share it, so the store's copy decides."""
        self.total_s = 0.0
        self._journal = journal
        self._session_id = session_id
        self._owed_s = 0.0
        self._charging_s = 0.0

    @property
    def spent(self) -> bool:
        """Whether the time that is not stored yet uses up the rest of the budget."""
        return self.budget.cpu_s_left <= self._owed_s + self._charging_s

    def read(self, kernel: Kernel) -> float:
        """Counts and returns the CPU seconds that the kernel has used since it was last read.

        From now on, the kernel's memory also counts against the session's API key.
        """
        kernel.count_against(self.budget.key_id, self._session_id)
        used = kernel.take_cpu()
        self._owed_s += used
        self.total_s += used
        return used

    def set_budget_on_commit(self, db: Connection, budget: BudgetRecord) -> None:
        """Replaces the meter's copy of the budget once the transaction has committed."""

        def set_budget() -> None:
            self.budget = budget

        after_commit(db, set_budget)

    def take_uncharged(self) -> float:
        """Returns the uncharged seconds and forgets them, for a caller that charges them itself."""
        owed, self._owed_s = self._owed_s, 0.0
        return owed

    def charge(self, *, in_full: bool = False) -> None:
        """Stores the uncharged time once enough has gathered, or with `in_full` at once."""
        due = not self._charging_s and self._owed_s > min(_CHARGE_AT_S, self.budget.cpu_s_left)
        if due or (in_full and self._owed_s):
            cpu_s = self._charging_s = self.take_uncharged()
            self._journal.record(
                lambda db: budgets.charge(db, self.budget.id, cpu_s=cpu_s)
            ).add_done_callback(self._charged)

    def _charged(self, result: asyncio.Future[BudgetRecord | None]) -> None:
        self.budget, self._charging_s = result.result() or self.budget, 0.0
