"""tests/upgrade wakes the real relays of both releases. These are the other replies."""

from unittest.mock import AsyncMock, Mock

import pytest

from kernelgate.errors import NeedsRestart, SandboxError
from kernelgate.kernels.capabilities import Capabilities


async def test_a_relay_that_lists_its_capabilities_has_only_those_and_is_asked_nothing():
    capabilities, link = Capabilities(), Mock(request=AsyncMock())
    await capabilities.read(link, b'["ports", "of a later release"]')
    capabilities.require("ports")
    with pytest.raises(NeedsRestart, match="restart the session to use tools"):
        capabilities.require("tools")
    link.request.assert_not_called()


@pytest.mark.parametrize("reply", [b"", b"true", b'"ports"', b"[1]", b"[["])
async def test_a_relay_whose_list_is_malformed_is_rejected(reply):
    with pytest.raises(SandboxError, match="false list of its capabilities"):
        await Capabilities().read(Mock(reject=SandboxError), reply)
