"""Fetches a file over HTTP, through the proxy that the environment names."""

import asyncio
import contextlib
from pathlib import Path
from typing import BinaryIO

import httpx2

from kernelgate.errors import HostError

_TIMEOUT_S = 60


class FileAbsent(HostError):
    """The server answered that it has no such file."""


def download(url: str, destination: Path, max_mb: int, timeout_s: float = _TIMEOUT_S) -> Path:
    """Saves the URL's content as `destination`, or raises `HostError`.

    `timeout_s` bounds the wait for an answer, over all addresses, and each pause after it.
    """
    try:
        shown = httpx2.URL(url).copy_with(userinfo=b"")
    except httpx2.InvalidURL as error:
        raise HostError(f"cannot download from that address: {error}") from error
    try:
        with destination.open("wb") as file:
            asyncio.run(_copy(url, file, max_mb, timeout_s))
    except HostError as error:
        raise type(error)(f"cannot download {shown}: {error}") from None
    except (TimeoutError, httpx2.TimeoutException) as error:
        raise HostError(f"cannot download {shown}: no answer for {timeout_s:g} s") from error
    except (httpx2.HTTPError, OSError) as error:
        raise HostError(f"cannot download {shown}: {error}") from error
    return destination


async def _copy(url: str, file: BinaryIO, max_mb: int, timeout_s: float) -> None:
    async with httpx2.AsyncClient(follow_redirects=True, timeout=timeout_s) as client:
        async with asyncio.timeout(timeout_s):
            reply = await client.send(client.build_request("GET", url), stream=True)
        async with contextlib.aclosing(reply):
            if not reply.is_success:
                kind = FileAbsent if reply.status_code == 404 else HostError
                raise kind(f"{reply.status_code} {reply.reason_phrase}")
            async for piece in reply.aiter_bytes():
                if file.tell() + len(piece) > max_mb << 20:
                    raise HostError(f"it is over {max_mb} MB")
                file.write(piece)
