"""The part of the shell that makes a cell behave as the same code would in a script."""

import ast
import os
import sys
import warnings
from typing import Any

from ipykernel.displayhook import ZMQShellDisplayHook
from traitlets import Type, default

from kernelgate_python import (
    background,
    cell_text,
    exits,
    leftovers,
    loops,
    main_script,
    modules,
    script_end,
)
from kernelgate_python.exit_codes import ShellWithExitCodes
from kernelgate_python.stdio import Stdio


class _DisplayHook(ZMQShellDisplayHook):
    def __call__(self, result: Any = None) -> None:
        """It flushes the standard streams, which the cell may have closed."""
        shell: Any = self.shell
        shell.stdio.mend_streams()
        shell.values = [result]
        if not shell.forked:
            super().__call__(result)

    def log_output(self, format_dict: Any) -> None:
        """IPython would keep every form of each result in memory. The server keeps the record."""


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
    values: list[object]
    """Holds the value of the running cell's final expression, once there is one."""
    only_waited = False
    """Whether an interrupt came when the running cell was only waiting for its threads."""

    @default("input_transformer_manager")
    def _default_transformer(self) -> cell_text.Transformer:
        return cell_text.Transformer()

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.stdio = Stdio()
        self.exit_handlers = script_end.ExitHandlers()
        self._files: script_end.OpenFiles | None = None
        self.values = []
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
        self.user_ns["__doc__"] = None

    def transform_cell(self, raw_cell: str) -> str:
        if cell_text.may_be_automagic(raw_cell) or self.input_transformers_post:
            return str(super().transform_cell(raw_cell))
        return raw_cell if raw_cell.endswith("\n") else f"{raw_cell}\n"

    def should_run_async(self, *args: Any, **options: Any) -> bool:
        """It compiles the cell, which would repeat the warnings that running it gives."""
        with warnings.catch_warnings(action="ignore"):
            return bool(super().should_run_async(*args, **options))

    def run_cell(self, *args: Any, **options: Any) -> Any:
        with loops.blocking_cell():
            return super().run_cell(*args, **options)

    async def run_ast_nodes(self, nodelist: Any, cell_name: str, *rest: Any, **options: Any) -> Any:
        was_forked = self.forked
        files = self._files = self._files or script_end.OpenFiles()
        try:
            cell_text.check_syntax(nodelist, cell_name, self.compile.flags)
        except SyntaxError as error:
            options["result"].error_before_exec = error
            self.showsyntaxerror()
            return True
        if not self.in_statement:
            self.stdio.let_input_follow_stdin()
        is_cell = not self.in_statement
        is_program = is_cell and main_script.has_main_guard(nodelist)
        earlier = leftovers.workers() if is_program else None
        try:
            failed = await super().run_ast_nodes(nodelist, cell_name, *rest, **options)
            if is_cell and not isinstance(options["result"].error_in_exec, KeyboardInterrupt):
                self._end_script(earlier)
            return failed
        finally:
            self.stdio.mend_streams()
            if self.forked and not was_forked:
                script_end.end_forked_child(None, files)
            files.flush()

    def _end_script(self, earlier_workers: list[Any] | None) -> None:
        """Only a whole program waits for its workers. Another cell starts them for later cells."""
        try:
            if earlier_workers is not None:
                script_end.wait_for_workers(earlier_workers)
            # A handler's job is often to stop what the cell has started.
            if self.exit_handlers.waiting and not background.left_work_running():
                self.exit_handlers.run()
        except KeyboardInterrupt:
            self.only_waited = True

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
        if self.forked and self._files:
            script_end.end_forked_child(sys.exception(), self._files)
        self._exited_well = self._final is not None and exits.ends_a_program_well(
            self._final, sys.exception()
        )
        if not self._exited_well:
            super().showtraceback(*args, **options)
