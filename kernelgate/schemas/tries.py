"""A try, which runs several candidates from one state and keeps at most one."""

from typing import Literal

from pydantic import Field

from kernelgate.schemas.executions import Execution, Name, Wait
from kernelgate.schemas.limits import Amount, Strict

MAX_CANDIDATES = 8
CHECK_RULE = "It must not raise, and must end in a true value, an assertion or a statement."


class TryRequest(Strict):
    """A request to run several candidates from one state."""

    candidates: list[str] = Field(
        min_length=1,
        max_length=MAX_CANDIDATES,
        description="The cells to try, each of at most 64 KB.",
    )
    check: str | None = Field(
        None,
        description=f"Code to run after each `ok` candidate, without a trace. {CHECK_RULE}",
    )
    version: int | None = Field(
        None,
        ge=0,
        lt=2**31,
        strict=True,
        description="The version to start from. The default is the present state.",
    )
    keep: Literal["first_ok", "none"] = Field(
        "first_ok", description="`first_ok` goes on from the lowest index that passes."
    )
    snippet: Name | None = Field(None, description="The name of every attempt's version.")
    timeout_s: Amount | None = Field(
        None, description="The time limit of each candidate and each check."
    )
    wait_s: Wait = 25
    idempotency_key: Name | None = Field(
        None, description="A second request with this key runs nothing."
    )


class TryAttempt(Execution):
    """The execution of one candidate, and of its check."""

    passed: bool = False
    check: Execution | None = Field(None, description="The check's execution, or null if none ran.")


class Try(Execution):
    """The execution of a try. It is `ok` if an attempt passed, and has the kept `version`."""

    attempts: list[TryAttempt] = Field(
        default_factory=list,
        description="The attempt of each candidate, in order, once all have ended.",
    )
    kept: int | None = Field(None, description="The index of the attempt that was kept.")
    check_stays: bool = Field(
        False,
        description="Whether the kept state has its check's effects, for lack of a checkpoint.",
    )
