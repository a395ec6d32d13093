"""The URL at which the server on this machine answers."""

from kernelgate.errors import ConfigurationError
from kernelgate.settings import Settings


def local_url(scheme: str, host: str, port: int) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"


def default_url(settings: Settings) -> str:
    """Returns the local server's URL. With TLS it cannot, since the certificate names the host."""
    if settings.tls_cert:
        raise ConfigurationError(
            "tls_cert is set, so give --url or KERNELGATE_URL with the name in the certificate, "
            f"such as https://example.com:{settings.port}"
        )
    return local_url("http", settings.host, settings.port)
