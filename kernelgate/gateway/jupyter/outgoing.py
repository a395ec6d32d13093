"""What one client is shown of a session's events, and the answers that need no kernel."""

from typing import Any

from kernelgate.errors import Refusal
from kernelgate.schemas.messages import Message
from kernelgate.schemas.tools import CALL, RESULT

_BASE64_IMAGES = ("image/png", "image/jpeg")
_NOT_OFFERED = ("debugger", "kernel subshells")
"""Both exist to run code beside the running cell, which the session's queue does not allow."""


def shown(message: Message, kernel_id: str, client: str) -> Message | None:
    """A copy for this client, or None if it is not the client's to see."""
    if _repeats_a_payload(message):
        return None
    parent = message.parent_header
    sender, slash, session = str(parent.get("session")).partition("/")
    if message.channel == "service":
        if message.type != "state_changed":
            return None
        notice = {"name": "stderr", "text": f"[{message.content['message']}]\n"}
        message = Message.make("iopub", "stream", notice)
    elif message.type in (CALL, RESULT) or (message.channel != "iopub" and sender != client):
        return None
    return message.model_copy(
        update={
            # JupyterLab takes a new `session` for a restart and drops the messages that it has not
            # handled yet. Ours come from the kernel, the relay and the server.
            "header": {**message.header, "session": kernel_id},
            "parent_header": {**parent, "session": session} if slash else parent,
            "content": _content(message),
        }
    )


def _repeats_a_payload(message: Message) -> bool:
    """A pager's text is in the reply too, from where JupyterLab and VS Code show it."""
    metadata = message.content.get("metadata")
    return isinstance(metadata, dict) and "kernelgate_pager" in metadata


def status(state: str, request: Message | None = None) -> Message:
    parent = request.header if request else None
    return Message.make("iopub", "status", {"execution_state": state}, parent)


def answer(request: Message, content: dict[str, Any]) -> list[Message]:
    """All that a kernel would send, up to `idle`."""
    said = [status("busy", request)]
    if content["status"] == "error":
        failure = {name: content[name] for name in ("ename", "evalue", "traceback")}
        said.append(Message.make("iopub", "error", failure, request.header))
    if request.type.endswith("_request"):
        kind = request.type.removesuffix("_request") + "_reply"
        count = {"execution_count": 0} if request.type == "execute_request" else {}
        said.append(Message.make(request.channel, kind, content | count, request.header))
    return [*said, status("idle", request)]


def refused(request: Message | None, refusal: Refusal) -> list[Message]:
    """Agent frameworks show only the traceback, so the reason is there too."""
    name = refusal.code.title().replace("_", "")
    failure = {"ename": name, "evalue": str(refusal), "traceback": [f"{name}: {refusal}"]}
    if request is None:
        return [Message.make("iopub", "error", failure)]
    return answer(request, {"status": "error", **failure})


def _content(message: Message) -> dict[str, Any]:
    content = message.content
    if message.type == "kernel_info_reply":
        features = content.get("supported_features")
        if isinstance(features, list):
            offered = [name for name in features if name not in _NOT_OFFERED]
            content = {**content, "supported_features": offered}
        return {**content, "debugger": False} if content.get("debugger") else content
    data = content.get("data")
    if message.type.endswith(("display_data", "execute_result")) and isinstance(data, dict):
        # Open WebUI puts these in a Markdown link, which a line break would end.
        images = (kind for kind in _BASE64_IMAGES if isinstance(data.get(kind), str))
        return {**content, "data": data | {kind: data[kind].replace("\n", "") for kind in images}}
    return content
