"""The control API's requests. A field that is not here is refused, so none is ignored."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from kernelgate.schemas.executions import Name
from kernelgate.schemas.limits import Count, LimitsRequest, Strict

MAX_METADATA_BYTES = 16 << 10
MAX_FORKS = 100

Seconds = Annotated[int, Field(ge=0, lt=2**31)]


def _bounded(metadata: dict[str, str]) -> dict[str, str]:
    if sum(len(f"{name}={text}".encode()) for name, text in metadata.items()) > MAX_METADATA_BYTES:
        raise ValueError(f"is over the limit of {MAX_METADATA_BYTES} bytes")
    return metadata


class Body(Strict):
    model_config = ConfigDict(alias_generator=to_camel)


class Timeout(Body):
    timeout: Seconds | None = None


class Size(Timeout):
    cpu_count: Count | None = None
    memory_mb: Count | None = Field(None, alias="memoryMB")

    @property
    def limits(self) -> LimitsRequest:
        return LimitsRequest(cpus=self.cpu_count, memory_mb=self.memory_mb)


class AutoResume(Body):
    enabled: bool = False


class Retention(Body):
    paused_retention_seconds: Seconds | None = None


class Create(Size, Retention):
    template_id: Name = Field("base", alias="templateID")
    metadata: Annotated[dict[str, str], AfterValidator(_bounded)] | None = None
    env_vars: dict[str, str] | None = None
    auto_pause: bool = False
    auto_pause_memory: bool = True
    auto_resume: AutoResume = AutoResume()
    secure: bool | None = None
    """Every sandbox is."""
    allow_internet_access: bool | None = Field(None, alias="allow_internet_access")
    network: dict[str, Any] | None = None
    mcp: Any = None
    iam: Any = None
    volume_mounts: Any = None


class Connect(Size):
    memory: bool = True


class Pause(Body):
    memory: bool = True
    require_healthy_guest: bool = False
    """A pause that cannot save the state is always refused."""


class Fork(Timeout):
    count: int = Field(1, ge=1, le=MAX_FORKS)


class TakeSnapshot(Body):
    name: Name | None = None
    memory: bool = True


class Page(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)

    limit: int = Field(100, ge=1, le=1000)
    next_token: str = ""


class SandboxQuery(Page):
    metadata: str = ""
    state: str = Field("running,paused", pattern=r"^(running|paused)(,(running|paused))*$")
    template: str | None = None
    started_after: AwareDatetime | None = None
    order: Literal["asc", "desc"] = "desc"


class SnapshotQuery(Page):
    sandbox_id: str | None = Field(None, alias="sandboxID")
    name: str | None = None


class Interval(BaseModel):
    start: Seconds | None = None
    end: Seconds | None = None
