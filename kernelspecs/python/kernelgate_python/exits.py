"""`exit` and `quit`. IPython's let the cell run on, and end the kernel after its reply."""

import ast

from IPython.core.autocall import ExitAutocall

NAMES = ("exit", "quit")


class Exit(ExitAutocall):
    def __call__(self, code: object = None, *, keep_kernel: bool = True) -> None:
        """End the cell, as `sys.exit` does. The kernel is always kept."""
        raise SystemExit if code is None else SystemExit(code)


def call_if_exit(value: object) -> object:
    if type(value) is Exit:
        value()
    return value


def call_bare_names(tree: ast.AST) -> None:
    """IPython calls a bare `exit` only in a cell of one line. The name may also be a variable's."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and getattr(node.value, "id", None) in NAMES:
            call = ast.parse(f"__import__({__name__!r}).exits.call_if_exit()", mode="eval").body
            assert isinstance(call, ast.Call)
            for part in ast.walk(call):
                ast.copy_location(part, node)
            call.args, node.value = [node.value], call


def ends_a_program_well(last: ast.stmt, error: BaseException | None) -> bool:
    """Whether a cell's last statement ran a program, such as `unittest.main()`, that succeeded.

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
