"""Counts a session's CPU time against its budget, in cells and between them."""

from kernelgate.kernels.kernel import Kernel
from kernelgate.store import budgets
from kernelgate.store.budgets import BudgetRecord
from kernelgate.store.database import Database

_SETTLE_AT_S = 0.25


class CpuMeter:
    def __init__(self, db: Database, budget: BudgetRecord) -> None:
        self.budget = budget
        """As last read. Other sessions may share it, so only the store's copy decides."""
        self.total_s = 0.0
        self._db = db
        self._owed_s = 0.0

    def read(self, kernel: Kernel) -> None:
        used = kernel.link.take_cpu()
        self._owed_s += used
        self.total_s += used

    def take(self) -> float:
        """What is owed, for a caller who charges it in a transaction of its own."""
        owed, self._owed_s = self._owed_s, 0.0
        return owed

    async def settle(self, *, in_full: bool = False) -> None:
        threshold = 0 if in_full else min(_SETTLE_AT_S, self.budget.cpu_s_left)
        if self._owed_s > threshold:
            self.budget = await self._db.write(budgets.charge, self.budget.id, cpu_s=self.take())
