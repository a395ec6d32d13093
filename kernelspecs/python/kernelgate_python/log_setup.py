"""Lets a cell's `logging.basicConfig` replace an earlier cell's, where it would be ignored."""

import functools
import logging
import sys
from typing import Any

_of_this_cell: list[logging.Handler] = []
_of_earlier_cells: list[logging.Handler] = []


def install() -> None:
    configure = logging.basicConfig

    @functools.wraps(configure)
    def configure_again(**options: Any) -> None:
        root = logging.getLogger()
        if sys._getframe(1).f_globals.get("__name__") == "__main__":
            while _of_earlier_cells:
                root.removeHandler(_of_earlier_cells.pop())
        before = list(root.handlers)
        configure(**options)
        _of_this_cell.extend(handler for handler in root.handlers if handler not in before)

    logging.basicConfig = configure_again


def end_cell() -> None:
    _of_earlier_cells.extend(_of_this_cell)
    _of_this_cell.clear()
