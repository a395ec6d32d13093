"""The quotas of an API key."""

from pydantic import Field

from kernelgate.schemas.limits import Amount, BudgetRequest, Count, LimitsRequest, Strict


class Policy(Strict):
    """A key's quotas. A field that is None sets no bound beyond the server's own."""

    jail_profile: str | None = None
    limits: LimitsRequest = Field(default_factory=LimitsRequest)
    """Ceilings on the limits of the key's sessions and runs."""
    budget: BudgetRequest = Field(default_factory=BudgetRequest)
    """Ceilings on budgets. If iterations have one, hidden executions and comms count too."""
    requests_per_minute: Count | None = None
    sessions: Count | None = None
    """How many sessions may be open, awake or not."""
    sandboxes: Count | None = None
    """How many sessions may be awake. Idle ones hibernate to make room."""
    memory_mb: Count | None = Field(None, ge=128)
    """The memory of all the key's sessions and runs. It also caps `limits.memory_mb`."""
    daily_cpu_s: Amount | None = None
    daily_model_tokens: Count | None = None
    """The tokens a day of the repair loop's prompts and replies, which the operator pays for."""
    storage_mb: Count | None = None
