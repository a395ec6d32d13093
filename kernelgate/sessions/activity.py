"""Notices what happens in a sandbox outside its cells."""

from kernelgate.accounts.meter import CpuMeter
from kernelgate.executions.output import Output
from kernelgate.executions.output_limit import OutputLimit
from kernelgate.kernels.kernel import Kernel, KernelMessage
from kernelgate.sessions import autosave
from kernelgate.sessions.state import SessionState
from kernelgate.store import sessions
from kernelgate.store.session_journal import SessionJournal

_WORKING_CPU_S = 0.05
"""The CPU time between two polls that counts as work. An idle sandbox uses a little too."""


class Activity:
    """Tells the session's state machine and its record of changes that make no version.

    Threads, background commands, widgets and silent cells all make such changes. The record has
    two marks for them. `dirty` says that no checkpoint holds a change, so that its loss is named
    if the server dies. `touched_version` says that no version holds a client's input, so that the
    state is autosaved before it is left.
    """

    def __init__(
        self, session_id: str, state: SessionState, journal: SessionJournal, meter: CpuMeter
    ) -> None:
        self.late_output = Output()
        """What was printed since the last cell."""
        self.process_calls = 0
        """How often a client has started a process or given one input."""
        self._session_id = session_id
        self._state = state
        self._journal = journal
        self._meter = meter
        self._output_limit = OutputLimit(journal, None)
        self._marked_dirty = self._marked_touched = False
        self._traffic = 0

    def on_new_kernel(self) -> None:
        self._traffic, self._marked_touched = 0, False
        self.update_dirty()

    def on_new_version(self) -> None:
        self._marked_touched = False

    def on_process(self) -> None:
        self.process_calls += 1
        self._state.on_process()
        self.mark_touched()

    def on_message(self, received: KernelMessage) -> None:
        """Takes a message that belongs to no running cell."""
        message = received.message
        if message.channel == "iopub" and message.type != "status":
            self._on_change()
        self._output_limit.add(received)
        if message.type == "stream":
            self.late_output.add(message)

    def poll(self, kernel: Kernel) -> None:
        """Looks for signs of work in a sandbox that runs no cell, and charges its CPU time."""
        traffic, self._traffic = self._traffic, kernel.traffic
        # What a quiet kernel uses is gVisor's own, as after a checkpoint.
        worked = self._meter.read(kernel) > _WORKING_CPU_S and not self._state.quiet
        if worked or self._traffic > traffic or kernel.processes.active:
            self._on_change()
        self._meter.charge()

    def reset_output_limit(self) -> None:
        """Renews the allowance for output between cells, since a client has been heard from."""
        self._output_limit = OutputLimit(self._journal, None)

    def mark_touched(self) -> None:
        self.update_dirty()
        if not self._marked_touched:
            self._marked_touched = True
            self._journal.record(lambda db: autosave.mark_touched(db, self._session_id))

    def update_dirty(self) -> None:
        dirty = self._state.has_unversioned_changes
        if dirty != self._marked_dirty:
            self._marked_dirty = dirty
            self._journal.record(lambda db: sessions.change(db, self._session_id, dirty=dirty))

    def _on_change(self) -> None:
        self._state.on_change()
        self.update_dirty()
