"""What `serve` prints once it is ready."""

import socket
from collections.abc import Sequence

from kernelgate.gateway.base import Gateway


async def announce(gateway: Gateway, sockets: Sequence[socket.socket], token: str) -> None:
    settings = gateway.settings
    address, port = sockets[0].getsockname()[:2]
    address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    scheme = "https" if settings.tls_cert else "http"
    url = f"{scheme}://{f'[{address}]' if ':' in address else address}:{port}"
    shown = "the value of KERNELGATE_TOKEN" if settings.token else token
    print(f"kernelgate is ready.\n  URL: {url}\n  Key: {shown}", flush=True)
