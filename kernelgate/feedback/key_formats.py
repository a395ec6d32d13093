"""Finds credentials in text by their well-known formats.

Only a telltale prefix or label counts, never randomness alone: hashes and ids must pass. Each
pattern begins with a literal and never backtracks far, so a search is fast and linear.
"""

import re
from collections.abc import Iterator

Span = tuple[int, int]

_URL_SAFE = "[A-Za-z0-9_-]"
_ALNUM = "[A-Za-z0-9]"
_NOT_WORDS = rf"(?={_URL_SAFE}{{0,40}}?(?:[A-Z]|{_ALNUM}{{16}}))"
"""Tells a key from `sk-estimator-id-1` or `kg_per_square_metre_of_floor`."""

_PREFIXED = {
    "kg_": rf"{_NOT_WORDS}{_URL_SAFE}{{24,}}",
    "sk-": rf"{_NOT_WORDS}{_URL_SAFE}{{20,}}",  # OpenAI, Anthropic and their imitators
    "sk_": rf"(?:live|test)_{_ALNUM}{{16,}}",  # Stripe
    "rk_": rf"(?:live|test)_{_ALNUM}{{16,}}",
    "whsec_": rf"{_ALNUM}{{24,}}",
    "gh": rf"[pousr]_{_ALNUM}{{20,}}",
    "github_pat_": r"\w{22,}",
    "glpat-": rf"{_URL_SAFE}{{20,}}",
    "AKIA": rf"[A-Z0-9]{{16}}(?!{_ALNUM})",  # AWS
    "ASIA": rf"[A-Z0-9]{{16}}(?!{_ALNUM})",
    "AIza": rf"{_URL_SAFE}{{30,}}",  # Google
    "GOCSPX-": rf"{_URL_SAFE}{{20,}}",
    "ya29.": rf"{_URL_SAFE}{{20,}}",
    "xox": r"[abeprs]-[A-Za-z0-9-]{10,}",  # Slack
    "xapp-": r"\d-[A-Za-z0-9-]{10,}",
    "hf_": rf"{_ALNUM}{{30,}}",
    "gsk_": rf"{_ALNUM}{{40,}}",  # Groq
    "xai-": rf"{_ALNUM}{{40,}}",
    "npm_": rf"{_ALNUM}{{30,}}",
    "pypi-AgE": rf"{_URL_SAFE}{{20,}}",
    "SG.": rf"{_URL_SAFE}{{22}}\.{_URL_SAFE}{{20,}}",  # SendGrid
    "AGE-SECRET-KEY-": r"[A-Z0-9]{20,}",
    "eyJ": rf"{_URL_SAFE}{{8,400}}+\.eyJ[A-Za-z0-9_.-]+",  # JSON web tokens
}


def _prefixed(prefix: str, rest: str) -> re.Pattern[str]:
    """Returns a pattern for a key at the start of a word, or after a literal escape sequence.

    Those are an escaped newline or tab, a percent-encoded character, and a colour code.
    """
    start = re.escape(prefix)
    after = "|".join(rf"(?<={lead}{start})" for lead in (r"\\[nrt]", r"%\w\w", r"[\[\d][mK]"))
    return re.compile(rf"{start}(?:(?<!{_ALNUM}{start})|{after}){rest}")


_ASSIGNED = r"""\\?["']?[ \t]{0,8}[:=][ \t]{0,8}\\?["']?"""
_PATTERNS = (
    *(_prefixed(prefix, rest) for prefix, rest in _PREFIXED.items()),
    # In these, the group is the secret and its label stays.
    re.compile(r"://[^\s:/@]{0,100}+:([^\s/@{}<>$]{3,200}+)@"),
    re.compile(r"Bearer (?=[\w.~+/-]{0,40}?\d)([\w.~+/-]{20,}=*)"),
    re.compile(rf"uthorization{_ASSIGNED}(?:Basic|[Tt]oken) ([\w.~+/-]{{12,}}=*)"),
    re.compile(r"hooks\.slack\.com/services/([\w/]{20,})"),
    re.compile(r"AccountKey=([A-Za-z0-9+/]{40,}=*)"),
    *(
        re.compile(rf"{label}{_ASSIGNED}([A-Za-z0-9+/]{{40,}}=*)")
        for label in ("secret_access_key", "SECRET_ACCESS_KEY", "SecretAccessKey")
    ),
)

_ARMOUR = re.compile(r"-----(BEGIN|END) [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----")
_BASE64_LINES = re.compile(r"(?:[\s\\\"',]*+[A-Za-z0-9+/=]{16,}+)*+")
_LAST_LINE = re.compile(r"[\s\\\"',rn]*+[A-Za-z0-9+/=]*+(?:\s++[A-Za-z0-9+/=]{4,15}+(?=\s))?")
_HEADERS = re.compile(r"(?:(?:\s|\\[rn])++(?:Proc-Type|DEK-Info|Version|Comment): [^\n\\]*+)*+")
_KEY_CHARS = 16_000


def find(text: str) -> Iterator[Span]:
    """Yields the span of each credential in the text. Spans may overlap."""
    for pattern in _PATTERNS:
        for found in pattern.finditer(text):
            yield found.span(pattern.groups)
    yield from _private_keys(text)


def _private_keys(text: str) -> Iterator[Span]:
    """Yields the spans of private keys, even of those that lack their first or last line."""
    marks = list(_ARMOUR.finditer(text))
    for index, mark in enumerate(marks):
        before = marks[index - 1] if index else None
        if mark[1] == "BEGIN":
            yield mark.start(), _skip((_HEADERS, _BASE64_LINES), text, mark.end())
        elif before and before[1] == "BEGIN" and mark.start() - before.end() < _KEY_CHARS:
            yield before.start(), mark.end()
        else:
            backwards = text[before.end() if before else 0 : mark.start()][::-1]
            yield mark.start() - _skip((_LAST_LINE, _BASE64_LINES), backwards, 0), mark.end()


def _skip(patterns: tuple[re.Pattern[str], ...], text: str, position: int) -> int:
    """Returns the position after each of the patterns has matched there in turn, if it does."""
    for pattern in patterns:
        if found := pattern.match(text, position):
            position = found.end()
    return position
