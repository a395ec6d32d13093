"""The two things in a sandbox that can be given code: the kernel, and a new shell.

Both answer with Jupyter messages, since the relay answers for a shell. They differ only in how
code is sent to them and how it is stopped.
"""

from abc import ABC, abstractmethod

from kernelgate.kernels.kernel import Kernel
from kernelgate.schemas.commands import Invocation
from kernelgate.schemas.messages import Message
from kernelgate.store.executions import ExecutionRecord

CELL_ENV = "kernelgate_env"
"""The field of a request's metadata in which the relay looks for one cell's variables."""


class Recipient(ABC):
    """What a driver sends its code to. Every answer names `request` as its parent."""

    noun: str
    """The word for the code in errors."""
    shares_output: bool
    """Whether what the kernel's threads print meanwhile counts as this code's output."""

    def __init__(self, request: Message) -> None:
        self.request = request

    def prepare(self, kernel: Kernel) -> None:  # noqa: B027
        """Refuses a sandbox that cannot take the code."""

    @abstractmethod
    def set_env(self, env: dict[str, str]) -> None:
        """Passes environment variables to this code alone."""

    @abstractmethod
    def send(self, kernel: Kernel, request: Message) -> None:
        """Starts the code. `request` is `self.request`, with any tools that it may call."""

    @abstractmethod
    def can_interrupt(self, kernel: Kernel) -> bool: ...

    @abstractmethod
    def interrupt(self, kernel: Kernel) -> None: ...

    @abstractmethod
    def explain_kill(self, kernel: Kernel) -> str:
        """Returns why the whole sandbox had to be killed to stop the code."""


class KernelRecipient(Recipient):
    """The session's kernel, which takes a cell or any other shell message."""

    noun, shares_output = "cell", True

    def set_env(self, env: dict[str, str]) -> None:
        self.request.metadata[CELL_ENV] = env

    def send(self, kernel: Kernel, request: Message) -> None:
        kernel.send(request)

    def can_interrupt(self, kernel: Kernel) -> bool:
        return kernel.interruptible

    def interrupt(self, kernel: Kernel) -> None:
        kernel.interrupt()

    def explain_kill(self, kernel: Kernel) -> str:
        if kernel.interruptible:
            return "the kernel ignored an interrupt and was killed"
        return "this kernel can be stopped but not interrupted"


class ShellRecipient(Recipient):
    """A new shell beside the kernel, which takes a foreground command."""

    noun, shares_output = "command", False

    def __init__(self, request: Message, invocation: Invocation) -> None:
        super().__init__(request)
        self._invocation = invocation

    def prepare(self, kernel: Kernel) -> None:
        kernel.processes.check(self._invocation)

    def set_env(self, env: dict[str, str]) -> None:
        self._invocation.env = env

    def send(self, kernel: Kernel, request: Message) -> None:
        kernel.processes.run(self.request, self._invocation)

    def can_interrupt(self, kernel: Kernel) -> bool:
        return True

    def interrupt(self, kernel: Kernel) -> None:
        kernel.processes.interrupt()

    def explain_kill(self, kernel: Kernel) -> str:
        return "the kernel was killed with a command that would not stop"


def recipient_of(record: ExecutionRecord, message: Message | None = None) -> Recipient:
    """Returns the kernel or a shell, with the client's own `message` if the code came as one.

    Otherwise the request takes the execution's id, so that any process can make it again.
    """
    if message is None:
        message = Message.execute_request(record.code)
        message.header["msg_id"] = record.id
    invocation = record.invocation
    return ShellRecipient(message, invocation) if invocation else KernelRecipient(message)
