"""The attempts and checks of a try. Their ids follow from the try's, so they can be found."""

import contextlib
import time
import uuid
from dataclasses import replace
from typing import Literal

from sqlalchemy import Connection

from kernelgate.errors import NotFound
from kernelgate.executions import checks
from kernelgate.executions.responses import stored_execution
from kernelgate.schemas.executions import Execution
from kernelgate.schemas.tries import TryAttempt, TryRequest
from kernelgate.store import executions
from kernelgate.store.executions import ExecutionRecord

Role = Literal["attempt", "check"]


def request_of(try_record: ExecutionRecord) -> TryRequest:
    """Returns the try's candidates, check, version and `keep`, which its row holds as JSON."""
    return TryRequest.model_validate_json(try_record.code)


def new_record(try_record: ExecutionRecord, role: Role, index: int, code: str) -> ExecutionRecord:
    """Returns the record of the try's attempt or check with that index."""
    return replace(
        try_record,
        id=_id(try_record, role, index),
        kind=role,
        code=code,
        hidden=role == "check",
        idempotency_key=None,
        counted=False,
        standalone=False,
        undelivered=False,
        created_at=time.time(),
    )


def stored(db: Connection, try_record: ExecutionRecord) -> list[TryAttempt]:
    """Returns the try's attempts with their checks, or none if it never began."""

    def find(role: Role, index: int) -> Execution | None:
        with contextlib.suppress(NotFound):
            return stored_execution(executions.get(db, _id(try_record, role, index)))
        return None

    request, attempts = request_of(try_record), []
    for index in range(len(request.candidates)):
        if attempt := find("attempt", index):
            check = find("check", index)
            passed = attempt.status == "ok" and (request.check is None or checks.passed(check))
            attempts.append(TryAttempt(**dict(attempt), passed=passed, check=check))
    return attempts


def _id(try_record: ExecutionRecord, role: Role, index: int) -> str:
    return str(uuid.uuid5(uuid.UUID(try_record.id), f"{role} {index}"))
