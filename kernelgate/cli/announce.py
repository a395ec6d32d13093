"""Prints the URL and the key once `serve` is ready."""

import shlex
import socket
import sys
from collections.abc import Sequence
from urllib.parse import urlencode

from kernelgate.cli.address import local_url
from kernelgate.gateway.base import Gateway
from kernelgate.gateway.ui.tickets import CODES


async def announce(gateway: Gateway, sockets: Sequence[socket.socket], token: str) -> None:
    """Prints how to reach the server. Only a terminal gets a credential, since a log keeps it."""
    settings = gateway.settings
    address, port = sockets[0].getsockname()[:2]
    url = local_url("https" if settings.tls_cert else "http", address, port)
    code, shown = "", "the value of KERNELGATE_TOKEN"
    if not token:
        shown = "not known to this gateway"
        note = (
            "The cluster's admin key is the newest KERNELGATE_TOKEN, or admin.key where it was "
            "first started. Sign in with that, or with a key from `kernelgate keys create NAME`."
        )
    elif not sys.stdout.isatty():
        command = [sys.executable, "-m", "kernelgate", "keys", "admin", "--data-dir"]
        if not settings.token:
            shown = f"run `sudo {shlex.join([*command, str(settings.data)])}`"
        note = "The key and a URL that signs in are printed only to a terminal."
    elif settings.token:
        code = await CODES.issue(gateway.service, token)
        note = "That URL signs a browser in to the notebook for the next hour."
    else:
        code, shown, note = token, token, "That URL signs a browser in to the notebook."
    link = f"{url}/?{urlencode({'token': code})}" if code else f"{url}/"
    print(f"kernelgate is ready.\n  URL: {link}\n  Key: {shown}\n{note}", flush=True)
    if settings.public_url:
        print(f"From elsewhere: {settings.public_url.rstrip('/')}{link[len(url) :]}", flush=True)
