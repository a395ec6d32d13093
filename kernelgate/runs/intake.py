"""Checks a request for a run, before anything is stored."""

import uuid
from collections.abc import Iterator
from datetime import UTC, datetime

from kernelgate.accounts import abuse, quotas
from kernelgate.errors import InvalidField, Refusal, TooLarge, TooManyRequests
from kernelgate.runs import files
from kernelgate.runs.files import RunFile
from kernelgate.runs.record import Submission
from kernelgate.runs.toolchains import Toolchains
from kernelgate.schemas.executions import MAX_CODE_BYTES
from kernelgate.schemas.limits import Limits, LimitsRequest
from kernelgate.schemas.runs import (
    MAX_ARGS_BYTES,
    MAX_INPUT_BYTES,
    MAX_STDIN_BYTES,
    CaseResult,
    Run,
    RunLimits,
    RunLimitsRequest,
    RunRequest,
)
from kernelgate.settings.ranges import Range
from kernelgate.settings.runs import RunSettings
from kernelgate.store import keys
from kernelgate.store.database import Database


async def draft(
    db: Database, toolchains: Toolchains, submission: Submission, request: RunRequest
) -> Run:
    """Validates and screens a request, and returns its run as queued, without storing it."""
    caller, settings = submission.caller, submission.settings
    checked_size(request)
    others = files.beside_source(request.files or ())
    for text in (request.code, *(file.data.decode(errors="replace") for file in others)):
        await abuse.screen(db, settings.abuse, caller, text)
    policy = quotas.policy_of(await db.read(keys.get, caller.key_id), settings)
    limits = resolve_limits(settings.runs.limits.under(policy.limits), request.limits, "limits.")
    toolchain = toolchains.named(request.language)
    files.check(RunFile(toolchain.traits.source, request.code.encode()), others, limits.disk_mb)
    cases = [
        CaseResult(status="queued", passed=None if case.expected_stdout is None else False)
        for case in request.cases or ()
    ]
    return Run(
        id=str(uuid.uuid4()),
        status="queued",
        limits=limits,
        language=toolchain.language.name,
        cases=cases or None,
        passed=False if any(case.passed is not None for case in cases) else None,
        created_at=datetime.now(UTC),
    )


def resolve_limits(bounds: Range[Limits], asked: RunLimitsRequest | None, prefix: str) -> RunLimits:
    fields = asked.model_dump() if asked else {}
    stack_mb = fields.pop("stack_mb", None)
    limits = bounds.resolve(LimitsRequest(**fields), prefix)
    if stack_mb and stack_mb > limits.memory_mb:
        problem = f"must be between 1 and the memory limit, which is {limits.memory_mb}"
        raise InvalidField(f"{prefix}stack_mb", problem)
    return RunLimits(**dict(limits), stack_mb=stack_mb)


def checked_size(request: RunRequest) -> int:
    """Returns the size of the request's input. Raises if a part or the whole is too large."""
    total = 0
    for field, size, most in _sizes(request):
        if size > most:
            raise TooLarge(f"{field}: {size} bytes is over the limit of {most}", field=field)
        total += size
    if total > MAX_INPUT_BYTES:
        message = f"cases: {total} bytes of input in all is over the limit of {MAX_INPUT_BYTES}"
        raise TooLarge(message, field="cases")
    return total


def backlog_refusal(settings: RunSettings, runs: int, size: int) -> Refusal | None:
    """Returns a refusal if a key may not add a run to its `runs` unfinished ones.

    `size` is the input that they would hold together with the new one.
    """
    if runs >= settings.unfinished_per_key:
        return TooManyRequests(
            f"this key already has {settings.unfinished_per_key} unfinished runs"
        )
    if runs and size > (most := settings.unfinished_mb_per_key) << 20:
        return TooManyRequests(f"this key's unfinished runs would hold over {most} MB of input")
    return None


def _sizes(request: RunRequest) -> Iterator[tuple[str, int, int]]:
    yield "code", _size(request.code), MAX_CODE_BYTES
    yield "stdin", _size(request.stdin), MAX_STDIN_BYTES
    yield "args", _size("".join(request.args or ())), MAX_ARGS_BYTES
    yield "files", sum(len(file.data()) for file in request.files or ()), MAX_STDIN_BYTES
    for index, case in enumerate(request.cases or ()):
        yield f"cases.{index}.stdin", _size(case.stdin), MAX_STDIN_BYTES
        yield f"cases.{index}.args", _size("".join(case.args or ())), MAX_ARGS_BYTES
        yield f"cases.{index}.expected_stdout", _size(case.expected_stdout), MAX_STDIN_BYTES


def _size(text: str | None) -> int:
    return len((text or "").encode())
