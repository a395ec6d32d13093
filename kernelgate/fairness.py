"""Shares a limited resource among API keys, so that no key can keep another waiting for long."""

import asyncio
import collections
import concurrent.futures
import contextlib
import math
import threading
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

current_key: ContextVar[str | None] = ContextVar("current_key", default=None)
"""The id of the key for which the running task works. None stands for the server itself."""

OVERDRAFT = 2
"""A `FairQueue` takes no more work once it holds this many times its capacity."""


def fair_share(amounts: Iterable[float], capacity: float) -> float:
    """Returns the most that one key may hold when the keys want these amounts (max-min fairness).

    What a modest key leaves unused is divided among the others. If all fit, there is no bound.
    """
    ascending = sorted(amounts)
    for index, amount in enumerate(ascending):
        if amount > (share := capacity / (len(ascending) - index)):
            return share
        capacity -= amount
    return math.inf


def first_to_evict(
    oldest_first: Sequence[T], key_of: Callable[[T], str], size_of: Callable[[T], int] = lambda _: 1
) -> T:
    """Returns the entry to evict from a shared cache: the oldest of the key that holds most."""
    held = collections.Counter[str]()
    for entry in oldest_first:
        held[key_of(entry)] += size_of(entry)
    return max(oldest_first, key=lambda entry: held[key_of(entry)])


@dataclass(eq=False)
class Ticket:
    """One request's place in a `FairQueue`."""

    key: str | None
    size: float
    on_admitted: Callable[["Ticket"], object]
    admitted: bool = False


@dataclass
class _Account:
    """What one key holds of a `FairQueue`, and its tickets that wait."""

    held: float = 0
    waiting: collections.deque[Ticket] = field(default_factory=collections.deque)


class FairQueue:
    """A semaphore that admits the key that holds least first, and each key's work in order.

    A key that is alone may fill the whole capacity. Work cannot be taken back once it has begun,
    so a key that then arrives gets its equal share on top, without waiting for that work to end.
    The total therefore rises to about `OVERDRAFT` times the capacity at most.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._held: float = 0
        self._accounts: dict[str | None, _Account] = {}
        """The keys that hold or want something, the one that was admitted longest ago first."""
        self._lock = threading.Lock()

    @contextlib.asynccontextmanager
    async def hold(self, key: str | None, size: int = 1) -> AsyncIterator[None]:
        admitted = asyncio.Event()
        ticket = self.enter(key, size, lambda _: admitted.set())
        try:
            await admitted.wait()
            yield
        finally:
            self.leave(ticket)

    def would_admit(self, key: str | None) -> bool:
        """Returns whether this key could take one more unit without waiting."""
        with self._lock:
            return self._fits(key, 1)

    def enter(self, key: str | None, size: int, on_admitted: Callable[[Ticket], object]) -> Ticket:
        """Joins the queue. The caller must `leave` it, whether or not it was admitted."""
        ticket = Ticket(key, min(size, self._capacity), on_admitted)
        with self._lock:
            self._accounts.setdefault(key, _Account()).waiting.append(ticket)
        self._admit()
        return ticket

    def leave(self, ticket: Ticket) -> None:
        with self._lock:
            account = self._accounts[ticket.key]
            if ticket.admitted:
                account.held -= ticket.size
                self._held -= ticket.size
            else:
                account.waiting.remove(ticket)
            if not (account.held or account.waiting):
                del self._accounts[ticket.key]
        self._admit()

    def _admit(self) -> None:
        while ticket := self._take_next():
            ticket.on_admitted(ticket)

    def _take_next(self) -> Ticket | None:
        """Admits the next ticket if it fits. None overtakes it, so a large one never starves."""
        with self._lock:
            waiting = (account for account in self._accounts.values() if account.waiting)
            account = min(waiting, key=lambda account: account.held, default=None)
            if account is None or not self._fits(account.waiting[0].key, account.waiting[0].size):
                return None
            ticket = account.waiting.popleft()
            ticket.admitted = True
            account.held += ticket.size
            self._held += ticket.size
            self._accounts[ticket.key] = self._accounts.pop(ticket.key)
            return ticket

    def _fits(self, key: str | None, size: float) -> bool:
        if self._held + size <= self._capacity:
            return True
        held = self._accounts[key].held if key in self._accounts else 0
        within_share = not held or held + size <= self._capacity / len(self._accounts)
        return within_share and self._held < OVERDRAFT * self._capacity


class FairThreads(ThreadPoolExecutor):
    """A thread pool whose calls wait in a `FairQueue`, under the `current_key` of their caller."""

    def __init__(self, threads: int, name: str) -> None:
        super().__init__(OVERDRAFT * threads, name)
        self._queue = FairQueue(threads)
        self._unfinished: set[Future[Any]] = set()

    def submit(self, call: Callable[P, T], /, *args: P.args, **options: P.kwargs) -> Future[T]:
        future: Future[T] = Future()

        def run(ticket: Ticket) -> None:
            try:
                if future.set_running_or_notify_cancel():
                    future.set_result(call(*args, **options))
            except BaseException as error:
                future.set_exception(error)
            finally:
                self._queue.leave(ticket)

        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        start = super().submit
        self._queue.enter(current_key.get(), 1, lambda ticket: start(run, ticket))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Waits first for the calls in the `FairQueue`, which the pool itself does not know of."""
        if wait:
            concurrent.futures.wait(self._unfinished.copy())
        super().shutdown(wait, cancel_futures=cancel_futures)
