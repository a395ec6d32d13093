"""Puts the kernel together."""

import json
import sys
from typing import Any

import zmq
from ipykernel.kernelapp import IPKernelApp
from jupyter_client.jsonutil import json_default
from traitlets.config import Config

from kernelgate_python import fonts, packages, streams
from kernelgate_python.kernel import Kernel


def pack(value: object) -> bytes:
    """Unlike the default packer, this takes lone surrogates and NaN. The host mends both."""
    return json.dumps(value, default=_plain, skipkeys=True).encode()


def _plain(value: object) -> object:
    try:
        return json_default(value)
    except TypeError:
        return repr(value)


class App(IPKernelApp):
    def init_iopub(self, context: "zmq.Context[Any]") -> None:
        # By default iopub drops messages, even `idle`, when its reader lags. Wait instead.
        context.setsockopt(zmq.XPUB_NODROP, 1)
        context.setsockopt(zmq.SNDHWM, 32)
        super().init_iopub(context)
        del context.sockopts[zmq.XPUB_NODROP], context.sockopts[zmq.SNDHWM]
        streams.keep_in_order(self.iopub_thread)

    def init_poller(self) -> None:
        """The kernel need not watch its parent: the sandbox ends with the relay."""

    def init_heartbeat(self) -> None:
        """The relay learns of the kernel's end as its parent, so these threads are saved."""


def main() -> None:
    del sys.path[0]
    fonts.install()
    config = Config()
    config.IPKernelApp.kernel_class = Kernel
    config.IPKernelApp.outstream_class = "kernelgate_python.streams.Stream"
    # The relay reads descriptors 1 and 2 itself, without splitting characters.
    config.IPKernelApp.capture_fd_output = False
    config.HistoryManager.hist_file = ":memory:"
    # Jedi takes seconds over each session's first completion. IPython's own looks at live objects.
    config.IPCompleter.use_jedi = False
    config.Kernel._execute_sleep = 0
    app = App.instance(config=config)
    app.session.pack = pack
    app.initialize()
    assert app.shell
    packages.enable(app.shell)
    app.start()
