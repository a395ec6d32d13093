"""Makes matplotlib's `show` display the figure, whichever backend the code has chosen."""

import functools
from typing import Any

from IPython.display import display

from kernelgate_python.imports import after_import

_NEED_A_SCREEN = ("gtk", "macosx", "qt", "tk", "webagg", "wx")

_last_shown: Any = None
"""The figure that the running cell showed last."""


def install() -> None:
    after_import("matplotlib.pyplot", _adjust)


def end_cell() -> None:
    global _last_shown
    _last_shown = None


def _adjust(pyplot: Any) -> None:
    show, save, switch = pyplot.show, pyplot.savefig, pyplot.switch_backend

    @functools.wraps(switch)
    def switch_without_a_screen(newbackend: Any) -> None:
        switch("agg" if str(newbackend).lower().startswith(_NEED_A_SCREEN) else newbackend)

    def show_one(manager: Any) -> None:
        """Displays the figure and closes it, as closing its window would."""
        from IPython.core.pylabtools import print_figure

        figure = manager.canvas.figure
        if png := print_figure(figure, "png", base64=True):
            display({"image/png": png, "text/plain": repr(figure)}, raw=True)
        pyplot.close(figure)

    @functools.wraps(show)
    def remember_and_show(*args: Any, **options: Any) -> Any:
        global _last_shown
        if pyplot.get_fignums():
            _last_shown = pyplot.gcf()
        return show(*args, **options)

    @functools.wraps(save)
    def save_what_was_shown(*args: Any, **options: Any) -> Any:
        """Saves the figure that was just shown, where a blank one would be saved otherwise."""
        drawn = pyplot.get_fignums() and (pyplot.gcf().get_children()[1:])
        if _last_shown is None or drawn:
            return save(*args, **options)
        return _last_shown.savefig(*args, **options)

    pyplot.switch_backend = switch_without_a_screen
    pyplot.FigureManagerBase.show = show_one
    pyplot.show, pyplot.savefig = remember_and_show, save_what_was_shown
