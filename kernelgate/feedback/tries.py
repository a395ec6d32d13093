"""Renders a try as text for a model: each attempt's verdict and cause, then the state left."""

from kernelgate.feedback import advice, parts, tracebacks
from kernelgate.feedback.text import CharBudget, clip, excerpt, fair_shares, plain
from kernelgate.schemas.executions import Execution
from kernelgate.schemas.tries import Try, TryAttempt

_CUT = " The output is cut."
_UNKEPT_OUTPUT_CHARS = 300
"""Once an attempt is kept, what the others printed matters little."""


def render_try(tried: Try, limit: int, *, has_tools: bool) -> str:
    """Returns at most `limit` characters. Verdicts and the state have priority, then causes."""
    attempts, budget = tried.attempts, f"Iterations left: {tried.iterations_left}."
    passed = sum(attempt.passed for attempt in attempts)
    status = f"{parts.status(tried)} {passed} of {len(attempts)} passed."
    verdicts = [_verdict(index, attempt) for index, attempt in enumerate(attempts)]
    state = _state(tried)
    room = CharBudget(limit - len("\n".join([status + _CUT, *verdicts, state, budget])))

    failures = [_failure(attempt) for attempt in attempts]
    causes = [_cause(failure) if failure else "" for failure in failures]
    change = parts.describe_change(tried.state_change) if tried.state_change else ""
    change = room.grant(change, limit // 4)
    step = advice.next_step_of_try(tried, "\n".join(causes), has_tools=has_tools)
    step = room.grant(step, room.left // 2)
    # When no attempt passed, the status says so, and an error of the try's own adds nothing.
    stopped = room.grant(parts.headline(tried) if tried.status != "error" else "", limit // 8)
    causes = room.share(causes, max(room.left // 2, min(room.left, 100 * len(causes))))
    kept = None if tried.kept is None else attempts[tried.kept]
    notes = dict.fromkeys([*tried.warnings, *(kept.warnings if kept else ())])
    warnings = room.grant(plain("\n".join(notes)), limit // 6)
    changes = [parts.files_made(kept), parts.variables(kept)] if kept else []
    deleted = room.grant(parts.deleted(kept, limit // 4) if kept else "", limit // 4)
    changes = [*(room.grant(line, limit // 8) for line in changes), deleted]

    outputs = [_output(attempt) for attempt in attempts]
    needs = [
        min(len(output), limit if kept is None or attempt is kept else _UNKEPT_OUTPUT_CHARS) + 1
        for attempt, output in zip(attempts, outputs, strict=True)
    ]
    shares = fair_shares(needs, max(room.left, 0))
    shown = [excerpt(text, max(share - 1, 0)) for text, share in zip(outputs, shares, strict=True)]
    if shown != outputs or any(attempt.truncated for attempt in attempts):
        status += _CUT
    lines = [status, stopped]
    for verdict, cause, output in zip(verdicts, causes, shown, strict=True):
        lines += [f"{verdict} {cause}".rstrip(), output]
    lines += [change, state, *changes, warnings, step, budget]
    return clip("\n".join(filter(None, lines)), limit)


def _verdict(index: int, attempt: TryAttempt) -> str:
    verdict: str = attempt.status
    if attempt.passed:
        verdict = "passed"
    elif attempt.status == "ok":
        verdict = "check failed" if attempt.check else "not checked"
    version = f" (version {attempt.version})" if attempt.version else ""
    code = attempt.exit_code or (attempt.check and attempt.check.exit_code)
    return f"[{index}] {verdict}{f', exit code {code}' if code else ''}{version}."


def _failure(attempt: TryAttempt) -> Execution | None:
    """Returns the execution that made the attempt fail: its own, or its check's."""
    if attempt.passed:
        return None
    return attempt.check if attempt.status == "ok" else attempt


def _cause(failure: Execution) -> str:
    place = tracebacks.own_lines(failure.error)[:1] if failure.error else []
    return "\n".join([clip(parts.headline(failure), 400), *map(plain, place)])


def _output(attempt: TryAttempt) -> str:
    checked = parts.bodies(attempt.check) if attempt.check else []
    return "\n".join([*parts.bodies(attempt), *(f"check's {body}" for body in checked)])


def _state(tried: Try) -> str:
    if tried.kept is None:
        return "None was kept, so the try changed no variable or file."
    version = tried.attempts[tried.kept].version
    return f"Kept [{tried.kept}]: variables and files are now those of version {version}."
