"""Limits bound one cell or run. A budget bounds a whole conversation."""

from datetime import datetime
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


class Strict(BaseModel):
    """Refuses unknown fields: a misspelt `conversation_id` must not silently make a session."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, hide_input_in_errors=True)


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


Count = Annotated[int, Field(gt=0, lt=2**31), BeforeValidator(_not_boolean)]
Amount = Annotated[float, Field(gt=0, lt=2**31), BeforeValidator(_not_boolean)]


class Limits(Strict):
    """The resources that user code gets. The sandbox's own overhead comes on top."""

    timeout_s: Amount
    memory_mb: Count
    cpus: Amount
    processes: Count
    disk_mb: Count


class LimitsRequest(Strict):
    """The limits that a client asks for. Any that are left out keep their value or default."""

    timeout_s: Amount | None = None
    memory_mb: Count | None = None
    cpus: Amount | None = None
    processes: Count | None = None
    disk_mb: Count | None = None


class Budget(Strict):
    """The caps on a whole conversation, or on a session that is in none."""

    iterations: Count
    cpu_s: Amount
    idle_s: Amount
    lifetime_s: Amount


class BudgetRequest(Strict):
    """The caps that a client asks for. Any that are left out keep their value or default."""

    iterations: Count | None = None
    cpu_s: Amount | None = None
    idle_s: Amount | None = None
    lifetime_s: Amount | None = None


class BudgetState(Budget):
    """A budget's caps, and what is left of them."""

    model_config = ConfigDict(extra="ignore")

    iterations_left: int
    cpu_s_left: float
    expires_at: datetime


Bounded = TypeVar("Bounded", Limits, Budget)
