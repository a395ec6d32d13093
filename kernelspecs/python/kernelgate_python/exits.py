"""Makes `exit` and `quit` end the cell. IPython's let it run on, and then end the kernel."""

import ast

from IPython.core.autocall import ExitAutocall

NAMES = ("exit", "quit")


class Exit(ExitAutocall):
    """The object behind the names `exit` and `quit`."""

    def __call__(self, code: object = None, *, keep_kernel: bool = True) -> None:
        """Ends the cell, as `sys.exit` does. The kernel is always kept."""
        raise SystemExit if code is None else SystemExit(code)


def call_if_exit(value: object) -> object:
    if type(value) is Exit:
        value()
    return value


def call_bare_names(tree: ast.AST) -> None:
    """Rewrites each statement that is a bare `exit` so that it exits, unless that is a variable.

    IPython calls a bare `exit` only in a cell of one line.
    """
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and getattr(node.value, "id", None) in NAMES:
            call = ast.parse(f"__import__({__name__!r}).exits.call_if_exit()", mode="eval").body
            assert isinstance(call, ast.Call)
            for part in ast.walk(call):
                ast.copy_location(part, node)
            call.args, node.value = [node.value], call


def is_successful_program_exit(last: ast.stmt, error: BaseException | None) -> bool:
    """Returns whether the last statement ran a program, such as `unittest.main()`, that exited 0.

    A statement that does nothing but ask to exit is reported as the `SystemExit` that it is.
    """
    if not isinstance(error, SystemExit) or error.code not in (None, 0):
        return False
    if not isinstance(last, ast.Expr):
        return not isinstance(last, ast.Raise)
    call = last.value
    if not isinstance(call, ast.Call):
        return True
    name = getattr(call.func, "attr", None) or getattr(call.func, "id", None)
    asks = name in (*NAMES, "call_if_exit", "ask_exit", "do_shutdown")
    return not asks or any(isinstance(argument, ast.Call) for argument in call.args)
