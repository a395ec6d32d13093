"""Bounds how much of a kernel's output becomes events."""

from kernelgate.executions.output import SCRIPT
from kernelgate.feedback.text import cut_notice
from kernelgate.kernels.kernel import KernelMessage
from kernelgate.schemas.messages import SERVER, Message
from kernelgate.store.session_journal import SessionJournal

TEXT_CHARS = 4 << 20
TOTAL_BYTES = 48 << 20
_RESERVE_BYTES = 16 << 20
"""The room beyond the limit for messages that a client needs in order to finish."""
_TAIL_CHARS = 8 << 10
_ROW_BYTES = 200
"""What storing a message costs besides its own size."""
_NEEDED_TO_FINISH = ("status", "error", "execute_result")


def is_for_clients(message: Message) -> bool:
    """Returns False for a chart's library, and for a reply to the server's own request."""
    if message.type == SCRIPT:
        return False
    return not (message.type.endswith("_reply") and message.parent_header.get("session") == SERVER)


class OutputLimit:
    """Stores the messages of one cell, or of the time between two cells, up to the bounds."""

    def __init__(self, journal: SessionJournal, execution_id: str | None) -> None:
        self._journal = journal
        self._execution_id = execution_id
        self._text = TEXT_CHARS
        self._bytes = TOTAL_BYTES
        self._warned = False
        self._tails: dict[str, tuple[int, str]] = {}

    def add(self, received: KernelMessage, *, aside: bool = False) -> bool:
        """Stores the message as an event. Returns False if it was dropped for lack of room.

        A message that is `aside` counts toward this limit, but belongs to no execution.
        """
        message, size = received.message, received.size + _ROW_BYTES
        if not is_for_clients(message):
            return True
        if message.type == "stream":
            return self._admit_text(message, size)
        needed = message.type in _NEEDED_TO_FINISH or message.channel != "iopub"
        if needed:
            self.release_tails(message.parent_header)
        if size > self._bytes + (_RESERVE_BYTES if needed else 0):
            self._warn(message)
            return False
        self._bytes -= size
        self._journal.append(None if aside else self._execution_id, message)
        return True

    def release_tails(self, parent: dict[str, object]) -> None:
        """Stores the end of each stream that was cut, which is often what explains a flood."""
        tails, self._tails = self._tails, {}
        for name, (dropped, tail) in tails.items():
            if self._bytes > -_RESERVE_BYTES:
                self._bytes -= _TAIL_CHARS
                self._print(name, cut_notice(dropped - len(tail)) + tail, parent)

    def _admit_text(self, message: Message, size: int) -> bool:
        """Stores a stream's text. Once the limit is reached, keeps its tail and returns False."""
        name, text = message.content["name"], message.content["text"]
        self._text -= len(text)
        if self._text < 0 or size > self._bytes:
            self._warn(message)
            dropped, tail = self._tails.get(name, (0, ""))
            self._tails[name] = (dropped + len(text), (tail + text[-_TAIL_CHARS:])[-_TAIL_CHARS:])
            return False
        new_event = self._journal.append(self._execution_id, message)
        self._bytes -= size if new_event else len(text)
        return True

    def _warn(self, cause: Message) -> None:
        if not self._warned:
            self._warned = True
            self._print("stderr", "\n[too much output: some is cut]\n", cause.parent_header)

    def _print(self, name: str, text: str, parent: dict[str, object]) -> None:
        message = Message.make("iopub", "stream", {"name": name, "text": text}, parent)
        self._journal.append(self._execution_id, message)
