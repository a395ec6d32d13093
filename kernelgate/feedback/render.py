"""An execution as text for a model: status first, then error, output, state and budget."""

from kernelgate.feedback import advice, tracebacks
from kernelgate.feedback.text import clip, excerpt, fair_shares, plain, readable
from kernelgate.schemas.executions import UNFINISHED, Execution, StateChange, Variable

_LISTED = 10
_CUT = " The output is cut."


def render(execution: Execution, limit: int) -> str:
    """At most `limit` characters. When they are few, the cause and the next step come first."""
    error = execution.error
    message = frames = causes = ""
    if error:
        message = _cleaned(tracebacks.headline(error))
        frames = plain("\n".join(tracebacks.own_lines(error)))
        causes = plain("\n".join(tracebacks.causes(error)))
    steps = advice.next_steps(execution, f"{message}\n{causes}")
    status, budget = _status(execution), f"Iterations left: {execution.iterations_left}."
    room = limit - len(status) - len(_CUT) - len(budget) - 1

    def granted(text: str, most: int) -> str:
        nonlocal room
        text = clip(text, max(min(most, room - 1), 0))
        room -= len(text) + bool(text)
        return text

    reserved = len(granted(message, limit // 4))
    frames = granted(frames, limit // 4)
    state = granted(_state(execution), limit // 4)
    step = granted(f"Next: {' '.join(steps)}" if steps else "", limit // 4)
    causes = granted(causes, limit // 6)
    warnings = granted(plain("\n".join(execution.warnings)), limit // 6)
    made = granted(_artifacts(execution), limit // 8)
    variables = granted(_variables(execution.variables), limit // 8)

    bodies = _bodies(execution)
    needs = [len(message) - reserved, *(len(body) + 1 for body in bodies)]
    more, *shares = fair_shares(needs, max(room, 0))
    shown = [excerpt(body, max(share - 1, 0)) for body, share in zip(bodies, shares, strict=True)]
    if execution.truncated or shown != bodies:
        status += _CUT
    elif execution.status == "ok" and not (bodies or made):
        status += " No output."
    lines = [status, excerpt(message, reserved + more), frames, causes, *shown]
    lines += [made, variables, state, warnings, step, budget]
    return clip("\n".join(filter(None, lines)), limit)


def _cleaned(text: str) -> str:
    return tracebacks.without_library_frames(readable(text)).strip("\n").rstrip()


def _status(execution: Execution) -> str:
    if execution.status in UNFINISHED:
        behind = " behind a running cell" if execution.queued_behind else ""
        what = f"queued{behind}" if execution.status == "queued" else "running"
        return f"{what}. Poll execution {execution.id}; do not send the code again."
    version = f" (version {execution.version})" if execution.version else ""
    return f"{execution.status}{version}."


def _bodies(execution: Execution) -> list[str]:
    texts = {
        "stdout": execution.stdout,
        "stderr": execution.stderr,
        "displayed": "\n".join(execution.displays),
        "result": execution.result or "",
    }
    return [f"{name}:\n{body}" for name, text in texts.items() if text and (body := _cleaned(text))]


def _artifacts(execution: Execution) -> str:
    made = [f"{plain(a.name)[-80:]} ({_size(a.size)})" for a in execution.artifacts]
    return f"Made: {_listed(made)}." if made else ""


def _size(size: int) -> str:
    if size < 10_000:
        return f"{size} bytes"
    return f"{size / 1e3:.0f} kB" if size < 1e6 else f"{size / 1e6:.1f} MB"


def _variables(variables: list[Variable]) -> str:
    described = [
        f"{v.name}: {v.type}" + (f" ({v.shape.strip('(,)')})" if v.shape else "") for v in variables
    ]
    return plain(f"Variables: {'; '.join(described)}.") if described else ""


def _state(execution: Execution) -> str:
    if execution.state_change:
        return describe_change(execution.state_change)
    ran = execution.version and execution.status not in ("ok", *UNFINISHED)
    return "State kept." if ran and execution.kernel_state == "kept" else ""


def describe_change(change: StateChange) -> str:
    if change.restored_from is None:
        return f"State lost: variables and imports are gone; files are kept. Cause: {change.cause}."
    text = f"State restored from version {change.restored_from}."
    if change.missing_versions:
        text += f" Not in it: version {_listed([str(v) for v in change.missing_versions])}."
    return f"{text} Cause: {change.cause}."


def _listed(items: list[str]) -> str:
    more = f" and {len(items) - _LISTED} more" if len(items) > _LISTED else ""
    return ", ".join(items[:_LISTED]) + more
