"""Lets a cell call Python functions: describes them, and runs the calls that it makes."""

import asyncio
import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pydantic import ConfigDict, Field, PydanticUserError, create_model
from pydantic_core import to_jsonable_python

from kernelgate.client.polling import WAIT_S
from kernelgate.client.transport import Transport
from kernelgate.errors import Conflict, InvalidField, TooLarge
from kernelgate.schemas.executions import UNFINISHED, Execution
from kernelgate.schemas.tools import (
    MAX_ERROR_CHARS,
    MAX_OUTPUT_BYTES,
    ToolCall,
    as_json,
    validate_depth,
)

Functions = Sequence[Callable[..., Any]] | Mapping[str, Callable[..., Any]]
"""Functions that a cell may call, each by its own name or by its key in the mapping."""

Result = dict[str, Any]

_LEAST_POLL_S, _MOST_POLL_S = 0.05, 1


class _ToolFunction:
    """One function, with the JSON Schema of its parameters, which validates each call."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._function = function
        self._names: dict[str, str] = {}
        fields: dict[str, Any] = {}
        config = ConfigDict(extra="forbid")
        try:
            parameters = inspect.signature(function, eval_str=True).parameters.values()
            for each in parameters:
                if each.kind is each.VAR_KEYWORD:
                    config["extra"] = "allow"
                elif each.kind is each.POSITIONAL_ONLY and each.default is each.empty:
                    raise TypeError(f"its parameter {each.name} cannot be given by name")
                elif each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                    # A parameter may have a name that pydantic keeps for itself.
                    self._names[field := f"parameter {each.name}"] = each.name
                    kind = Any if each.annotation is each.empty else each.annotation
                    default = ... if each.default is each.empty else each.default
                    fields[field] = (typing.Annotated[kind, Field(alias=each.name)], default)
            self._input = create_model(name, __config__=config, **fields)
            schema = self._input.model_json_schema()
        except (NameError, PydanticUserError, TypeError, ValueError) as error:
            raise InvalidField("tools", f"{name} cannot be a tool: {error}") from error
        self.definition = {
            "name": name,
            "description": inspect.getdoc(function),
            "input_schema": schema,
        }

    async def call(self, input: dict[str, Any]) -> Any:
        given = self._input.model_validate(input)
        named = {
            name: getattr(given, field) for field, name in self._names.items() if name in input
        }
        named |= given.model_extra or {}
        if inspect.iscoroutinefunction(self._function):
            return await self._function(**named)
        output = await asyncio.to_thread(self._call_blocking, named)
        return await output if inspect.isawaitable(output) else output

    def _call_blocking(self, named: dict[str, Any]) -> Any:
        try:
            return self._function(**named)
        except StopIteration as error:
            # A future cannot hold one, and would never finish.
            raise RuntimeError("the function raised StopIteration") from error


class Toolbox:
    """Answers one cell's tool calls. It runs no call twice, however often the server lists it."""

    def __init__(self, functions: Functions) -> None:
        if callable(functions):
            raise InvalidField(
                "tools", "must be a list of functions, or a mapping of names to them"
            )
        named = (
            functions.items()
            if isinstance(functions, Mapping)
            else [(getattr(function, "__name__", ""), function) for function in functions]
        )
        self._functions: dict[str, _ToolFunction] = {}
        for name, function in named:
            if not callable(function) or name in ("", "<lambda>", *self._functions):
                problem = "is not a function with a name of its own. A mapping can give it one"
                raise InvalidField("tools", f"{function!r} {problem}")
            self._functions[name] = _ToolFunction(name, function)
        self._started: set[str] = set()

    @property
    def definitions(self) -> list[dict[str, Any]]:
        return [function.definition for function in self._functions.values()]

    async def serve(self, transport: Transport, execution: Execution) -> Execution:
        """Answers the execution's calls, and returns the execution once it has ended."""
        path, poll_s = f"/v1/executions/{execution.id}", _LEAST_POLL_S
        running: set[asyncio.Task[Result]] = set()
        try:
            while execution.status in UNFINISHED:
                for call in execution.tool_calls:
                    if call.id not in self._started:
                        self._started.add(call.id)
                        running.add(asyncio.create_task(self._run(call)))
                        poll_s = _LEAST_POLL_S
                if running:
                    # The cell may make more calls, or end, while a slow function runs.
                    await asyncio.wait(running, timeout=poll_s, return_when="FIRST_COMPLETED")
                else:
                    await asyncio.sleep(_LEAST_POLL_S)
                poll_s = min(2 * poll_s, _MOST_POLL_S)
                batch = _batch(running)
                running -= {*batch}
                reply = await _send(transport, path, [t.result() for t in batch]) if batch else None
                reply = reply or await transport.request("GET", path, query={"wait_s": WAIT_S})
                execution = Execution.model_validate_json(reply)
        finally:
            for task in running:
                task.cancel()
        return execution

    async def _run(self, call: ToolCall) -> Result:
        """Calls the cell's chosen function, and returns the result to send to the server.

        An exception, or an output that is too large or is not JSON, becomes the result's `error`.
        """
        try:
            output = await self._functions[call.name].call(call.input)
            output = validate_depth(to_jsonable_python(output, inf_nan_mode="null"))
            if (size := len(as_json(output))) > MAX_OUTPUT_BYTES:
                raise ValueError(f"its output of {size} bytes is over {MAX_OUTPUT_BYTES >> 20} MB")
        except Exception as error:
            text = f"{type(error).__name__}: {error}"[:MAX_ERROR_CHARS]
            return {"id": call.id, "error": text.encode(errors="replace").decode()}
        return {"id": call.id, "output": output}


def with_definitions(cell: dict[str, Any]) -> tuple[dict[str, Any], Toolbox | None]:
    """Returns the request with definitions in place of its functions, and their `Toolbox`."""
    toolbox = Toolbox(functions) if (functions := cell.get("tools")) else None
    return {**cell, "tools": toolbox.definitions if toolbox else None}, toolbox


def _batch(running: set[asyncio.Task[Result]]) -> list[asyncio.Task[Result]]:
    """Returns as many of the finished calls as fit one request."""
    batch: list[asyncio.Task[Result]] = []
    room = MAX_OUTPUT_BYTES
    for task in (task for task in running if task.done()):
        room -= len(as_json(task.result()))
        if room < 0 and batch:
            break
        batch.append(task)
    return batch


async def _send(transport: Transport, path: str, results: list[Result]) -> bytes | None:
    """Posts results, and returns the reply, or None if the cell no longer wants them."""

    async def send(results: list[Result]) -> bytes:
        body = as_json({"results": results, "wait_s": WAIT_S})
        return await transport.request("POST", f"{path}/tool_results", content=body, repeat=True)

    try:
        try:
            return await send(results)
        except TooLarge as refusal:
            why = str(refusal)
            return await send([{"id": r["id"], "error": r.get("error", why)} for r in results])
    except Conflict:
        return None
