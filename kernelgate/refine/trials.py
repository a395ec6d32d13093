"""A loop's use of its session: cells that run once each, and the way back from them."""

from kernelgate.errors import NotRestorable
from kernelgate.refine.stopping import Stop, StopSignal
from kernelgate.schemas.executions import UNFINISHED, ExecuteRequest, Execution
from kernelgate.schemas.sessions import Caller, RollbackRequest
from kernelgate.service.interface import Service

_POLL_S = 0.25


class Trials:
    def __init__(
        self, service: Service, caller: Caller, session_id: str, stop_signal: StopSignal
    ) -> None:
        self._service = service
        self._caller = caller
        self._session_id = session_id
        self._stop_signal = stop_signal
        self._start = 0
        self._at = 0
        """The version where the loop left the session. Any other is somebody else's doing."""
        self._was_restarted: bool | None = None

    @property
    def dirty(self) -> bool:
        return self._at != self._start

    async def mark_start(self, *, checkpoints: bool) -> None:
        """Make sure, before any attempt, that the present state can be returned to."""
        session = await self._service.checkpoint(self._caller, self._session_id)
        self._start = self._at = session.version
        if checkpoints and not await self._restorable():
            # The last cell killed its kernel, so no version has the state that is there now.
            await self.run("", None, checkpoint=True)
            self._start, self._was_restarted = self._at, False
        if not await self._restorable():
            why = "No checkpoint of the session could be taken, so no attempt could be undone."
            raise Stop("not_restorable", f"{why} None was made. A new session needs no checkpoint.")

    async def run(self, code: str, snippet: str | None, *, checkpoint: bool = False) -> Execution:
        """Interrupts the cell if the stop signal is set, and still waits for its end."""
        service, caller = self._service, self._caller
        await self._require_undisturbed()
        self._stop_signal.raise_if_set()
        request = ExecuteRequest(
            code=code,
            session_id=self._session_id,
            snippet=snippet,
            checkpoint=checkpoint,
            wait_s=_POLL_S,
        )
        execution, interrupted = await service.execute(caller, request), False
        while execution.status in UNFINISHED:
            if self._stop_signal.is_set and execution.status == "running" and not interrupted:
                interrupted = bool(await service.interrupt(caller, self._session_id))
            execution = await service.execution(caller, execution.id, _POLL_S)
        if execution.version:
            detail = await service.history.version(caller, self._session_id, execution.version)
            # If another cell slipped in first, no version is ours to go back from.
            self._at = execution.version if (detail.parent or 0) == self._at else -1
            if self._was_restarted is None:
                self._was_restarted = self._start > 0 and execution.kernel_state == "lost"
        return execution

    async def undo(self) -> None:
        """Back to the state before the first attempt. Cells are never replayed to get there."""
        await self.return_to(self._start)
        if self._was_restarted:
            # A restart makes no version, so the checkpoint has variables that were gone.
            await self._service.restart(self._caller, self._session_id)

    async def return_to(self, version: int) -> None:
        await self._require_undisturbed()
        try:
            back = RollbackRequest(version=version)
            await self._service.rollback(self._caller, self._session_id, back)
        except NotRestorable:
            raise Stop("not_restorable", f"Version {version} cannot be restored.") from None
        self._at = version

    async def _restorable(self) -> bool:
        if self._start == 0:
            return True
        detail = await self._service.history.version(self._caller, self._session_id, self._start)
        return detail.restorable

    async def _require_undisturbed(self) -> None:
        session = await self._service.session(self._caller, self._session_id)
        if session.version != self._at or session.state == "busy":
            raise Stop("session_changed", "Somebody else used the session, so it is left as it is.")
