"""Settings for cells that call their client's tools."""

from kernelgate.schemas.limits import Amount, Count, Strict


class ToolSettings(Strict):
    timeout_s: Amount = 300
    """How long a call waits for its result, unless the request says."""
    total_wait_s: Amount = 3600
    """For each cell, as are `calls` and `total_mb`."""
    calls: Count = 1000
    total_mb: Count = 16
    """Of inputs and outputs together."""
