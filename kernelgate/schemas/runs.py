"""One-shot runs: a whole program, with no state before or after it."""

import base64
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    model_validator,
)

from kernelgate.schemas.executions import Name, Status, Wait
from kernelgate.schemas.files import check_path
from kernelgate.schemas.limits import Count, Limits, LimitsRequest, Strict

MAX_STDIN_BYTES = 16 << 20
"""The limit on a program's input, on a case's expected output, and on all files together."""
MAX_INPUT_BYTES = 48 << 20
"""The limit on all the input of one request."""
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
    """The limits that a client asks for. Any that are left out have their default."""

    model_config = ConfigDict(from_attributes=True)

    stack_mb: Count | None = Field(
        None, description="The size of the stack. The memory limit is its default and its maximum."
    )


class RunLimits(Limits):
    """The resources of a program, or of each case. The sandbox's own overhead comes on top."""

    model_config = ConfigDict(from_attributes=True)

    stack_mb: Count | None = Field(None, description="The size of the stack, if one was asked for.")


class InputFile(Strict):
    """A file to put beside a program's source. Give `content` or `content_base64`."""

    path: Annotated[str, AfterValidator(check_path)] = Field(
        description="The file's path, relative to the source's folder."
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
    """One input to run a program on, and perhaps the output to expect."""

    stdin: str | None = Field(
        None, description="The input, of at most 16 MB. The default is the run's."
    )
    args: list[Argument] | None = Field(
        None, max_length=MAX_ARGS, description="The arguments. The default is the run's."
    )
    expected_stdout: str | None = Field(
        None,
        description="The output to expect, of at most 16 MB. White space at the end of a line or "
        "of the text is ignored.",
    )


class RunRequest(Strict):
    """A request to run a whole program in a fresh sandbox."""

    language: Name | None = Field(None, description="The language. The default is Python.")
    lang: Name | None = Field(None, description="Another name for `language`.")
    code: str = Field(description="A whole program, of at most 64 KB.")
    stdin: str | None = Field(None, description="The program's whole input, of at most 16 MB.")
    args: list[Argument] | None = Field(
        None, max_length=MAX_ARGS, description="The arguments, of at most 64 KB in all."
    )
    files: list[InputFile] | None = Field(
        None,
        max_length=MAX_FILES,
        description="Files to put beside the source, of at most 16 MB in all.",
    )
    cases: list[Case] | None = Field(
        None,
        min_length=1,
        max_length=MAX_CASES,
        description="The program is compiled once, and runs on each case from a clean state.",
    )
    limits: RunLimitsRequest | None = None
    wait_s: Wait = 25
    idempotency_key: Name | None = Field(
        None, description="A second request with this key runs nothing."
    )

    @model_validator(mode="after")
    def _names_one_language(self) -> "RunRequest":
        if self.language and self.lang and self.language != self.lang:
            raise ValueError("`language` and `lang` differ; give only one")
        self.language = self.language or self.lang
        return self


class ProgramOutcome(BaseModel):
    """A program's status and figures. The host measures them, and leaves the compiler out."""

    status: Status
    exit_code: int | None = Field(
        None,
        description="The exit code, which is 128 + N after signal N. It is null if the program did "
        "not run, or a limit stopped it.",
    )
    message: str | None = Field(
        None, description="What ended the program, unless it exited by itself."
    )
    duration_ms: int = 0
    cpu_ms: int = 0
    peak_memory_mb: float = 0


class CaseResult(ProgramOutcome):
    """How a program ended on one case."""

    stdout: str = ""
    stderr: str = ""
    truncated: bool = Field(False, description="Whether the middle of an output was cut.")
    passed: bool | None = Field(
        None,
        description="Whether the case ended `ok` with the expected output. It is null if no output "
        "was expected.",
    )


class RunEnding(ProgramOutcome):
    """How a run ended, with the time that its compiler took."""

    compile_ms: int = 0


class Run(RunEnding):
    """A one-shot program, and its outcome so far."""

    id: str
    language: str
    stdout: str = ""
    stderr: str = ""
    compile_output: str = ""
    truncated: bool = Field(False, description="Whether the middle of an output was cut.")
    cases: list[CaseResult] | None = Field(None, description="The result of each case, in order.")
    passed: bool | None = Field(
        None,
        description="Whether every case ended `ok` and none gave other output than expected. "
        "Null if no output was expected.",
    )
    limits: RunLimits
    created_at: datetime


class RunEvent(BaseModel):
    """One event of a run. It has the shape of a session's events, so one client reads both."""

    seq: int
    execution_id: str = Field(description="The run's id.")
    type: Literal["status", "stream", "truncated", "case_done", "execution_done"]
    content: dict[str, Any]
