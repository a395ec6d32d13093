"""An execution as text for a model: status first, then output, state and budget."""

from kernelgate.feedback.text import fair_shares, plain, shorten
from kernelgate.schemas.executions import CellError, Execution, StateChange

_LISTED = 8


def render(execution: Execution, limit: int) -> str:
    head = [_status(execution), *_error(execution.error)]
    tail = [*_artifacts(execution), *_state(execution.state_change), *execution.warnings]
    tail.append(f"Iterations left: {execution.iterations_left}.")
    bodies = {
        "stdout": execution.stdout,
        "stderr": execution.stderr,
        "displayed": "\n".join(execution.displays),
        "result": execution.result or "",
    }
    bodies = {name: plain(body).rstrip() for name, body in bodies.items() if body.strip()}
    room = limit - sum(len(line) + 2 for line in (*head, *tail, *bodies, *"::::"))
    shares = fair_shares([len(body) for body in bodies.values()], max(room, 0))
    middle = [f"{n}:\n{shorten(b, s)}" for (n, b), s in zip(bodies.items(), shares, strict=True)]
    return shorten("\n".join([*head, *middle, *tail]), limit)


def _status(execution: Execution) -> str:
    if execution.status == "queued":
        behind = " behind a running cell" if execution.queued_behind else ""
        return f"queued{behind}. Poll execution {execution.id}; do not send the code again."
    if execution.status == "running":
        return f"running. Poll execution {execution.id}; do not send the code again."
    version = f" (version {execution.version})" if execution.version else ""
    cut = " The output was cut." if execution.truncated else ""
    return f"{execution.status}{version}.{cut}"


def _error(error: CellError | None) -> list[str]:
    if error is None:
        return []
    lines = [shorten(plain(f"{error.name}: {error.message}"), 800)]
    if error.line:
        lines.append(f"at line {error.line}: {plain(error.source or '')}")
    return lines


def _artifacts(execution: Execution) -> list[str]:
    names = [plain(artifact.name)[-80:] for artifact in execution.artifacts]
    return [f"Made: {_listed(names)}."] if names else []


def _state(change: StateChange | None) -> list[str]:
    if change is None:
        return []
    if change.restored_from is None:
        return [f"State lost: {change.cause}. Variables and imports are gone; files are kept."]
    text = f"State restored from version {change.restored_from}: {change.cause}."
    if change.missing_versions:
        text += f" Not in it: version {_listed([str(v) for v in change.missing_versions])}."
    return [text]


def _listed(items: list[str]) -> str:
    more = f" and {len(items) - _LISTED} more" if len(items) > _LISTED else ""
    return ", ".join(items[:_LISTED]) + more
