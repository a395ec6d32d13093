"""Recognises that code failed for lack of a module, and advises what to do about it."""

import re
from collections.abc import Collection

from kernelgate.schemas.executions import Outcome

PATTERN = re.compile(
    r"(?P<pip>^ModuleNotFoundError|No module named |Missing optional dependency)"
    r"|(?P<npm>Cannot find (?:module|package) '[^./])"
    r"|unable to find source related to|is not in std|no required module provides",
    re.MULTILINE,
)
ALTERNATIVES = {
    "pypdf or pdfplumber": "PyPDF2 PyPDF4 fitz pymupdf camelot tabula pdftotext pikepdf pdfrw",
    "reportlab or fpdf2": "weasyprint pdfkit xhtml2pdf docx2pdf",
    "python-docx": "docx2txt docxtpl mammoth",
    "openpyxl or xlsxwriter": "xlwt xlwings pyexcel python_calamine",
    "pillow or scipy": "cv2 skimage imageio",
    "scikit-learn": "xgboost lightgbm catboost torch tensorflow keras",
    "statsmodels": "prophet pmdarima pingouin",
    "plotly or altair": "bokeh holoviews plotnine pygal",
    "matplotlib": "kaleido",
    "networkx": "igraph graphviz pydot pygraphviz",
    "duckdb or polars": "pyspark dask modin pandasql sqlalchemy",
    "pyarrow": "fastparquet",
    "requests": "httpx aiohttp",
    "lxml": "html5lib xmltodict",
    "scipy": "pulp cvxpy ortools",
    "tabulate": "prettytable texttable",
    "pyyaml": "ruamel",
}
"""The image's libraries, and the modules whose usual job each can do."""

_NEED_A_SCREEN = ("tkinter", "_tkinter", "turtle")
_READ_CHARS = 1500
_NAME = re.compile(r"(?:No module named|Missing optional dependency) '(\w+)")


def can_install(outcome: Outcome, mirrors: Collection[str]) -> bool | None:
    """Returns whether the missing module's registry has a mirror, or None if none is missing."""
    found = PATTERN.search(error_text(outcome))
    return found.lastgroup in mirrors if found else None


def error_text(outcome: Outcome) -> str:
    """Returns the parts of an outcome in which a missing module would be named."""
    error = outcome.error
    texts = [f"{error.name}: {error.message[:_READ_CHARS]}", error.traceback] if error else []
    texts += [outcome.stdout, outcome.stderr] if outcome.exit_code else []
    return "\n".join(text[-2 * _READ_CHARS :] for text in texts)


def advice(outcome: Outcome, *, has_tools: bool) -> str:
    name = _NAME.search(error_text(outcome))
    if name and name[1] in _NEED_A_SCREEN:
        return "The sandbox has no screen. Draw with matplotlib or pillow, or make a web page."
    if outcome.can_install is None:
        # An older release stored this outcome, without `can_install`.
        return "That module is not installed. It can be only if this server has a mirror for it."
    if outcome.can_install:
        is_python = (found := PATTERN.search(error_text(outcome))) and found.lastgroup == "pip"
        how = "`%pip install`" if is_python else "`await install()`"
        return (
            "That module is not installed. This server has a mirror: "
            f"add it with {'install_packages' if has_tools else how}."
        )
    others = (other for other, names in ALTERNATIVES.items() if name and name[1] in names.split())
    other = next(others, None)
    instead = f"{other} instead" if other else "the standard library or an installed package"
    return f"That module is not installed, and this server has no mirror for it. Use {instead}."
