"""A program that writes or edits one file: `editor.py write PATH` or `editor.py edit PATH`.

Its stdin is the new content, or JSON with `old` and `new`. It makes the whole change or none.
"""

import contextlib
import json
import os
import stat
import sys

_MAX_EDITED_BYTES = 32 << 20
_MAX_LISTED_LINES = 10


class EditRefused(Exception):
    """The file was left unchanged. The message tells the model why."""


def replace_passage(text: bytes, old: bytes, new: bytes) -> tuple[bytes, int]:
    """Replaces the only occurrence of `old`. Returns the new text and the line of the match."""
    if old == new:
        raise EditRefused("old_text and new_text are the same")
    # A model reads every line ending as "\n".
    if b"\r" not in old + new and 0 < text.count(b"\r\n") == text.count(b"\n"):
        old, new = old.replace(b"\n", b"\r\n"), new.replace(b"\n", b"\r\n")
    starts = [text.find(old)]
    while starts[-1] >= 0 and len(starts) <= _MAX_LISTED_LINES:
        starts.append(text.find(old, starts[-1] + 1))
    lines = [text.count(b"\n", 0, start) + 1 for start in starts if start >= 0]
    if not lines:
        raise EditRefused(f"old_text is not in the file. {_mismatch_hint(text, old)}")
    if len(lines) > 1:
        times = f"more than {_MAX_LISTED_LINES}" if len(lines) > _MAX_LISTED_LINES else len(lines)
        where = ", ".join(map(str, lines[:_MAX_LISTED_LINES]))
        raise EditRefused(
            f"old_text is in the file {times} times, at lines {where}. "
            "Include more of the text around the one that you mean"
        )
    return text[: starts[0]] + new + text[starts[0] + len(old) :], lines[0]


def _mismatch_hint(text: bytes, old: bytes) -> str:
    """Returns a hint about why `old` was not found."""
    if b"[redacted]" in old:
        return "[redacted] stands for a secret that you cannot see: choose a passage without it"
    if old.strip() and b"".join(old.split()) in b"".join(text.split()):
        return "It is there with other white space: copy its spaces, tabs and line breaks exactly"
    first = old.strip().partition(b"\n")[0].strip()
    if first and (start := text.find(first)) >= 0:
        line = text.count(b"\n", 0, start) + 1
        return f"Its first line is at line {line}, but the rest differs: read the file again"
    return "Read the file again, and copy the passage exactly"


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        text = file.read(_MAX_EDITED_BYTES + 1)
    if len(text) > _MAX_EDITED_BYTES:
        raise EditRefused(f"it is larger than {_MAX_EDITED_BYTES >> 20} MB. Use a command or code")
    return text


def _store(path: str, content: bytes) -> None:
    """Writes the file so that a full disk leaves the old content. Its mode and links are kept."""
    if os.path.exists(path) and os.stat(path).st_nlink > 1:
        # Renaming a draft over it would break its hard links, so the space is reserved first.
        with open(path, "r+b") as file:
            if content:
                os.posix_fallocate(file.fileno(), 0, len(content))
            file.write(content)
            file.truncate()
        return
    folder = os.path.dirname(path)
    os.makedirs(folder, exist_ok=True)
    draft = os.path.join(folder, f".{os.urandom(8).hex()}.draft")
    try:
        with open(draft, "xb") as file:
            file.write(content)
        with contextlib.suppress(FileNotFoundError):
            os.chmod(draft, stat.S_IMODE(os.stat(path).st_mode))
        os.replace(draft, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)


def main() -> None:
    action, name = sys.argv[1:]
    path, given = os.path.realpath(name), sys.stdin.buffer.read()
    name = os.fsencode(name).decode(errors="backslashreplace")
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            raise EditRefused(
                "it is a folder" if os.path.isdir(path) else "it is not a regular file"
            )
        if action == "write":
            done = f"{'Replaced' if os.path.exists(path) else 'Made'} {name}."
            _store(path, given)
        else:
            old, new = (json.loads(given)[side].encode() for side in ("old", "new"))
            text, line = replace_passage(_read(path), old, new)
            done = f"Replaced the passage at line {line} of {name}."
            _store(path, text)
    except (EditRefused, OSError) as error:
        why = error.strerror if isinstance(error, OSError) else error
        if isinstance(error, FileExistsError | NotADirectoryError):
            why = "a file stands where its path needs a folder"
        sys.exit(f"{name} was not changed: {why}.")
    sys.stdout.write(f"{done}\n")


if __name__ == "__main__":
    main()
