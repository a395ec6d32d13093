"""The client's tools that a cell may call, the calls that it makes, and their results."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, Field, model_validator
from pydantic_core import to_json

from kernelgate.schemas.limits import Strict

MAX_TOOLS = 256
MAX_DEFINITIONS_BYTES = 512 << 10
MAX_OUTPUT_BYTES = 4 << 20
MAX_RESULTS_BYTES = 8 << 20
"""The limit on the body of a request that brings results."""
MAX_ERROR_CHARS = 4000
MAX_DEPTH = 64

CALL, RESULT = "tool_call", "tool_result"
"""The types of the events that record a call and its result. Only the server makes these."""


def as_json(value: object) -> bytes:
    return to_json(value, inf_nan_mode="null")


def validate_depth(value: Any) -> Any:
    """Returns the JSON value. Raises `ValueError` if it is nested deeper than `MAX_DEPTH`.

    A deeper one might be stored, and then fail to be read back.
    """
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        if not (nested := [each for each in level if isinstance(each, dict | list)]):
            return value
        level = [
            item for each in nested for item in (each.values() if isinstance(each, dict) else each)
        ]
    raise ValueError(f"is nested more than {MAX_DEPTH} levels deep")


class Tool(Strict):
    """A function of the client's that a cell may call."""

    name: str = Field(min_length=1, max_length=128, pattern=r"^[^\x00-\x1f]*$")
    description: str | None = None
    input_schema: Annotated[dict[str, Any], AfterValidator(validate_depth)] | None = Field(
        None,
        description="A JSON Schema, which the cell can read. Calls are not checked against it.",
    )


def _distinct_and_small(tools: list[Tool]) -> list[Tool]:
    names = [tool.name for tool in tools]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise ValueError(f"two tools are named {repeated!r}")
    if (size := len(as_json(tools))) > MAX_DEFINITIONS_BYTES:
        raise ValueError(f"{size} bytes of definitions is over {MAX_DEFINITIONS_BYTES}")
    return tools


Tools = Annotated[list[Tool], Field(max_length=MAX_TOOLS), AfterValidator(_distinct_and_small)]


class Toolset(BaseModel):
    """The tools of one execution, as its record has them."""

    tools: list[Tool]
    timeout_s: float
    """How long each call waits for its result."""


class ToolCall(BaseModel):
    """A call that a cell has made to one of the client's tools."""

    id: str
    name: str
    input: dict[str, Any]


class ToolResult(Strict):
    """The client's answer to a tool call: its output, or an error."""

    id: str = Field(max_length=256)
    output: Annotated[Any, AfterValidator(validate_depth)] = Field(
        None, description="Any JSON, of at most 4 MB. The call returns it."
    )
    error: str | None = Field(None, description="The call raises a `ToolError` with this text.")

    @model_validator(mode="after")
    def _has_one_of_them(self) -> Self:
        given = "output" in self.model_fields_set
        if (self.output is not None) if self.error is not None else not given:
            raise ValueError("needs either `output` or `error`")
        return self


class RecordedCall(ToolCall):
    """A tool call, with its result if one came."""

    answered: bool = Field(False, description="Whether a result came before the cell ended.")
    output: Any = None
    error: str | None = None
    masked: bool = Field(
        False, description="Whether a secret was taken out of this copy of the result."
    )
