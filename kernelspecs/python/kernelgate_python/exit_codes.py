"""Notes how a cell's shell commands ended: `!command`, `%%bash` and `%pip`."""

import subprocess
from typing import Any

from ipykernel.zmqshell import ZMQInteractiveShell
from IPython.utils.text import LSString, SList

from kernelgate_python import shell_cells

_SCRIPT_MAGICS = ("bash", "sh", "script", "python", "python3", "perl")
_TOLERANT = "--no-raise-error"


class ShellWithExitCodes(ZMQInteractiveShell):
    """An IPython shell that records the exit codes of the shell commands in a cell."""

    exit_code: int | None = None
    """The code of the cell's last failed command, 0 if none failed, or None if it ran none."""

    def system(self, cmd: str) -> None:
        from IPython.utils._process_posix import system

        command = self._expand(cmd, depth=0)
        self._on_command_exit(command, system(command))

    def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> Any:
        from IPython.utils._process_common import process_handler

        command = self._expand(cmd, depth)
        ended: Any = process_handler(
            command, lambda child: (child.communicate()[0], child.returncode), subprocess.STDOUT
        )
        if ended is None:
            # IPython has stopped the command, and swallowed the interrupt.
            raise KeyboardInterrupt
        self._on_command_exit(command, ended[1])
        printed = ended[0].decode(errors="replace")
        return SList(printed.splitlines()) if split else LSString(printed)

    def run_cell_magic(self, magic_name: str, line: str, cell: str) -> Any:
        if magic_name not in _SCRIPT_MAGICS or not cell:
            return super().run_cell_magic(magic_name, line, cell)
        try:
            with shell_cells.as_a_file(self, magic_name, line.replace(_TOLERANT, ""), cell) as call:
                super().run_cell_magic(*call)
        except subprocess.CalledProcessError as error:
            self._record_exit_code(error.returncode)
            if _TOLERANT not in line:
                raise subprocess.CalledProcessError(error.returncode, cell.encode()) from None
        else:
            if "--bg" not in line.split():
                self._record_exit_code(0)
        return None

    def _expand(self, command: str, depth: int) -> str:
        if command.rstrip().endswith("&"):
            raise OSError("Background processes not supported. Use subprocess.Popen.")
        return str(self.var_expand(command, depth=depth + 2))

    def _on_command_exit(self, command: str, code: int) -> None:
        self.user_ns["_exit_code"] = code
        self._record_exit_code(code)
        if code and getattr(self, "system_raise_on_error", False):
            raise subprocess.CalledProcessError(code, command)

    def _record_exit_code(self, code: int) -> None:
        """Records an exit code. A signal's negative number becomes 128 plus it, as in a shell."""
        self.exit_code = (128 - code if code < 0 else code) or self.exit_code or 0
