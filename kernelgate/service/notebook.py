"""A line of versions as an `.ipynb`."""

import json
from collections.abc import Iterable
from typing import Any

import nbformat

from kernelgate.kernels.languages import Language
from kernelgate.schemas.messages import Message
from kernelgate.store.versions import VersionRecord


def opening(language: Language, session_id: str) -> bytes:
    """All that comes before the first cell. The cells are streamed, since outputs can be large."""
    shown = language.kernelspec.display_name if language.kernelspec else language.name
    metadata = {
        "kernelspec": {
            "name": language.kernel_name,
            "display_name": shown,
            "language": language.name,
        },
        "language_info": {"name": language.name, "file_extension": language.traits.extension},
        "kernelgate": {"session_id": session_id},
    }
    top = json.dumps({"nbformat": 4, "nbformat_minor": 5, "metadata": metadata})
    return f'{top[:-1]}, "cells": ['.encode()


CLOSING = b"\n]}\n"


def cell(version: VersionRecord, messages: Iterable[Message]) -> bytes:
    about = {"version": version.version, "snippet": version.snippet, "status": version.status}
    return (
        b"\n"
        + json.dumps(
            {
                "id": f"version-{version.version}",
                "cell_type": "code",
                "metadata": {"kernelgate": about},
                "execution_count": version.version,
                "source": version.code,
                "outputs": _outputs(version.version, messages),
            },
            ensure_ascii=False,
        ).encode()
    )


def _outputs(count: int, messages: Iterable[Message]) -> list[dict[str, Any]]:
    """What a notebook would show once all of these had arrived."""
    shown: list[tuple[object, dict[str, Any]]] = []
    clear_before_next = False
    for message in messages:
        if message.type == "clear_output":
            clear_before_next = bool(message.content.get("wait"))
            shown = shown if clear_before_next else []
            continue
        if (output := _output(count, message)) is None:
            continue
        transient = message.content.get("transient")
        name = transient.get("display_id") if isinstance(transient, dict) else None
        if message.type == "update_display_data":
            shown = [(n, output if name and n == name else old) for n, old in shown]
            continue
        if clear_before_next:
            shown, clear_before_next = [], False
        if message.type == "stream" and shown and shown[-1][1].get("name") == output["name"]:
            shown[-1][1]["text"] += output["text"]
        else:
            shown.append((name, output))
    return [output for _, output in shown]


def _output(count: int, message: Message) -> dict[str, Any] | None:
    """None for what is no output, and for what would make the notebook invalid."""
    content = message.content
    fields: dict[str, Any]
    if message.type == "stream":
        return {"output_type": "stream", "name": content["name"], "text": [content["text"]]}
    if message.type == "error":
        kind = "error"
        fields = {name: str(content.get(name, "")) for name in ("ename", "evalue")}
        fields["traceback"] = content.get("traceback") or []
    elif message.type in ("display_data", "update_display_data", "execute_result"):
        kind = message.type.removeprefix("update_")
        fields = {"data": content.get("data"), "metadata": content.get("metadata") or {}}
        fields |= {"execution_count": count} if kind == "execute_result" else {}
    else:
        return None
    try:
        return dict(nbformat.v4.new_output(kind, **fields))
    except nbformat.ValidationError:
        return None
