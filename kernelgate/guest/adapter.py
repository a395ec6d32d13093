"""The place where a kernelspec makes up for its kernel's quirks."""

import os
import runpy
import sys
from collections.abc import Callable

from kernelgate.guest.message import RawMessage

Send = Callable[[RawMessage], None]


class Adapter:
    """Passes everything through.

    A kernelspec folder may hold an `adapter.py` that defines a subclass named `KernelAdapter`.
    It runs in the relay, inside the sandbox, and must not block. It may import from its folder.
    """

    def __init__(self, to_kernel: Send, to_host: Send) -> None:
        self.to_kernel = to_kernel
        self.to_host = to_host

    def address(self, prefix: str, port: int) -> str:
        """Where the kernel binds the socket to which its connection file gives this port."""
        return f"ipc://{prefix}-{port}"

    def from_host(self, message: RawMessage) -> None:
        self.to_kernel(message)

    def from_kernel(self, message: RawMessage) -> None:
        self.to_host(message)


def load(resource_dir: str, to_kernel: Send, to_host: Send) -> Adapter:
    path = os.path.join(resource_dir, "adapter.py")
    if not os.path.exists(path):
        return Adapter(to_kernel, to_host)
    sys.path.append(resource_dir)
    kind: type[Adapter] = runpy.run_path(path)["KernelAdapter"]
    return kind(to_kernel, to_host)
