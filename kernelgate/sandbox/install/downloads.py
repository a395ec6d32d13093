"""Fetches a file over HTTP, through the proxy that the environment names."""

from pathlib import Path

import httpx

from kernelgate.errors import HostError

_TIMEOUT_S = 60


class Absent(HostError):
    """The server answered that it has no such file."""


def download(url: str, destination: Path, most_mb: int) -> Path:
    try:
        shown = httpx.URL(url).copy_with(userinfo=b"")
    except httpx.InvalidURL as error:
        raise HostError(f"cannot download from that address: {error}") from error
    try:
        with (
            httpx.stream("GET", url, follow_redirects=True, timeout=_TIMEOUT_S) as reply,
            destination.open("wb") as file,
        ):
            if not reply.is_success:
                kind = Absent if reply.status_code == 404 else HostError
                raise kind(f"cannot download {shown}: {reply.status_code} {reply.reason_phrase}")
            for piece in reply.iter_bytes():
                if file.tell() + len(piece) > most_mb << 20:
                    raise HostError(f"cannot download {shown}: it is over {most_mb} MB")
                file.write(piece)
    except (httpx.HTTPError, OSError) as error:
        raise HostError(f"cannot download {shown}: {error}") from error
    return destination
