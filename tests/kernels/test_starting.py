from unittest.mock import AsyncMock, Mock

import pytest

from kernelgate.errors import SandboxError, Unavailable
from kernelgate.kernels.kernel import Kernel


async def test_a_start_that_the_server_s_memory_cuts_short_blames_no_checkpoint():
    """A restore that raises `SandboxError` makes its session fall back to an earlier state."""
    sandbox = Mock(evicted="the server ran out of memory", destroy=AsyncMock())
    sandbox.stdout.read = AsyncMock(return_value=b"")
    with pytest.raises(Unavailable, match="server ran out of memory"):
        async with Kernel(sandbox, Mock(), max_files=1).starting():
            raise SandboxError("the sandbox ended unexpectedly")
