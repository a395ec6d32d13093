"""A refinement: one request's pass through the repair loop, in which a model fixes its code."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from kernelgate.schemas.executions import Name, Status, Wait
from kernelgate.schemas.limits import Amount, Count, Strict
from kernelgate.schemas.tries import CHECK_RULE

DEFAULT_ITERATIONS = 5

ReasoningEffort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
StopReason = Literal[
    "passed",
    "iterations",
    "tokens",
    "time",
    "repeated",
    "cancelled",
    "model_error",
    "session_ended",
    "session_changed",
    "not_restorable",
    "refused",
    "lost",
]
RefineStatus = Literal["running", "ok", "error", "timeout", "interrupted", "lost"]
_STATUSES: dict[StopReason, RefineStatus] = {
    "passed": "ok",
    "time": "timeout",
    "cancelled": "interrupted",
    "lost": "lost",
}


class RefineRequest(Strict):
    """A request to have a model write code, and repair it until it passes."""

    task: str = Field(max_length=32_000, pattern=r"\S", description="What the code should do.")
    language: Name | None = Field(
        None, description="The language. The default is the session's, or Python."
    )
    code: str | None = Field(None, description="The first attempt, in place of the model's.")
    check: str | None = Field(None, description=f"Code that runs afterwards. {CHECK_RULE}")
    max_iterations: Count | None = Field(
        None, description=f"The most attempts. The default is {DEFAULT_ITERATIONS}."
    )
    max_tokens: Count | None = Field(
        None, description="The limit on the tokens of all prompts and replies."
    )
    timeout_s: Amount | None = Field(None, description="The time limit of the whole loop.")
    reasoning_effort: ReasoningEffort | None = Field(
        None, description="How much a reasoning model should think."
    )
    session_id: Name | None = Field(
        None, description="The session to work in. The default is a new one."
    )
    idempotency_key: Name | None = Field(
        None, description="A second request with this key starts nothing."
    )
    wait_s: Wait = 25


class Trial(BaseModel):
    """A cell that the loop ran. Its execution has the whole output."""

    execution_id: str | None = None
    version: int | None = Field(None, description="The cell's version. A check makes none.")
    status: Status | None = Field(
        None, description="The cell's status. It is null until the cell ends, and if none ran."
    )
    feedback: str = ""
    problem: str = Field("", description="Why the cell or its verdict failed, in one line.")


class Attempt(Trial):
    """One piece of code that the loop tried, and how it and its check ended."""

    number: int
    code: str | None = Field(description="The code. It is null if the model's reply held none.")
    check: Trial | None = None
    passed: bool | None = Field(
        None, description="Whether the attempt passed. It is null until the attempt ends."
    )


class RefineEvent(BaseModel):
    """One step in the progress of a refinement."""

    seq: int
    type: Literal["started", "attempt_started", "attempt_done", "refine_done"]
    content: dict[str, Any]


class Refinement(BaseModel):
    """One pass through the repair loop, and its attempts so far."""

    id: str
    status: RefineStatus = "running"
    stop_reason: StopReason | None = None
    message: str = Field("", description="Why the loop stopped, in words.")
    attempts: list[Attempt] = Field(default_factory=list)
    code: str | None = Field(
        None, description="The code that passed, or else the last that was tried."
    )
    check_stays: bool = Field(
        False, description="Whether the session has the effects of the check that passed."
    )
    session_id: str
    language: str
    snippet: str = Field(description="The snippet whose versions are the attempts.")
    tokens: int = 0
    created_at: datetime

    def close(self, reason: StopReason, message: str) -> None:
        """Marks the refinement as stopped. An attempt that has not ended counts as failed."""
        self.status, self.stop_reason = _STATUSES.get(reason, "error"), reason
        self.message = message
        for attempt in self.attempts:
            attempt.passed = bool(attempt.passed)

    def events(self, after: int) -> list[RefineEvent]:
        """Returns the events after that `seq`.

        They are derived from the state, which only grows, so each keeps its number and content.
        """
        told: list[tuple[Any, BaseModel, set[str] | None]] = []
        told.append(("started", self, {"id", "session_id", "language", "snippet"}))
        for attempt in self.attempts:
            told.append(("attempt_started", attempt, {"number", "code"}))
            if attempt.passed is not None:
                told.append(("attempt_done", attempt, None))
        if self.stop_reason:
            told.append(("refine_done", self, None))
        return [
            RefineEvent(seq=seq, type=kind, content=about.model_dump(mode="json", include=fields))
            for seq, (kind, about, fields) in enumerate(told[after:], after + 1)
        ]
