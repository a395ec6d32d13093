"""One-shot runs: a whole program, with no state before or after it."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field, model_validator

from kernelgate.schemas.executions import Name, Status, Wait
from kernelgate.schemas.limits import Limits, LimitsRequest, Strict

MAX_STDIN_BYTES = 1 << 20
MAX_ARGS = 1024
MAX_ARGS_BYTES = 64 << 10


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("an argument cannot hold a NUL character")
    return text


class RunRequest(Strict):
    language: Name | None = Field(None, description="Python by default.")
    lang: Name | None = Field(None, description="Another name for `language`.")
    code: str = Field(description="A whole program, of at most 64 KB.")
    stdin: str | None = Field(None, description="At most 1 MB. After it comes the end of file.")
    args: list[Annotated[str, AfterValidator(_without_nul)]] | None = Field(
        None, max_length=MAX_ARGS, description="At most 64 KB in all."
    )
    limits: LimitsRequest | None = None
    wait_s: Wait = 25
    idempotency_key: Name | None = Field(None, description="A repeat runs nothing.")

    @model_validator(mode="after")
    def _names_one_language(self) -> "RunRequest":
        if self.language and self.lang and self.language != self.lang:
            raise ValueError("`language` and `lang` differ; give only one")
        self.language = self.language or self.lang
        return self


class Ending(BaseModel):
    """How a program has fared. The figures are the host's, and leave the compiler out."""

    status: Status
    exit_code: int | None = Field(
        None, description="128 + N after signal N. Null if it did not run, or a limit stopped it."
    )
    message: str | None = Field(None, description="What ended it, unless it exited by itself.")
    duration_ms: int = 0
    cpu_ms: int = 0
    peak_memory_mb: float = 0
    compile_ms: int = 0


class Run(Ending):
    id: str
    language: str
    stdout: str = ""
    stderr: str = ""
    compile_output: str = ""
    truncated: bool = Field(False, description="Whether the middle of an output was cut.")
    limits: Limits
    created_at: datetime


class RunEvent(BaseModel):
    """Shaped like a session's events, so that one client reads both."""

    seq: int
    execution_id: str = Field(description="The run's id.")
    type: Literal["status", "stream", "truncated", "execution_done"]
    content: dict[str, Any]
