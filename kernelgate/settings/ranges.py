"""The bounds within which clients choose their limits and budgets."""

from typing import Generic, Self

from pydantic import BaseModel, model_validator

from kernelgate.errors import InvalidField
from kernelgate.schemas.limits import Bounded, Strict


class Range(Strict, Generic[Bounded]):
    """What a client gets by default, and between which values it may choose."""

    floor: Bounded
    default: Bounded
    ceiling: Bounded

    @model_validator(mode="after")
    def _default_is_in_range(self) -> Self:
        for name, value in self.default:
            if not getattr(self.floor, name) <= value <= getattr(self.ceiling, name):
                raise ValueError(f"the default {name} is not between its floor and its ceiling")
        return self

    def under(self, ceilings: BaseModel) -> Self:
        """Returns this range with a key's own ceilings, where they are lower."""
        given = {name: value for name, value in ceilings if value is not None}
        lower = {
            name: max(min(value, getattr(self.ceiling, name)), getattr(self.floor, name))
            for name, value in given.items()
        }
        return self.model_copy(update={"ceiling": self.ceiling.model_copy(update=lower)})

    def resolve(self, asked: BaseModel | None, prefix: str, base: Bounded | None = None) -> Bounded:
        """Lays what a client asked for over `base`, or over the default. The ceiling binds both."""
        chosen = asked.model_dump(exclude_none=True) if asked else {}
        for name, value in chosen.items():
            low, high = getattr(self.floor, name), getattr(self.ceiling, name)
            if not low <= value <= high:
                raise InvalidField(prefix + name, f"must be between {low:.10g} and {high:.10g}")
        capped = {
            name: min(value, getattr(self.ceiling, name)) for name, value in base or self.default
        }
        return self.default.model_copy(update=capped | chosen)
