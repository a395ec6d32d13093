"""Sessions, and who is asking."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from kernelgate.schemas.environment import Variables
from kernelgate.schemas.executions import Name
from kernelgate.schemas.limits import BudgetRequest, BudgetState, Limits, LimitsRequest, Strict

EndReason = Literal["iterations", "cpu", "lifetime", "deleted", "operator"]
STOPPED = ("deleted", "operator")
"""The reasons that are a person's choice. The others are a budget's."""
UndoMode = Literal["every_cell", "when_idle", "off"]

MAX_FORKS = 16
MAX_SHARING = 32
"""Open sessions with one set of files."""


class Caller(BaseModel, frozen=True):
    key_id: str
    is_model: bool = False
    """The call came through the model's routes."""
    in_notebook: bool = False
    """The call came from the browser notebook."""
    user: Name | None = None
    """One of the people who share the key. It is a claim, so it only ever narrows what is seen."""


class SecretScope(BaseModel, frozen=True):
    """What a call is about. The conversation counts only if it names nothing else."""

    session_id: str | None = None
    execution_id: str | None = None
    conversation_id: str | None = None


class SessionChange(Strict):
    limits: LimitsRequest | None = None
    budget: BudgetRequest | None = None
    undo: UndoMode | None = Field(None, description="Which versions get a checkpoint.")
    env: Variables | None = Field(None, description="Environment variables. null removes one.")
    secrets: Variables | None = Field(
        None, repr=False, description="Like `env`, but stored encrypted and never shown."
    )


class SessionRequest(SessionChange):
    language: Name | None = None
    conversation_id: Name | None = None
    interactive: bool = Field(False, description="Start from the far larger defaults for people.")
    share_files_with: Name | None = Field(
        None, description="A session whose files this one shares, as a conversation's languages do."
    )
    inherit_variables: bool = Field(
        False, description="Begin with a copy of the `env` and `secrets` of `share_files_with`."
    )


class RollbackRequest(Strict):
    version: int = Field(ge=0, lt=2**31, strict=True, description="0 is before the first cell.")
    replay: bool = Field(False, description="Run cells again if the version has no checkpoint.")
    before: bool = Field(False, description="Go to the state that the version's cell began in.")


_RESEED = (
    "Give the language's global generators, such as `random` and `Math.random`, new seeds. "
    "Generators of secrets are always fresh."
)


class ForkRequest(Strict):
    version: int | None = Field(None, ge=0, lt=2**31, strict=True, description="Default: current.")
    replay: bool = Field(False, description="Run cells again if the version has no checkpoint.")
    budget: BudgetRequest | None = Field(
        None,
        description="By default a fork that continues the conversation draws on its budget, and "
        "any other gets a full one of its source's size.",
    )
    before: bool = Field(False, description="Take the state that the version's cell began in.")
    continue_conversation: bool | None = Field(
        None,
        description="Whether it takes the source's place in its conversation. "
        "By default it does if the source has ended, and nothing has taken its place.",
    )
    interrupt: bool = Field(
        False, description="First stop the source's running cell, and drop those that are queued."
    )
    share_files_with: Name | None = Field(
        None, description="A session whose files the fork shares, in place of a copy of its own."
    )
    reseed: bool = Field(False, description=_RESEED)


class ForksRequest(ForkRequest):
    reseed: bool = Field(True, description=_RESEED)
    count: int = Field(ge=1, le=MAX_FORKS, strict=True)


class Session(BaseModel):
    id: str
    language: str
    conversation_id: str | None
    state: Literal["idle", "busy", "hibernated", "ended"]
    end_reason: EndReason | None
    version: int = Field(description="0 before the first cell.")
    state_version: int = Field(
        0, description="The version whose variables the kernel has. 0 after a restart."
    )
    restores: int = Field(
        0, description="Grows with each rollback, also one to the version that it was already at."
    )
    limits: Limits
    budget: BudgetState
    undo: UndoMode = "when_idle"
    env: dict[str, str] = Field(default_factory=dict)
    secrets: list[str] = Field(default_factory=list, description="Their names.")
    forked_from: str | None
    shares_files_with: list[str] = Field(
        default_factory=list, description="The other open sessions that have the same files."
    )
    created_at: datetime
    last_activity: datetime
    last_seq: int = Field(description="Stream with this as `after` to get only what is new.")
    warnings: list[str] = Field(default_factory=list, description="About the call that gave it.")
    replayed: list[int] = Field(
        default_factory=list, description="The versions that a rollback or a fork ran again."
    )
    differed: list[int] = Field(
        default_factory=list, description="Those of them whose output or files came out otherwise."
    )
    autosaved: int | None = Field(
        None,
        description="After a rollback or a restart: the version that it made of what had changed "
        "outside cells, if anything had.",
    )
    kept_files: list[str] = Field(
        default_factory=list,
        description="After a rollback: later uploads, which it did not undo. At most 20.",
    )


class Forks(BaseModel):
    sessions: list[Session]


class SessionPage(BaseModel):
    sessions: list[Session]
    next: str | None = Field(description="Pass it as `after` for the next page.")


class SessionQuery(BaseModel):
    open: bool = Field(False, description="Leave out those that have ended.")
    conversation_id: Name | None = None
    order: Literal["created_at", "last_activity"] = Field("created_at", description="Newest first.")
    after: Name | None = None
    limit: int = Field(100, ge=1, le=1000)
