"""The requests that act on a session's kernel as a whole: restart, checkpoint, hibernate, end."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import TypeVar

from kernelgate.accounts import budgets
from kernelgate.errors import Conflict, NotFound
from kernelgate.executions.state import Stop
from kernelgate.schemas.executions import Status
from kernelgate.schemas.sessions import STOPPED, EndReason
from kernelgate.sessions import purging, transactions
from kernelgate.sessions.session import LiveSession
from kernelgate.sessions.work.base import Chore

T = TypeVar("T")


async def restart(session: LiveSession) -> int | None:
    """Drops the queue and starts a fresh kernel. Returns the version that was autosaved, if any."""

    async def replace_kernel() -> int | None:
        await life.require_open()
        autosaved = await life.autosave()
        if life.undo != "off":
            await life.save_for("version")
        await life.saver.all_stored()
        await life.journal.commit(lambda db: transactions.restart(db, life.id))
        await life.stop_kernel(keep_files=True)
        await life.wake()
        session.mark_used()
        return autosaved

    life, why = session.life, Stop("interrupted", "Interrupted", "The session was restarted.")
    session.stop_all(why, Conflict("the session was restarted before its turn"))
    return await session.do(replace_kernel)


async def with_checkpoint(session: LiveSession, then: Callable[[str | None], Awaitable[T]]) -> T:
    """Saves the present state and calls `then` in it, with the reason if it was not saved."""

    async def save() -> T:
        problem = await session.life.save_for("present")
        await session.life.saver.all_stored()
        await session.life.journal.flush()
        return await then(problem)

    session.mark_used()
    return await session.do_unless_busy(Chore(save))


async def hibernate(session: LiveSession) -> None:
    """Puts the session to sleep for a client, who is refused if that would lose the state."""
    if problem := await session.do_unless_busy(Chore(lambda: session.life.hibernate(force=False))):
        raise Conflict(f"the session stays awake, since it cannot be saved: {problem}")


async def end(
    session: LiveSession, reason: EndReason, *, purge: bool = False, save: bool = True
) -> None:
    """Ends the session. If the reason is its budget, a renewal in the meantime keeps it open."""

    async def record_and_stop() -> None:
        with contextlib.suppress(NotFound):
            await life.record_end(forced)
            if purge:
                await life.stop_kernel()
                await life.release_checkpoints()
                await life.journal.flush()
                await purging.purge(life.context.store, life.id)
            elif life.state.ended:
                await life.hibernate(force=True, save=save)

    life, forced = session.life, reason if reason in STOPPED else None
    # The cell that takes the last iteration, here or in a sibling, runs to its end.
    if reason != "iterations":
        status: Status = "interrupted" if forced else "timeout"
        why = Stop(status, "SessionEnded", f"The session ended: {budgets.END_REASONS[reason]}.")
        session.stop_all(why, budgets.ended(life.id, reason))
    await session.do(record_and_stop)
