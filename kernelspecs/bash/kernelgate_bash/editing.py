"""Completion, inspection and `is_complete`. None of them runs the code that is being typed."""

import re
import shlex
import subprocess
from typing import Any

from kernelgate_bash.shell import Shell

_MAX_MATCHES = 1000
_MAX_LOOKED_AT = 500
_MAX_SHOWN = 10_000
_VARIABLE = re.compile(r"\$\{?(\w*)\Z")
_WORD = re.compile(r"""[^\s;|&<>()`"'=$]*\Z""")
_BEFORE_COMMAND = re.compile(r"(?:\A|[\n;|&(`{!]|\b(?:do|then|else|if|while|time))[ \t]*\Z")
_UNFINISHED = re.compile(r"unexpected end of file|unexpected EOF|delimited by end-of-file")


def complete(shell: Shell, code: str, cursor: int) -> dict[str, Any]:
    before = code[:cursor][-_MAX_LOOKED_AT:]
    if variable := _VARIABLE.search(before):
        word, options = variable[1], ["-v"]
    else:
        word = _last_word(before)
        is_command = _BEFORE_COMMAND.search(before.removesuffix(word)) and "/" not in word
        options = ["-c"] if is_command else ["-f", "-d -S /"]
    asked = (f"\\builtin compgen {each} -- {shlex.quote(word)}\n" for each in options)
    found = set(shell.ask("".join(asked)).splitlines())
    matches = sorted(n for n in found if f"{n}/" not in found and not n.startswith("__kg_"))
    return {
        "status": "ok",
        "matches": [re.sub(r"[^\w/.,:@%+~=-]", r"\\\g<0>", n) for n in matches[:_MAX_MATCHES]],
        "cursor_start": cursor - len(word),
        "cursor_end": cursor,
        "metadata": {},
    }


def inspect(shell: Shell, code: str, cursor: int) -> dict[str, Any]:
    before = code[:cursor][-_MAX_LOOKED_AT:] + re.split(r"[^\w-]", code[cursor:], maxsplit=1)[0]
    variable = _VARIABLE.search(before)
    name = shlex.quote(variable[1] if variable else _last_word(before))
    described = "" if variable else f"\\builtin type -- {name} ||"
    text = shell.ask(f"{described} \\builtin declare -p -- {name}")[:_MAX_SHOWN].rstrip()
    data = {"text/plain": text} if text else {}
    return {"status": "ok", "found": bool(data), "data": data, "metadata": {}}


def is_complete(code: str) -> dict[str, Any]:
    checked = subprocess.run(
        ["bash", "-O", "extglob", "-n"],
        input=code.encode(errors="replace"),
        capture_output=True,
        check=False,
    )
    backslashes = len(code) - len(code.rstrip("\\"))
    if backslashes % 2 or _UNFINISHED.search(checked.stderr.decode(errors="replace")):
        return {"status": "incomplete", "indent": ""}
    return {"status": "invalid" if checked.returncode else "complete"}


def _last_word(text: str) -> str:
    word = _WORD.search(text)
    return word[0] if word else ""
