"""Checks a request for a run, before anything is stored."""

import uuid
from datetime import UTC, datetime

from kernelgate.accounts import abuse, quotas
from kernelgate.errors import TooLarge
from kernelgate.runs.record import Submission
from kernelgate.runs.toolchains import Toolchains
from kernelgate.schemas.executions import MAX_CODE_BYTES
from kernelgate.schemas.runs import MAX_ARGS_BYTES, MAX_STDIN_BYTES, Run, RunRequest
from kernelgate.store import keys
from kernelgate.store.database import Database


async def draft(
    db: Database, toolchains: Toolchains, submission: Submission, request: RunRequest
) -> Run:
    caller, settings = submission.caller, submission.settings
    for field, text, most in (
        ("code", request.code, MAX_CODE_BYTES),
        ("stdin", request.stdin or "", MAX_STDIN_BYTES),
        ("args", "".join(request.args or ()), MAX_ARGS_BYTES),
    ):
        if (size := len(text.encode())) > most:
            raise TooLarge(f"{field}: {size} bytes is over the limit of {most}", field=field)
    await abuse.screen(db, settings.abuse, caller, request.code)
    policy = quotas.policy_of(await db.read(keys.get, caller.key_id), settings)
    return Run(
        id=str(uuid.uuid4()),
        status="queued",
        limits=settings.runs.limits.under(policy.limits).resolve(request.limits, "limits."),
        language=toolchains.named(request.language).language.name,
        created_at=datetime.now(UTC),
    )
