"""The warnings that a cell's reply has when the sandbox's files and the stored ones differ."""

import collections
from collections.abc import Collection, Mapping

from kernelgate.guest.scan import MAX_DEPTH, MAX_HOLE_BYTES, MAX_PATH_BYTES
from kernelgate.kernels.capabilities import Capabilities
from kernelgate.kernels.files import Reason, ScanListing

_NAMED = 5
_NAME_CHARS = 100

REASONS: dict[Reason, str] = {
    "size": (
        f"sparse files have over {MAX_HOLE_BYTES >> 30} GB of holes, or their data is spread over "
        "more than the disk holds"
    ),
    "name": f"a path may have at most {MAX_PATH_BYTES:,} bytes and {MAX_DEPTH} names",
    "unreadable": "they cannot be read",
}
_OLD_RELAY_REASONS: dict[Reason, str] = REASONS | {
    "size": "sparse files and hard links count in full, and add up to more than the disk",
    "name": "a path must be UTF-8 of at most 512 bytes",
}
TOO_MUCH_TEXT = "there are too many long paths"
KILLED = "The sandbox was killed, so any changes that this cell made to files are lost."
_UNDONE = "A restart brings back the last stored copy, if there is one."
NO_SYSTEM = (
    "This sandbox has no root, so it lacks the session's changes outside the working directory."
)


def too_many(max_files: int) -> str:
    return f"there are over {max_files:,} files and folders"


def cut_short(path: str, disk_mb: int) -> str:
    return (
        f"The disk of {disk_mb} MB is full, so {_names([path])} is probably cut short. "
        "Delete files or raise `limits.disk_mb`, and write it again."
    )


def disk_unchanged(size_mb: int, obstacle: str) -> str:
    return f"The disk still has {size_mb} MB. It cannot grow while {obstacle}."


def space_not_freed(obstacle: str) -> str:
    return f"The space of deleted files is not free yet, since {obstacle}."


def left_out(reasons: Mapping[str, str]) -> list[str]:
    return [
        f"Changes to {_names(paths)} are only in the sandbox: {reason}. {_UNDONE}"
        for reason, paths in _grouped(reasons).items()
    ]


def skipped(changes: ScanListing, capabilities: Capabilities, max_files: int) -> list[str]:
    """Returns warnings about the entries that the relay did not send."""
    if not changes.skipped:
        return []
    if "exact_scans" not in capabilities:
        return [
            f"Some files are only in the sandbox: there are over {max_files:,}, or they are "
            "unreadable, sparse or hard links, or their path is over 512 bytes or not UTF-8."
        ]
    texts = REASONS if "file_kinds" in capabilities else _OLD_RELAY_REASONS
    texts = texts | {"count": too_many(max_files)}
    groups = _grouped({path: texts[reason] for path, reason in changes.reasons.items()})
    unnamed = changes.skipped - len(changes.reasons)
    largest = max(groups.values(), key=len, default=None)
    return [
        f"Changes to {_names(paths, unnamed if paths is largest else 0)} are only in the sandbox: "
        f"{reason}. {_UNDONE}"
        for reason, paths in groups.items()
    ]


def without_log(paths: Collection[str]) -> list[str]:
    message = (
        f"A download of {_names(paths)} lacks the rows that are still in its write-ahead log, "
        "since there was no room to store it with them. Close the database to move them."
    )
    return [message] if paths else []


def missing(problems: Mapping[str, str]) -> list[str]:
    return [
        f"{_names(paths)} could not be put into the sandbox: {problem}. This is tried again with "
        "each cell. To write another file under such a name, delete it first."
        for problem, paths in _grouped(problems).items()
    ]


def lost(older: Collection[str], gone: Collection[str]) -> list[str]:
    warnings = []
    if older:
        warnings.append(
            f"The last stored copy of {_names(older)} is back. Later changes were never stored."
        )
    if gone:
        warnings.append(f"Never stored, and gone with the last sandbox: {_names(gone)}.")
    return warnings


def written_at_once(replaced: Collection[str], spared: Collection[str]) -> list[str]:
    warnings = []
    if replaced:
        warnings.append(
            f"{_names(replaced)} also changed elsewhere in the shared files meanwhile. "
            "This session's copy was stored last, and replaced that."
        )
    if spared:
        warnings.append(f"Not deleted, since another session wrote it meanwhile: {_names(spared)}.")
    return warnings


def replaced_by(language: str, paths: Collection[str]) -> str:
    return (
        f"Two sessions wrote {_names(paths)} at once. The {language} session's copy was stored "
        "last, and replaced the other."
    )


def kept(paths: Collection[str]) -> list[str]:
    message = f"Changes to {_names(paths)} came from a session that shares these files, and stay."
    return [message] if paths else []


def differed(paths: Collection[str], copies: Collection[str]) -> str:
    return (
        f"This conversation's languages now share their files. Each had its own {_names(paths)}, "
        f"and keeps that until one of them changes it. Copies: {_names(copies)}."
    )


def _grouped(reasons: Mapping[str, str]) -> dict[str, list[str]]:
    groups = collections.defaultdict(list)
    for path, reason in reasons.items():
        groups[reason].append(path)
    return groups


def _names(paths: Collection[str], unnamed: int = 0) -> str:
    named = sorted(paths)[:_NAMED]
    short = (path if len(path) <= _NAME_CHARS else f"…{path[-_NAME_CHARS:]}" for path in named)
    more = len(paths) - len(named) + unnamed
    return ", ".join(map(repr, short)) + (f" and {more:,} more" if more > 0 else "")
