"""One-shot runs: a whole program, with no state before or after it."""

import base64
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from kernelgate.schemas.executions import Name, Status, Wait
from kernelgate.schemas.files import check_path
from kernelgate.schemas.limits import Count, Limits, LimitsRequest, Strict

MAX_STDIN_BYTES = 16 << 20
"""Also of a case's expected output, and of all files together."""
MAX_INPUT_BYTES = 48 << 20
"""Of all that one request holds."""
MAX_ARGS = 1024
MAX_ARGS_BYTES = 64 << 10
MAX_FILES = 256
MAX_CASES = 256


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("an argument cannot hold a NUL character")
    return text


Argument = Annotated[str, AfterValidator(_without_nul)]


class RunLimitsRequest(LimitsRequest):
    model_config = ConfigDict(from_attributes=True)

    stack_mb: Count | None = Field(None, description="By default, and at most, the memory limit.")


class RunLimits(Limits):
    """What a program gets, or each of its cases. The sandbox's own overhead comes on top."""

    model_config = ConfigDict(from_attributes=True)

    stack_mb: Count | None = Field(None, description="Left out unless it was asked for.")

    @model_serializer(mode="wrap")
    def _without_unset_stack(self, serialize: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]
        """Older clients refuse an unknown limit. A return type would replace the schema."""
        return {name: value for name, value in serialize(self).items() if value is not None}


class InputFile(Strict):
    path: Annotated[str, AfterValidator(check_path)] = Field(
        description="From the source's folder."
    )
    content: str | None = None
    content_base64: str | None = None

    @model_validator(mode="after")
    def _has_one_content(self) -> Self:
        if (self.content is None) == (self.content_base64 is None):
            raise ValueError("give either `content` or `content_base64`")
        try:
            self.data()
        except ValueError as error:
            raise ValueError(f"`content_base64` is not base64: {error}") from None
        return self

    def data(self) -> bytes:
        if self.content_base64 is None:
            return (self.content or "").encode()
        unwrapped = self.content_base64.replace("\n", "").replace("\r", "")
        return base64.b64decode(unwrapped, validate=True)


class Case(Strict):
    stdin: str | None = Field(None, description="At most 16 MB. By default, the run's.")
    args: list[Argument] | None = Field(
        None, max_length=MAX_ARGS, description="By default, the run's."
    )
    expected_stdout: str | None = Field(
        None, description="At most 16 MB. White space at the end of a line or of all is ignored."
    )


class RunRequest(Strict):
    language: Name | None = Field(None, description="Python by default.")
    lang: Name | None = Field(None, description="Another name for `language`.")
    code: str = Field(description="A whole program, of at most 64 KB.")
    stdin: str | None = Field(None, description="At most 16 MB. After it comes the end of file.")
    args: list[Argument] | None = Field(
        None, max_length=MAX_ARGS, description="At most 64 KB in all."
    )
    files: list[InputFile] | None = Field(
        None, max_length=MAX_FILES, description="Put beside the source. At most 16 MB in all."
    )
    cases: list[Case] | None = Field(
        None,
        min_length=1,
        max_length=MAX_CASES,
        description="The program is compiled once, and runs on each from a clean state.",
    )
    limits: RunLimitsRequest | None = None
    wait_s: Wait = 25
    idempotency_key: Name | None = Field(None, description="A repeat runs nothing.")

    @model_validator(mode="after")
    def _names_one_language(self) -> "RunRequest":
        if self.language and self.lang and self.language != self.lang:
            raise ValueError("`language` and `lang` differ; give only one")
        self.language = self.language or self.lang
        return self


class Outcome(BaseModel):
    """How a program has fared. The figures are the host's, and leave the compiler out."""

    status: Status
    exit_code: int | None = Field(
        None, description="128 + N after signal N. Null if it did not run, or a limit stopped it."
    )
    message: str | None = Field(None, description="What ended it, unless it exited by itself.")
    duration_ms: int = 0
    cpu_ms: int = 0
    peak_memory_mb: float = 0


class CaseResult(Outcome):
    stdout: str = ""
    stderr: str = ""
    truncated: bool = Field(False, description="Whether the middle of an output was cut.")
    passed: bool | None = Field(
        None, description="Whether it ended `ok` with the expected output. Null if none was given."
    )


class Ending(Outcome):
    compile_ms: int = 0


class Run(Ending):
    id: str
    language: str
    stdout: str = ""
    stderr: str = ""
    compile_output: str = ""
    truncated: bool = Field(False, description="Whether the middle of an output was cut.")
    cases: list[CaseResult] | None = Field(None, description="One for each case, in order.")
    passed: bool | None = Field(
        None,
        description="Whether every case ended `ok` and none gave other output than expected. "
        "Null if no output was expected.",
    )
    limits: RunLimits
    created_at: datetime


class RunEvent(BaseModel):
    """Shaped like a session's events, so that one client reads both."""

    seq: int
    execution_id: str = Field(description="The run's id.")
    type: Literal["status", "stream", "truncated", "case_done", "execution_done"]
    content: dict[str, Any]
