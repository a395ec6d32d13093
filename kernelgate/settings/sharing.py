"""Settings for a server that is shared with people whom the operator does not trust."""

from typing import Any

import regex
from pydantic import Field, field_validator

from kernelgate.schemas.limits import Amount, Count, Strict
from kernelgate.schemas.policies import Policy

USUAL_POLICY = Policy(
    requests_per_minute=1200,
    sessions=1000,
    sandboxes=16,
    daily_cpu_s=14_400,
    storage_mb=10_240,
    daily_model_tokens=5_000_000,
)


class AbuseSettings(Strict):
    """The `[abuse]` table: which code is refused, and which use gets a key flagged."""

    signatures: dict[str, str] = Field(
        default={
            "mining-pool": r"\bstratum\d?\+(tcp|ssl|tls)://[\w.-]+:\d",
            "miner": r"\b(xmrig|minerd|cpuminer)\b.{0,200} (--donate-level|--url|-o)[ =]",
        }
    )
    """Regular expressions by name. An empty one matches nothing."""
    burn_s: Amount = 900
    kills: Count = 30
    kills_window_s: Amount = 600
    suspend_s: float = Field(0, ge=0)

    @field_validator("signatures")
    @classmethod
    def _compile(cls, signatures: dict[str, str]) -> dict[str, str]:
        for name, pattern in signatures.items():
            try:
                regex.compile(pattern)
            except regex.error as error:
                raise ValueError(f"{name} is no regular expression: {error}") from error
        return signatures


class RetentionSettings(Strict):
    """The `[retention]` table: how long ended sessions and the audit log are kept."""

    sessions_s: Amount = 90 * 86400
    audit_s: float = Field(365 * 86400, ge=31 * 86400)


def overlaid(base: dict[str, Any], layer: dict[str, Any]) -> dict[str, Any]:
    """Returns `base` with the values of `layer` laid over it. Nested tables are merged too."""
    nested = {
        name: overlaid(base[name], value)
        for name, value in layer.items()
        if isinstance(value, dict) and isinstance(base.get(name), dict)
    }
    return base | layer | nested
