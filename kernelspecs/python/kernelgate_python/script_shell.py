"""The part of the shell that makes a cell behave as the same code would in a script."""

import ast
import os
import sys
from typing import Any

from ipykernel.displayhook import ZMQShellDisplayHook
from traitlets import Type

from kernelgate_python import exits, loops, modules, script_end
from kernelgate_python.exit_codes import ShellWithExitCodes
from kernelgate_python.stdio import Stdio


class _DisplayHook(ZMQShellDisplayHook):
    def __call__(self, result: Any = None) -> None:
        """It flushes the standard streams, which the cell may have closed."""
        shell: Any = self.shell
        shell.stdio.mend_streams()
        if not shell.forked:
            super().__call__(result)


class ScriptShell(ShellWithExitCodes):
    displayhook_class = Type(_DisplayHook)

    statements: list[ast.stmt] | None = None
    """Of the running cell, and not of the code that its magics run."""
    statements_begun = 0
    in_statement = False
    _final: ast.stmt | None = None
    """The cell's last statement, while it runs."""
    _exited_well = False
    forked = False

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.stdio = Stdio()
        os.register_at_fork(after_in_child=lambda: setattr(self, "forked", True))

    def payloadpage_page(self, strg: Any, *args: Any, **options: Any) -> None:
        """ipykernel puts a pager's text only in the reply, where none but Jupyter clients look."""
        super().payloadpage_page(strg, *args, **options)
        data = strg if isinstance(strg, dict) else {"text/plain": strg}
        self.display_pub.publish(data, metadata={"kernelgate_pager": True})

    def init_environment(self) -> None:
        """ipykernel forces colour, which would spoil the output that code captures of a child."""
        super().init_environment()
        for name in ("FORCE_COLOR", "CLICOLOR_FORCE"):
            os.environ.pop(name, None)

    def init_user_ns(self) -> None:
        """IPython's own `open` refuses descriptors 0 to 2, which `Stdio` can give back."""
        super().init_user_ns()
        for names in (self.user_ns, self.user_ns_hidden):
            names.pop("open", None)

    def run_cell(self, *args: Any, **options: Any) -> Any:
        with loops.blocking_cell():
            return super().run_cell(*args, **options)

    async def run_ast_nodes(self, *args: Any, **options: Any) -> Any:
        was_forked = self.forked
        if not self.in_statement:
            self.stdio.let_input_follow_stdin()
        try:
            return await super().run_ast_nodes(*args, **options)
        finally:
            self.stdio.mend_streams()
            if self.forked and not was_forked:
                script_end.end_forked_child(None, self.user_ns.values())
            script_end.flush_files(self.user_ns.values())

    async def run_code(self, code_obj: Any, result: Any = None, *, async_: bool = False) -> bool:
        """IPython calls it for each statement at the top level."""
        if self.in_statement:
            return bool(await super().run_code(code_obj, result, async_=async_))
        rest = (self.statements or [])[self.statements_begun : self.statements_begun + 2]
        self.statements_begun += 1
        self._final = rest[0] if len(rest) == 1 else None
        self.in_statement, self._exited_well = True, False
        try:
            with modules.current_for(rest[0] if rest else None):
                failed = await super().run_code(code_obj, result, async_=async_)
        finally:
            if self._final:
                self.stdio.mend_streams()
            self.in_statement, self._final = False, None
        if self._exited_well and result is not None:
            result.error_in_exec = None
        return bool(failed) and not self._exited_well

    def showtraceback(self, *args: Any, **options: Any) -> None:
        self.stdio.mend_streams()
        if self.forked:
            script_end.end_forked_child(sys.exception(), self.user_ns.values())
        self._exited_well = self._final is not None and exits.ends_a_program_well(
            self._final, sys.exception()
        )
        if not self._exited_well:
            super().showtraceback(*args, **options)
