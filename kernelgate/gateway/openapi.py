"""Builds an OpenAPI document from typed routes and their pydantic models."""

import json
import re
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import JsonSchemaMode, models_json_schema

from kernelgate import __version__
from kernelgate.gateway.routes import TypedRoute
from kernelgate.schemas.server import Download

_BYTES = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
_SCHEMA_NAME = re.compile(r'"#/components/schemas/([^"]+)"')

Use = tuple[type[BaseModel], JsonSchemaMode]


class Problem(BaseModel, extra="allow"):
    """Why a request was refused. Some refusals have further fields, such as `field`."""

    code: str
    message: str


class Refused(BaseModel):
    """The body of every refusal."""

    error: Problem


def document(routes: Sequence[TypedRoute], title: str, description: str) -> dict[str, Any]:
    """Returns the document without `servers`, which depends on the request."""
    uses: list[Use] = [(Refused, "serialization")]
    for route in routes:
        for name, mode in (("body", "validation"), ("return", "serialization")):
            model = route.types.get(name)
            if isinstance(model, type) and issubclass(model, BaseModel):
                uses.append((model, mode))  # type: ignore[arg-type]
    references, schemas = models_json_schema(uses, ref_template="#/components/schemas/{model}")
    sent = [reference for (_, mode), reference in references.items() if mode == "validation"]
    for name in _referred_to(sent, schemas["$defs"]):
        _put_defaults_in_words(schemas["$defs"][name])
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        path = paths.setdefault(route.path.replace(":path}", "}"), {})
        path[route.method.lower()] = _describe(route, references)
    return assemble(title, description, paths, schemas["$defs"])


def assemble(
    title: str, description: str, paths: dict[str, Any], schemas: dict[str, Any]
) -> dict[str, Any]:
    """Returns the document around these paths and schemas, for routes that take a key."""
    return {
        "openapi": "3.1.0",
        "info": {"title": title, "description": description, "version": __version__},
        "security": [{"key": []}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _referred_to(references: list[dict[str, Any]], schemas: dict[str, Any]) -> list[str]:
    """Returns the names of the referenced schemas, and of all that they refer to in turn."""
    found = _SCHEMA_NAME.findall(json.dumps(references))
    for name in found:
        found += set(_SCHEMA_NAME.findall(json.dumps(schemas[name]))).difference(found)
    return found


def _put_defaults_in_words(schema: dict[str, Any]) -> None:
    """Moves each `default` into its description, or openapi-typescript would require the field."""
    for field in schema.get("properties", {}).values():
        if (default := field.pop("default", None)) is not None:
            words = f"{field.get('description', '')} Default: {json.dumps(default)}."
            field["description"] = words.strip()


def _describe(route: TypedRoute, references: dict[Any, dict[str, Any]]) -> dict[str, Any]:
    def as_json(model: type[BaseModel], mode: JsonSchemaMode) -> dict[str, Any]:
        return {"application/json": {"schema": references[model, mode]}}

    result = route.types["return"]
    success: dict[str, Any] = {"description": "Done."}
    responses = {str(route.status): success}
    if result is Download:
        success["content"] = {"*/*": {}}
    elif result is not type(None):
        success["content"] = as_json(result, "serialization")
        if "wait_s" in {**_fields(route, "body"), **_fields(route, "query")}:
            responses["202"] = {**success, "description": "Not finished yet: poll it."}
    responses["default"] = {"description": "Refused.", "content": as_json(Refused, "serialization")}
    described = {
        "operationId": route.function.__name__,
        "summary": route.summary,
        "parameters": _parameters(route),
        "responses": responses,
    }
    if body := route.model("body"):
        required = any(field.is_required() for field in body.model_fields.values())
        described["requestBody"] = {"required": required, "content": as_json(body, "validation")}
    elif route.streams_body:
        described["requestBody"] = {"content": _BYTES}
    return described


def _fields(route: TypedRoute, parameter: str) -> dict[str, Any]:
    model = route.model(parameter)
    return model.model_fields if model else {}


def _parameters(route: TypedRoute) -> list[dict[str, Any]]:
    parameters: list[dict[str, Any]] = []
    for name in re.findall(r"\{(\w+)", route.path):
        kind = "integer" if route.types[name] is int else "string"
        parameters.append({"name": name, "in": "path", "required": True, "schema": {"type": kind}})
    if query := route.model("query"):
        schema = query.model_json_schema()
        for name, field in schema["properties"].items():
            about = {"description": field.pop("description")} if "description" in field else {}
            required = name in schema.get("required", ())
            parameters.append(
                {"name": name, "in": "query", "required": required, "schema": field, **about}
            )
    return parameters
