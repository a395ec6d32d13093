"""An OpenAPI document from declared operations and their pydantic models."""

import json
import re
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import JsonSchemaMode, models_json_schema

from kernelgate import __version__
from kernelgate.gateway.operations import Operation
from kernelgate.schemas.server import Download

_BYTES = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
_SCHEMA_NAME = re.compile(r'"#/components/schemas/([^"]+)"')

Use = tuple[type[BaseModel], JsonSchemaMode]


class Problem(BaseModel, extra="allow"):
    code: str
    message: str


class Refused(BaseModel):
    error: Problem


def document(operations: Sequence[Operation], title: str, description: str) -> dict[str, Any]:
    """All but `servers`, which depends on the request."""
    uses: list[Use] = [(Refused, "serialization")]
    for operation in operations:
        for name, mode in (("body", "validation"), ("return", "serialization")):
            model = operation.types.get(name)
            if isinstance(model, type) and issubclass(model, BaseModel):
                uses.append((model, mode))  # type: ignore[arg-type]
    references, schemas = models_json_schema(uses, ref_template="#/components/schemas/{model}")
    sent = [reference for (_, mode), reference in references.items() if mode == "validation"]
    for name in _referred_to(sent, schemas["$defs"]):
        _put_defaults_in_words(schemas["$defs"][name])
    paths: dict[str, dict[str, Any]] = {}
    for operation in operations:
        path = paths.setdefault(operation.path.replace(":path}", "}"), {})
        path[operation.method.lower()] = _operation(operation, references)
    return {
        "openapi": "3.1.0",
        "info": {"title": title, "description": description, "version": __version__},
        "security": [{"key": []}],
        "paths": paths,
        "components": {
            "schemas": schemas["$defs"],
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _referred_to(references: list[dict[str, Any]], schemas: dict[str, Any]) -> list[str]:
    """The names of those schemas, and of all that they refer to in turn."""
    found = _SCHEMA_NAME.findall(json.dumps(references))
    for name in found:
        found += set(_SCHEMA_NAME.findall(json.dumps(schemas[name]))).difference(found)
    return found


def _put_defaults_in_words(schema: dict[str, Any]) -> None:
    """openapi-typescript makes a field that has a `default` required, even in a request."""
    for field in schema.get("properties", {}).values():
        if (default := field.pop("default", None)) is not None:
            words = f"{field.get('description', '')} Default: {json.dumps(default)}."
            field["description"] = words.strip()


def _operation(operation: Operation, references: dict[Any, dict[str, Any]]) -> dict[str, Any]:
    def as_json(model: type[BaseModel], mode: JsonSchemaMode) -> dict[str, Any]:
        return {"application/json": {"schema": references[model, mode]}}

    result = operation.types["return"]
    success: dict[str, Any] = {"description": "Done."}
    responses = {str(operation.status): success}
    if result is Download:
        success["content"] = {"*/*": {}}
    elif result is not type(None):
        success["content"] = as_json(result, "serialization")
        if "wait_s" in {**_fields(operation, "body"), **_fields(operation, "query")}:
            responses["202"] = {**success, "description": "Not finished yet: poll it."}
    responses["default"] = {"description": "Refused.", "content": as_json(Refused, "serialization")}
    described = {
        "operationId": operation.function.__name__,
        "summary": operation.summary,
        "parameters": _parameters(operation),
        "responses": responses,
        **operation.extensions,
    }
    if body := operation.model("body"):
        required = any(field.is_required() for field in body.model_fields.values())
        described["requestBody"] = {"required": required, "content": as_json(body, "validation")}
    elif "upload" in operation.types:
        described["requestBody"] = {"content": _BYTES}
    return described


def _fields(operation: Operation, parameter: str) -> dict[str, Any]:
    model = operation.model(parameter)
    return model.model_fields if model else {}


def _parameters(operation: Operation) -> list[dict[str, Any]]:
    parameters: list[dict[str, Any]] = []
    for name in re.findall(r"\{(\w+)", operation.path):
        kind = "integer" if operation.types[name] is int else "string"
        parameters.append({"name": name, "in": "path", "required": True, "schema": {"type": kind}})
    if query := operation.model("query"):
        schema = query.model_json_schema()
        for name, field in schema["properties"].items():
            about = {"description": field.pop("description")} if "description" in field else {}
            required = name in schema.get("required", ())
            parameters.append(
                {"name": name, "in": "query", "required": required, "schema": field, **about}
            )
    return parameters
