"""Settings for the model behind the repair loop."""

from pydantic import Field, SecretStr

from kernelgate.schemas.limits import Amount, Count, Strict
from kernelgate.schemas.refine import ReasoningEffort


class ModelSettings(Strict):
    """The `[model]` table: an OpenAI-compatible endpoint, and the limits on its use."""

    url: str | None = Field(None, pattern=r"^https?://[^/\s]+(/\S*)?$")
    """The URL up to `/chat/completions`. Without it there is no repair loop."""
    name: str = "default"
    key: SecretStr | None = None
    tools: bool = True
    temperature: float | None = Field(None, ge=0, le=2)
    reasoning_effort: ReasoningEffort | None = None
    reply_tokens: Count = 4096
    state_chars: int = Field(4000, ge=0, le=32_000)
    """How much the model is told of a session's variables, files and last cells."""
    call_timeout_s: Amount = 120
    retries: int = Field(3, ge=0, le=10)

    # The most that one refinement may ask for.
    max_iterations: int = Field(20, ge=1, le=100)
    max_tokens: Count = 100_000
    timeout_s: Amount = 600

    concurrent: Count = 16
    retention_s: Amount = 7 * 86400
