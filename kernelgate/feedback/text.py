"""Cutting and cleaning text."""

import json
import re

_ESCAPE_CODE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")


def plain(text: str) -> str:
    """Without colours and other control codes."""
    return _CONTROL.sub("", _ESCAPE_CODE.sub("", text))


def encoded_length(text: str) -> int:
    """Its length as JSON, with every character beyond ASCII escaped."""
    return len(json.dumps(text)) - 2


def cut_notice(characters: int) -> str:
    return f"\n[… {characters:,} characters cut …]\n"


def shorten(text: str, limit: int) -> str:
    """Keep the head and the tail."""
    if len(text) <= limit:
        return text
    half = max(limit - len(cut_notice(len(text))), 0) // 2
    return text[:half] + cut_notice(len(text) - 2 * half) + text[len(text) - half :]


def fair_shares(sizes: list[int], total: int) -> list[int]:
    """Divide `total` so that the small get all they need and the large split the rest."""
    shares = [0] * len(sizes)
    for done, index in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        shares[index] = min(sizes[index], total // (len(sizes) - done))
        total -= shares[index]
    return shares
