"""What `serve` prints once it is ready."""

import socket
import sys
from collections.abc import Sequence
from urllib.parse import urlencode

from kernelgate.cli.address import local_url
from kernelgate.gateway.base import Gateway
from kernelgate.gateway.ui.tickets import CODES


async def announce(
    gateway: Gateway, sockets: Sequence[socket.socket], token: str, *, is_new: bool = False
) -> None:
    """Output that is no terminal is probably a log, and gets only a key that was just made."""
    settings = gateway.settings
    address, port = sockets[0].getsockname()[:2]
    url = local_url("https" if settings.tls_cert else "http", address, port)
    if not token:
        code, shown = "", "not known to this gateway"
        note = (
            "The cluster's admin key is KERNELGATE_TOKEN or admin.key where it was first started. "
            "Sign in with that, or with a key from `kernelgate keys create NAME`."
        )
    elif settings.token or not (is_new or sys.stdout.isatty()):
        code = await CODES.issue(gateway.service, token)
        shown = "the value of KERNELGATE_TOKEN" if settings.token else "see `kernelgate keys admin`"
        note = "That URL signs a browser in to the notebook for the next hour."
    else:
        code, shown, note = token, token, "That URL signs a browser in to the notebook."
    link = f"{url}/?{urlencode({'token': code})}" if code else f"{url}/"
    print(f"kernelgate is ready.\n  URL: {link}\n  Key: {shown}\n{note}", flush=True)
    if settings.public_url:
        print(f"From elsewhere: {settings.public_url.rstrip('/')}{link[len(url) :]}", flush=True)
