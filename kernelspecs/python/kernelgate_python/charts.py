"""Shows Plotly and Altair charts as their MIME bundles.

The server makes a page of each. It gets the library's JavaScript in a `kernelgate_script` message,
once for each cell that shows a chart, and passes that message to no client.
"""

import contextlib
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from IPython.core.interactiveshell import InteractiveShell

from kernelgate_python.imports import after_import

_PLOTLY_RENDERERS = (
    "browser firefox chrome chromium notebook notebook_connected colab kaggle iframe"
    " iframe_connected"
)
_BUNDLE_VEGA = "import sys, vl_convert; print(vl_convert.javascript_bundle(vl_version=sys.argv[1]))"

_sent: set[str] = set()


def install() -> None:
    after_import("plotly.io._renderers", _adjust_plotly)
    after_import("altair", _adjust_altair)


def end_cell() -> None:
    _sent.clear()


def _adjust_plotly(module: Any) -> None:
    """Makes Plotly emit its MIME bundle, even for renderers that need a browser or the network."""
    to_bundle = module.PlotlyRenderer.to_mimebundle
    script = Path(module.__file__).parents[1] / "package_data/plotly.min.js"

    def to_bundle_with_script(renderer: Any, figure: Any) -> Any:
        _send_script("plotly", script.read_text)
        return {**to_bundle(renderer, figure), "text/plain": "<Plotly chart>"}

    module.PlotlyRenderer.to_mimebundle = to_bundle_with_script
    for name in _PLOTLY_RENDERERS.split():
        module.renderers[name] = module.renderers["plotly_mimetype"]
    module.renderers.default = "plotly_mimetype"


def _adjust_altair(altair: Any) -> None:
    with altair.renderers.enable("mimetype"):
        to_bundle = altair.renderers.get()

    def render(spec: dict[str, Any], **options: Any) -> Any:
        _send_script("vega", lambda: _vega_script(altair.SCHEMA_VERSION.rpartition(".")[0]))
        data, metadata = to_bundle(spec, **options)
        return {**data, "text/plain": "<Vega-Lite chart>"}, metadata

    for name in ("default", "html", "colab", "kaggle", "browser", "mimetype", "jupyterlab"):
        altair.renderers.register(name, render)
    altair.renderers.enable("default")


def _vega_script(version: str) -> str:
    """Returns Vega's JavaScript.

    A child process builds it, since vl-convert's memory and threads would stay in each checkpoint.
    """
    cached = Path(f"/tmp/.vega-{version}.js")
    if cached.exists():
        return cached.read_text()
    command = [sys.executable, "-P", "-c", _BUNDLE_VEGA, version]
    script = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    with contextlib.suppress(OSError):
        cached.with_suffix(".part").write_text(script)
        cached.with_suffix(".part").rename(cached)
    return script


def _send_script(name: str, read: Callable[[], str]) -> None:
    """Sends a library's script once per cell. If that fails, a chart's artifact is its JSON."""
    if name in _sent:
        return
    _sent.add(name)
    kernel: Any = InteractiveShell.instance().kernel  # type: ignore[attr-defined]
    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        content = {"name": name, "source": read()}
        kernel.send_response(kernel.iopub_socket, "kernelgate_script", content)
