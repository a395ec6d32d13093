"""The lines that feedback is made of, each from a few of an execution's fields."""

from kernelgate.feedback import tracebacks
from kernelgate.feedback.text import clip, plain, readable
from kernelgate.schemas.executions import UNFINISHED, Execution, Outcome, StateChange

LISTED = 10
LINKED_OF_MANY = 5
"""How many files are named when there are more than `LISTED`."""


def status(execution: Execution) -> str:
    if execution.status == "waiting":
        return f"waiting for its tools. Poll execution {execution.id}; do not send the code again."
    if execution.status in UNFINISHED:
        behind = " behind a running cell" if execution.queued_behind else ""
        what = f"queued{behind}" if execution.status == "queued" else "running"
        return f"{what}. Poll execution {execution.id}; do not send the code again."
    version = f" (version {execution.version})" if execution.version else ""
    if not (code := execution.exit_code):
        return f"{execution.status}{version}."
    if execution.status == "ok":
        return f"exit code {code}: a shell command failed, and the cell went on{version}."
    return f"exit code {code}: {execution.status}{version}."


def headline(execution: Execution) -> str:
    """Returns the error's name and message, or the reason why a check failed."""
    if execution.verdict:
        return _cleaned(execution.verdict.reason or "")
    return _cleaned(tracebacks.headline(execution.error)) if execution.error else ""


def bodies(execution: Execution) -> list[str]:
    """Returns each kind of output that the execution has, under its heading."""
    texts = {
        "stdout": execution.stdout,
        "stderr": execution.stderr,
        "displayed": "\n".join(execution.displays),
        "result": execution.result or "",
    }
    return [f"{name}:\n{body}" for name, text in texts.items() if text and (body := _cleaned(text))]


def files_made(execution: Execution) -> str:
    files = [f"{plain(a.name)[-80:]} ({_size(a.size)})" for a in execution.artifacts]
    if not files or execution.undone:
        return ""
    if (count := len(files) + execution.unlisted_artifacts) > LISTED:
        return f"Made: {count:,} files, among them {', '.join(files[:LINKED_OF_MANY])}."
    return f"Made: {listed(files)}."


def unlisted_warning(outcome: Outcome) -> str:
    count = len(outcome.artifacts)
    return f"Only {count} of {count + outcome.unlisted_artifacts} files are listed."


def variables(execution: Execution) -> str:
    described = [
        f"{v.name}: {v.type}" + (f" ({v.shape.strip('(,)')})" if v.shape else "")
        for v in execution.variables
    ]
    return (
        plain(f"Variables: {'; '.join(described)}.") if described and not execution.undone else ""
    )


def deleted(execution: Execution, limit: int) -> str:
    """Lists deleted variables and files. Each gets half of `limit`, so neither hides the other."""
    kinds = {"variables": execution.deleted_variables, "files": execution.deleted_files}
    lines = [
        clip(f"Deleted {kind}: {listed([plain(name)[-80:] for name in names])}.", limit // 2 - 1)
        for kind, names in kinds.items()
        if names and not execution.undone
    ]
    return "\n".join(lines)


def describe_change(change: StateChange) -> str:
    if change.restored_from is None:
        return f"State lost: variables and imports are gone; files are kept. Cause: {change.cause}."
    text = f"State restored from version {change.restored_from}."
    if change.missing_versions:
        text += f" Not in it: version {listed([str(v) for v in change.missing_versions])}."
    return f"{text} Cause: {change.cause}."


def listed(items: list[str]) -> str:
    more = f" and {len(items) - LISTED} more" if len(items) > LISTED else ""
    return ", ".join(items[:LISTED]) + more


def _cleaned(text: str) -> str:
    return tracebacks.without_library_frames(readable(text)).strip("\n").rstrip()


def _size(size: int) -> str:
    if size < 10_000:
        return f"{size} bytes"
    return f"{size / 1e3:.0f} kB" if size < 1e6 else f"{size / 1e6:.1f} MB"
