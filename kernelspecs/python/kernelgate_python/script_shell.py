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
    """Displays a cell's result, and keeps it for the verdict on a check."""

    def __call__(self, result: Any = None) -> None:
        """Repairs the standard streams first, since displaying flushes them."""
        shell: Any = self.shell
        shell.stdio.repair_streams()
        shell.values = [result]
        if not shell.forked:
            super().__call__(result)

    def log_output(self, format_dict: Any) -> None:
        """Keeps no formatted result in memory, as IPython would. The server stores them."""


class ScriptShell(ShellWithExitCodes):
    """An IPython shell that hooks into the start and end of each cell and each statement.

    A magic can run code through the same methods again. `in_statement` tells such a nested call
    from the cell's own.
    """

    displayhook_class = Type(_DisplayHook)

    statements: list[ast.stmt] | None = None
    """The statements of the running cell, without those of the code that its magics run."""
    statements_begun = 0
    in_statement = False
    _final: ast.stmt | None = None
    """The cell's last statement, while it runs."""
    _exited_with_success = False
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
        """Displays a pager's text too. ipykernel puts it only in the reply, for Jupyter clients."""
        super().payloadpage_page(strg, *args, **options)
        data = strg if isinstance(strg, dict) else {"text/plain": strg}
        self.display_pub.publish(data, metadata={"kernelgate_pager": True})

    def init_environment(self) -> None:
        """Stops ipykernel from forcing colour, which would spoil a child's captured output."""
        super().init_environment()
        for name in ("FORCE_COLOR", "CLICOLOR_FORCE"):
            os.environ.pop(name, None)

    def init_user_ns(self) -> None:
        """Removes IPython's `open`, which refuses descriptors 0 to 2. `Stdio` can restore those."""
        super().init_user_ns()
        for names in (self.user_ns, self.user_ns_hidden):
            names.pop("open", None)
        self.user_ns["__doc__"] = None

    def transform_cell(self, raw_cell: str) -> str:
        if cell_text.may_be_automagic(raw_cell) or self.input_transformers_post:
            return str(super().transform_cell(raw_cell))
        return raw_cell if raw_cell.endswith("\n") else f"{raw_cell}\n"

    def should_run_async(self, *args: Any, **options: Any) -> bool:
        """Suppresses warnings, since this compiles the cell and running it does so again."""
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
            self.stdio.repair_streams()
            if self.forked and not was_forked:
                script_end.end_forked_child(None, files)
            files.flush()

    def _end_script(self, earlier_workers: list[Any] | None) -> None:
        """Waits for the cell's workers if it is a whole program, and runs its `atexit` handlers.

        `earlier_workers` is None for any other cell, whose workers are meant for later cells.
        """
        try:
            if earlier_workers is not None:
                script_end.wait_for_workers(earlier_workers)
            # A handler's job is often to stop what the cell has started.
            if self.exit_handlers.waiting and not background.left_work_running():
                self.exit_handlers.run()
        except KeyboardInterrupt:
            self.only_waited = True

    async def run_code(self, code_obj: Any, result: Any = None, *, async_: bool = False) -> bool:
        """Runs one top-level statement, after arranging to reload the edited modules it imports."""
        if self.in_statement:
            return bool(await super().run_code(code_obj, result, async_=async_))
        rest = (self.statements or [])[self.statements_begun : self.statements_begun + 2]
        self.statements_begun += 1
        self._final = rest[0] if len(rest) == 1 else None
        self.in_statement, self._exited_with_success = True, False
        try:
            with modules.reloading_for(rest[0] if rest else None):
                failed = await super().run_code(code_obj, result, async_=async_)
        finally:
            if self._final:
                self.stdio.repair_streams()
            self.in_statement, self._final = False, None
        if self._exited_with_success and result is not None:
            result.error_in_exec = None
        return bool(failed) and not self._exited_with_success

    def showtraceback(self, *args: Any, **options: Any) -> None:
        self.stdio.repair_streams()
        if self.forked and self._files:
            script_end.end_forked_child(sys.exception(), self._files)
        self._exited_with_success = self._final is not None and exits.is_successful_program_exit(
            self._final, sys.exception()
        )
        if not self._exited_with_success:
            super().showtraceback(*args, **options)
