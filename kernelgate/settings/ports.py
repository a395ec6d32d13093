"""Settings for the URLs that reach servers inside sandboxes."""

from urllib.parse import urlsplit

from pydantic import Field

from kernelgate.schemas.limits import Amount, Count, Strict


class PortSettings(Strict):
    """The `[ports]` table. `connections` and `hourly_mb` apply to each key."""

    domain: str | None = Field(None, max_length=190, pattern=r"^[a-z0-9-]+(\.[a-z0-9-]+)+$")
    """A domain whose direct subdomains all lead to this server, so each URL has its own host."""
    connections: Count = 256
    connection_mb: Count = 1024
    hourly_mb: Count = 10240
    idle_s: Amount = 300

    def check_apart_from(self, public_url: str | None) -> None:
        """Raises if `domain` shares a site with the server, whose cookies its pages could set."""
        host = urlsplit(public_url or "").hostname or ""
        if self.domain and self.domain.split(".")[-2:] == host.split(".")[-2:]:
            raise ValueError(
                "ports.domain must not end in the same two labels as public_url's host, "
                "or a sandbox's pages could set cookies for the notebook"
            )
