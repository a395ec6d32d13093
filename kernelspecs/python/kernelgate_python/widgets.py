"""Lets a frontend get all of ipywidgets' state from the kernel, at any time.

In Jupyter, the frontend gathers what an `Output` captures and writes it back. That would come after
the cell's checkpoint, and never if no page is open. So the kernel keeps a copy as it sends it.
"""

import collections
import contextlib
import sys
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

from IPython.core.interactiveshell import InteractiveShell

from kernelgate_python.imports import after_import

_MODULE = "ipywidgets.widgets.widget"
_OUTPUT_TYPES = ("stream", "display_data", "execute_result", "error", "clear_output")
_MAX_OUTPUTS = 200
_MAX_TEXT_CHARS = 200_000

_closed: collections.deque[str] = collections.deque(maxlen=10_000)


def install() -> None:
    after_import(_MODULE, _watch_messages)


def send_states(ids: list[str]) -> dict[str, list[str]]:
    """Sends the state of these widgets, of all that they refer to, and of the links among them.

    Returns which of the ids were found, and which belong to widgets that have been closed.
    """
    module = sys.modules.get(_MODULE)
    if module is None:
        return {}
    instances, seen = dict(module._instances), set()

    def send(widget: Any) -> None:
        if widget.comm is not None and id(widget) not in seen:
            seen.add(id(widget))
            for inner in _instances_in(
                (getattr(widget, key) for key in widget.keys), module.Widget
            ):
                send(inner)
            widget.send_state()

    found = [each for each in ids if each in instances]
    for each in found:
        send(instances[each])
    links = [w for w in instances.values() if w._model_name.endswith("LinkModel")]
    while joined := [k for k in links if {id(k.source[0]), id(k.target[0])} & seen]:
        for link in joined:
            links.remove(link)
            send(link)
    return {"found": found, "closed": list(set(ids).intersection(_closed))}


def _instances_in(values: Iterable[Any], kind: type) -> Iterator[Any]:
    """Yields the instances of `kind` in these values, at any depth."""
    for value in values:
        if isinstance(value, kind):
            yield value
        elif isinstance(value, dict | list | tuple):
            yield from _instances_in(value.values() if isinstance(value, dict) else value, kind)


def _watch_messages(module: Any) -> None:
    session = InteractiveShell.instance().kernel.session  # type: ignore[attr-defined]
    send, captures = session.send, _Captures(module._instances)

    def send_and_note(*arguments: Any, **options: Any) -> Any:
        # Text that was held back goes out within `send`, so this order is the frontend's.
        message = send(*arguments, **options)
        # Code can send anything, and that must not fail here.
        with contextlib.suppress(AttributeError, LookupError, TypeError):
            parent = message["parent_header"].get("msg_id")
            captures.note(message["header"]["msg_type"], message["content"], parent)
        return message

    session.send = send_and_note


class _Captures:
    """Keeps each `Output` widget's contents, by the rules of the notebook's widgets/capture.ts."""

    def __init__(self, instances: dict[str, Any]) -> None:
        self._instances = instances
        self._capturing: dict[str, str] = {}
        """The id of the request whose output each capturing widget takes, innermost last."""
        self._clear_before_next: weakref.WeakSet[Any] = weakref.WeakSet()
        self._with_display_ids: weakref.WeakSet[Any] = weakref.WeakSet()

    def note(self, kind: str, content: dict[str, Any], parent: str | None) -> None:
        if kind in _OUTPUT_TYPES:
            takers = [name for name, taken in list(self._capturing.items()) if taken == parent]
            if takers:
                self._capture(self._instances[takers[-1]], kind, content)
        elif kind == "comm_msg":
            name, taken = content["comm_id"], content["data"]["state"]["msg_id"]
            if self._capturing.get(name) != taken:
                self._capturing.pop(name, None)
                if taken:
                    self._capturing[name] = taken
        elif kind == "comm_close":
            self._capturing.pop(content["comm_id"], None)
            _closed.append(content["comm_id"])
        elif kind == "update_display_data":
            named = content["transient"]
            for widget in list(self._with_display_ids):
                now = (o | content if o.get("transient") == named else o for o in widget.outputs)
                _set_outputs(widget, now)

    def _capture(self, widget: Any, kind: str, content: dict[str, Any]) -> None:
        if kind == "clear_output" and content.get("wait"):
            self._clear_before_next.add(widget)
            return
        cleared = kind == "clear_output" or widget in self._clear_before_next
        self._clear_before_next.discard(widget)
        kept, output = [] if cleared else list(widget.outputs), {**content, "output_type": kind}
        if kind == "stream":
            goes_on = kept and kept[-1].get("name") == output["name"]
            before = kept.pop()["text"] if goes_on else ""
            output["text"] = (before + output["text"])[-_MAX_TEXT_CHARS:]
        if output.get("transient"):
            self._with_display_ids.add(widget)
        _set_outputs(widget, [] if kind == "clear_output" else [*kept, output][-_MAX_OUTPUTS:])


def _set_outputs(widget: Any, outputs: Iterable[dict[str, Any]]) -> None:
    """Sets the widget's outputs without a message, since each frontend has gathered the same."""
    widget._trait_values["outputs"] = tuple(outputs)
