"""A URL for a server inside a session's sandbox."""

from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, Field

from kernelgate.schemas.limits import Amount, Strict

PortNumber = Annotated[int, Field(ge=1, le=65535, strict=True)]


class PortRequest(Strict):
    port: PortNumber
    lifetime_s: Amount | None = Field(None, description="By default, the server's longest.")


class Port(BaseModel):
    session_id: str
    port: int
    url: str = Field(description="It needs no key. Append a path and a query to it.")
    expires_at: datetime
