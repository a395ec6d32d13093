"""Parses an endpoint's error text, since compatible servers share no codes for these cases."""

import re
from collections.abc import Collection
from typing import NamedTuple

_NUMBER = r"(\d{1,9})"
_CONTEXT = re.compile(
    rf"(?:context length (?:is|is only|of) |max_model_len=(?:max_total_tokens=)?){_NUMBER}"
)
_PROMPT = re.compile(
    rf"{_NUMBER} (?:in the messages|tokens from the input messages)"
    rf"|(?:request has|You passed) {_NUMBER} input tokens"
)
"""Newer vLLM says "at least N input tokens", where N is only the first count that did not fit."""
_REPLY = re.compile(rf"supports at most {_NUMBER} completion tokens")
_PROMPT_TOO_LONG = re.compile(
    r"exceeds the available context size|context_length_exceeded|than the maximum model length"
    r"|prompt is longer than the context length"
)
_BROKEN_CALL = re.compile(
    r"(?:pars(?:e|ing) tool call|tool call pars|unexpected end of JSON input|XML syntax error)",
    re.IGNORECASE,
)
_OPTION_WORDS = {
    "tools": ("tool",),
    "reasoning_effort": ("reasoning_effort", "reasoning effort", "think"),
    "temperature": ("temperature",),
}


class Overflow(NamedTuple):
    """What an endpoint said of its limits, in tokens, when a request passed them."""

    context: int | None
    prompt: int | None
    reply: int | None


def overflow(complaint: str) -> Overflow | None:
    """Returns the limits that the error names, or None if it is not about too many tokens."""
    found = Overflow(*(_number(pattern, complaint) for pattern in (_CONTEXT, _PROMPT, _REPLY)))
    return found if found.context or found.reply or _PROMPT_TOO_LONG.search(complaint) else None


def refused_option(complaint: str, sent: Collection[str]) -> str | None:
    """Returns which of the options that were sent the error objects to, if any."""
    if "max_completion_tokens" in complaint and "max_tokens" in sent:
        return "max_tokens"
    for option, words in _OPTION_WORDS.items():
        if option in sent and any(word in complaint.lower() for word in words):
            return option
    return None


def is_broken_tool_call(status: int, complaint: str) -> bool:
    """Returns whether this is Ollama's or llama.cpp's 500 for a malformed or cut-off call."""
    return status == 500 and _BROKEN_CALL.search(complaint) is not None


def _number(pattern: re.Pattern[str], complaint: str) -> int | None:
    found = pattern.search(complaint)
    return int(next(filter(None, found.groups()))) if found else None
