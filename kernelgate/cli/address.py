"""Finds the URL and the key with which a command reaches a running server."""

import contextlib
import os
from urllib.parse import urlsplit

from kernelgate.errors import ConfigurationError
from kernelgate.settings import Settings
from kernelgate.settings.access import is_loopback


def local_url(scheme: str, host: str, port: int) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"


def _default_url(settings: Settings) -> str:
    """Returns the local server's URL. With TLS it cannot, since the certificate names the host."""
    if settings.tls_cert:
        raise ConfigurationError(
            "tls_cert is set, so give --url or KERNELGATE_URL with the name in the certificate, "
            f"such as https://example.com:{settings.port}"
        )
    return local_url("http", settings.host, settings.port)


def find_server(settings: Settings, given_url: str | None) -> tuple[str, str]:
    """Returns the server's URL and a key. This machine's admin key is sent to no other machine."""
    given_url = given_url or os.environ.get("KERNELGATE_URL")
    url = _checked(given_url) if given_url else _default_url(settings)
    key = settings.token.get_secret_value().strip() if settings.token else ""
    if not key and given_url and not is_local(url):
        raise ConfigurationError("set KERNELGATE_TOKEN: the admin key is sent to no other machine")
    path = settings.data / "admin.key"
    try:
        key = key or path.read_text().strip()
    except OSError as error:
        raise ConfigurationError(
            f"cannot read {path}: {error.strerror}. Set KERNELGATE_TOKEN to a key. "
            "`kernelgate keys create NAME` makes one"
        ) from None
    if not (key and key.isascii() and key.isprintable()):
        raise ConfigurationError("set KERNELGATE_TOKEN to a key, which is printable ASCII")
    return url, key


def is_local(url: str) -> bool:
    return is_loopback(urlsplit(url).hostname or "")


def _checked(url: str) -> str:
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url.rstrip("/")
    raise ConfigurationError(f"{url!r} is not a server's URL, such as http://127.0.0.1:8888")
