"""Settings for cells that call their client's tools."""

from kernelgate.schemas.limits import Amount, Count, Strict


class ToolSettings(Strict):
    """The `[tools]` table. All but `timeout_s` are totals for one cell."""

    timeout_s: Amount = 300
    """How long a call waits for its result, unless the request says."""
    total_wait_s: Amount = 3600
    calls: Count = 1000
    total_mb: Count = 16
    """The size of the calls' inputs and outputs together."""
