"""Settings that only a cluster has."""

from pydantic import Field

from kernelgate.schemas.limits import Amount, Count, Strict


class ClusterSettings(Strict):
    """The `[cluster]` table."""

    lease_s: float = Field(15, ge=1, le=3600)
    """A worker that is silent for this long is taken for dead."""
    max_queue: Count = 10_000
    place_s: Amount = 15
    """How long a call waits for a worker with room."""
    publish_image: bool = True
    metrics_port: int | None = Field(None, ge=1, le=65535)
