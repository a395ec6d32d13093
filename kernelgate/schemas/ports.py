"""A URL for a server inside a session's sandbox."""

from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, Field

from kernelgate.schemas.limits import Amount, Strict

PortNumber = Annotated[int, Field(ge=1, le=65535, strict=True)]


class PortRequest(Strict):
    """A request for a URL that reaches a port inside the sandbox."""

    port: PortNumber
    lifetime_s: Amount | None = Field(
        None, description="How long the URL works. The default is the longest that is allowed."
    )


class Port(BaseModel):
    """A signed, expiring URL for a port inside a session's sandbox."""

    session_id: str
    port: int
    url: str = Field(description="The URL, which needs no key. Append a path and a query to it.")
    page_url: str = Field(
        description="The URL for a browser. Where it can, it has a host name of its own, on which "
        "cookies and paths that begin with a slash work. Otherwise it is the same as `url`."
    )
    expires_at: datetime
