"""What one client is shown of a session's events, and the answers that need no kernel."""

from typing import Any

from kernelgate.errors import Refusal
from kernelgate.schemas.messages import Message
from kernelgate.schemas.tools import CALL, RESULT

_BASE64_IMAGES = ("image/png", "image/jpeg")
_NOT_OFFERED = ("debugger", "kernel subshells")
"""Both exist to run code beside the running cell, which the session's queue does not allow."""


def for_client(message: Message, kernel_id: str, client: str) -> Message | None:
    """Returns a copy of the message for this client, or None if the client should not see it."""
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
    """Returns whether this is a pager's text, which JupyterLab and VS Code show from the reply."""
    metadata = message.content.get("metadata")
    return isinstance(metadata, dict) and "kernelgate_pager" in metadata


def status(state: str, request: Message | None = None) -> Message:
    parent = request.header if request else None
    return Message.make("iopub", "status", {"execution_state": state}, parent)


def answer(request: Message, content: dict[str, Any]) -> list[Message]:
    """Returns all that a kernel would send for a request with that reply, up to `idle`."""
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
    """Returns a refusal as an error whose traceback has the reason, for agents that show that."""
    name = refusal.code.title().replace("_", "")
    failure = {"ename": name, "evalue": str(refusal), "traceback": [f"{name}: {refusal}"]}
    if request is None:
        return [Message.make("iopub", "error", failure)]
    return answer(request, {"status": "error", **failure})


def _content(message: Message) -> dict[str, Any]:
    """Returns the message's content, without features that are not offered or breaks in base64."""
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
