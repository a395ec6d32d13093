"""`/plugin`: the few operations that a model needs, with replies cut down to feedback."""

from pydantic import BaseModel, Field

from kernelgate.gateway import v1
from kernelgate.gateway.operations import Call, Operations
from kernelgate.schemas.executions import Artifact, ExecuteRequest, Execution, Name, Status
from kernelgate.schemas.limits import Strict

operations = Operations()
route = operations.route

_WAIT_S = 35
"""ChatGPT gives up on a call after 45 seconds."""


class Code(Strict):
    code: str = Field(description="The cell. Its last expression is its result.")
    language: Name | None = Field(None, description="python (the default), javascript or go.")
    session_id: Name | None = Field(None, description="From an earlier reply, to keep its state.")


class Result(BaseModel):
    execution_id: str
    session_id: str
    version: int | None
    status: Status
    feedback: str
    artifacts: list[Artifact]

    @classmethod
    def of(cls, execution: Execution) -> "Result":
        return cls(execution_id=execution.id, **dict(execution))


@route("POST", "/plugin/execute", extensions={"x-openai-isConsequential": False})
async def execute_code(call: Call, body: Code) -> Result:
    """Run code in a sandbox with no network. Variables and files last between calls."""
    return Result.of(await v1.execute(call, ExecuteRequest(**dict(body), wait_s=_WAIT_S)))


@route("GET", "/plugin/executions/{execution_id}")
async def poll_execution(call: Call, execution_id: str) -> Result:
    """Wait for a cell whose status was queued or running. Never send its code again."""
    return Result.of(await v1.get_execution(call, execution_id, v1.WaitQuery(wait_s=_WAIT_S)))
