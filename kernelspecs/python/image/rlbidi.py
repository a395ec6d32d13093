"""The part of `rlbidi` that ReportLab calls, on Debian's FriBidi.

ReportLab ignores `shaping` and `direction` unless it can import this name. Its own package of that
name is not on PyPI.
"""

import ctypes

_fribidi = ctypes.CDLL("libfribidi.so.0")
_PARAGRAPH_TYPES = {"LTR": 0x110, "RTL": 0x111}
_DETECT = 0x40


def log2vis(
    logical: str,
    base_direction: str | None = "RTL",
    clean: bool = True,
    positions_V_to_L: list[int] | None = None,
) -> str:
    """Give the text in visual order, with Arabic letters in their joined forms.

    `clean` removes direction marks. `positions_V_to_L` receives each character's logical index.
    """
    size = len(logical)
    source, visual = (ctypes.c_uint32 * size)(*map(ord, logical)), (ctypes.c_uint32 * size)()
    positions = (ctypes.c_int * size)()
    direction = ctypes.c_uint32(_PARAGRAPH_TYPES.get(str(base_direction).upper(), _DETECT))
    _fribidi.fribidi_log2vis(source, size, ctypes.byref(direction), visual, None, positions, None)
    if clean:
        size = _fribidi.fribidi_remove_bidi_marks(visual, size, None, positions, None)
    if positions_V_to_L is not None:
        positions_V_to_L[:] = positions[:size]
    return "".join(map(chr, visual[:size]))
