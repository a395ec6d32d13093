"""The kernel and its shell."""

import contextlib
import traceback
from collections.abc import Iterator
from typing import Any

from ipykernel.ipkernel import IPythonKernel
from ipykernel.zmqshell import ZMQInteractiveShell
from traitlets import Type

from kernelgate_python import clones


class Shell(ZMQInteractiveShell):
    @contextlib.contextmanager
    def _tee(self, channel: str) -> Iterator[None]:
        """IPython would keep a copy of all output in memory. The server keeps the record."""
        yield


class Kernel(IPythonKernel):
    shell_class = Type(Shell)
    msg_types = [*IPythonKernel.msg_types, "kernelgate_refresh_request"]  # noqa: RUF012

    async def do_execute(self, code: str, *args: Any, **options: Any) -> dict[str, Any]:
        reply: dict[str, Any] = await super().do_execute(code, *args, **options)
        if reply["status"] == "error":
            reply["line"] = self._failing_line(code)
        return reply

    async def kernelgate_refresh_request(self, stream: Any, ident: Any, parent: Any) -> None:
        clones.refresh()
        assert self.session is not None
        self.session.send(stream, "kernelgate_refresh_reply", {"status": "ok"}, parent, ident)

    def _failing_line(self, code: str) -> int | None:
        """The innermost line of this cell in the traceback."""
        assert self.shell is not None
        result = self.shell.last_execution_result
        if result is None:
            return None
        if isinstance(result.error_before_exec, SyntaxError):
            line = result.error_before_exec.lineno
        else:
            frames = list(traceback.walk_tb(getattr(result.error_in_exec, "__traceback__", None)))
            names = self.shell.user_global_ns
            cell = next((f.f_code.co_filename for f, _ in frames if f.f_globals is names), None)
            line = next((n for f, n in reversed(frames) if f.f_code.co_filename == cell), None)
        # IPython drops a cell's leading blank lines before it compiles the rest.
        blank = code[: len(code) - len(code.lstrip())].count("\n")
        return line + blank if line else None
