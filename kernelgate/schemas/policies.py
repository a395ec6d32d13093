"""What a key may use."""

from pydantic import Field

from kernelgate.schemas.limits import Amount, BudgetRequest, Count, LimitsRequest, Strict


class Policy(Strict):
    """None is no bound beyond the server's own."""

    jail_profile: str | None = None
    limits: LimitsRequest = Field(default_factory=LimitsRequest)
    """Ceilings, for sessions and runs."""
    budget: BudgetRequest = Field(default_factory=BudgetRequest)
    """Ceilings. With one on iterations, hidden executions and comm messages count as well."""
    requests_per_minute: Count | None = None
    sessions: Count | None = None
    """Those that have not ended, awake or not."""
    sandboxes: Count | None = None
    """Sessions that are awake. Idle ones hibernate to make room."""
    memory_mb: Count | None = Field(None, ge=128)
    """What its sessions and runs hold together. It is a ceiling on `limits.memory_mb` too."""
    daily_cpu_s: Amount | None = None
    daily_model_tokens: Count | None = None
    """Prompts and replies of the repair loop, which the operator pays for."""
    storage_mb: Count | None = None
