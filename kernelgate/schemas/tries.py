"""Trying several candidates from one state."""

from typing import Literal

from pydantic import Field

from kernelgate.schemas.executions import Execution, Name, Wait
from kernelgate.schemas.limits import Amount, Strict

MAX_CANDIDATES = 8
CHECK_RULE = "It must not raise, and must end in a true value, an assertion or a statement."
CHECK_STAYS = "The attempt got no checkpoint before its check, so the check's effects stay."


class TryRequest(Strict):
    candidates: list[str] = Field(
        min_length=1, max_length=MAX_CANDIDATES, description="Each is a cell of at most 64 KB."
    )
    check: str | None = Field(
        None,
        description=f"Runs after a candidate that ends `ok`, and leaves no trace. {CHECK_RULE}",
    )
    version: int | None = Field(
        None, ge=0, lt=2**31, strict=True, description="Where they start. Default: the present."
    )
    keep: Literal["first_ok", "none"] = Field(
        "first_ok", description="`first_ok` goes on from the lowest index that passes."
    )
    snippet: Name | None = Field(None, description="The name of every attempt's version.")
    timeout_s: Amount | None = Field(None, description="For each candidate, and each check.")
    wait_s: Wait = 25
    idempotency_key: Name | None = Field(None, description="A repeat runs nothing.")


class TryAttempt(Execution):
    passed: bool = False
    check: Execution | None = Field(None, description="Null if no check ran.")


class Try(Execution):
    """It is `ok` if an attempt passed, and its `version` is the one that was kept."""

    attempts: list[TryAttempt] = Field(
        default_factory=list, description="One for each candidate, in order, once all have ended."
    )
    kept: int | None = Field(None, description="The index of the attempt that was kept.")
