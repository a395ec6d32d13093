"""Lets a kernelspec make up for its kernel's quirks, by changing the messages that pass."""

import os
import runpy
import sys
from collections.abc import Callable

from kernelgate.guest.message import RawMessage

Send = Callable[[RawMessage], None]


class Adapter:
    """Sits between the host and the kernel. This base class passes every message on unchanged.

    A kernelspec folder may hold an `adapter.py` that defines a subclass named `KernelAdapter`.
    It runs in the relay, inside the sandbox, and must not block. It may import from its folder.
    """

    def __init__(self, to_kernel: Send, to_host: Send) -> None:
        self.to_kernel = to_kernel
        self.to_host = to_host

    def address(self, prefix: str, port: int) -> str:
        """Returns the ZMQ address at which the kernel binds this port of its connection file."""
        return f"ipc://{prefix}-{port}"

    def from_host(self, message: RawMessage) -> None:
        self.to_kernel(message)

    def from_kernel(self, message: RawMessage) -> None:
        self.to_host(message)


def load(resource_dir: str, to_kernel: Send, to_host: Send) -> Adapter:
    """Returns the kernelspec's own adapter, or the plain one if it has none."""
    path = os.path.join(resource_dir, "adapter.py")
    if not os.path.exists(path):
        return Adapter(to_kernel, to_host)
    sys.path.append(resource_dir)
    kind: type[Adapter] = runpy.run_path(path)["KernelAdapter"]
    return kind(to_kernel, to_host)
