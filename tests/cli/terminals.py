"""What `serve` prints to a terminal."""

import asyncio
import contextlib
import io
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from kernelgate.accounts.access import KeyAccess, LocalRateLimiter
from kernelgate.cli.announce import announce
from kernelgate.settings import Settings
from kernelgate.store.records import StoredRecords
from kernelgate.store.sqlite import Sqlite


class Terminal(io.StringIO):
    def isatty(self):
        return True


def printed_code(server):
    """The code in the URL that this server, which writes to a log, would print to a terminal."""
    settings = Settings(token=server.client.token)
    with (
        contextlib.closing(Sqlite(server.data)) as db,
        socket.create_server(("127.0.0.1", 0)) as listening,
        contextlib.redirect_stdout(Terminal()) as terminal,
    ):
        access = KeyAccess(db, settings, LocalRateLimiter())
        service = SimpleNamespace(access=access, records=StoredRecords(db))
        gateway = SimpleNamespace(settings=settings, service=service)
        printing = announce(gateway, [listening], server.client.token)
        # Playwright has a loop running in this thread.
        with ThreadPoolExecutor() as thread:
            thread.submit(asyncio.run, printing).result()
    return re.search(r"URL: \S+/\?token=(\S+)", terminal.getvalue())[1]
