"""Runs programs that use other projects' clients, in the environment of `third_party.txt`."""

import asyncio
import os
import re
import sys
from pathlib import Path

PYTHON = Path(sys.prefix, "clients/bin/python")
DOCS = Path(__file__).parent.parent / "docs"

_TELEMETRY_OFF = {
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
}
# It ends the program before anything is sent, since a library would swallow an exception.
_ON_LOOPBACK_ONLY = """
import os, sys

def guard(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if os.fsdecode(host or "localhost") not in ("127.0.0.1", "::1", "localhost"):
        print("it was about to contact", host, file=sys.stderr, flush=True)
        os._exit(1)

sys.addaudithook(guard)
exec(compile(sys.stdin.read(), "program.py", "exec"), {"__name__": "__main__"})
"""


def recipe(page, heading):
    """The first block of Python under that heading of the docs."""
    section = (DOCS / page).read_text().partition(f"# {heading}\n")[2]
    return re.search(r"```python\n(.*?)```", section, re.S)[1]


async def run(program, **variables):
    """Gives what it printed. It gets none of the test's own keys and proxies."""
    process = await asyncio.create_subprocess_exec(
        PYTHON,
        "-I",
        "-c",
        _ON_LOOPBACK_ONLY,
        env={"PATH": os.defpath, **_TELEMETRY_OFF, **variables},
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        printed, errors = await process.communicate(program.encode())
    finally:
        if process.returncode is None:
            process.kill()
    assert process.returncode == 0, errors.decode()
    return printed.decode()
