"""JSON Schemas for editors. Unlike the CRDs, they know the options of each stage and Connection type."""

import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from pydantic import BaseModel

from headrace.api.installed import BrokenPluginError
from headrace.api.kinds import USER_KINDS
from headrace.api.resource import API_VERSION
from headrace.api.schema import Schema, map_subschemas, resource_schema, strict_schema, types_of
from headrace.stages.registry import (
    CONNECTION_TYPES,
    STAGE_TYPES,
    connection_type,
    connection_type_names,
    stage_type,
    stage_type_names,
)

_DIALECT = "http://json-schema.org/draft-07/schema#"
_PARAMETER = {"type": "string", "pattern": r"\$\{"}


def editor_schemas(*, with_plugins: bool = False) -> dict[str, str]:
    """By file name."""
    stages = _loaded(stage_type_names() if with_plugins else STAGE_TYPES, stage_type)
    connections = _loaded(connection_type_names() if with_plugins else CONNECTION_TYPES, connection_type)
    schemas = {name: resource_schema(kind) for name, kind in USER_KINDS.items()}
    stage = schemas["Pipeline"]["properties"]["spec"]["properties"]["stages"]["items"]
    _describe_types(stage, stages, with_parameters=True)
    connection = schemas["Connection"]["properties"]["spec"]
    _describe_types(connection, connections)
    files = {f"{name.lower()}.json": schema for name, schema in schemas.items()}
    files["headrace.json"] = {
        "description": "Any Headrace manifest. Documents of other groups, such as Secrets, pass.",
        "allOf": [
            {"if": _has(apiVersion=API_VERSION, kind=name), "then": {"$ref": f"{name.lower()}.json"}}
            for name in schemas
        ],
    }
    return {
        name: json.dumps({"$schema": _DIALECT, **schema}, indent=2) + "\n" for name, schema in files.items()
    }


def _loaded(names: Iterable[str], load: Callable[[str], type[BaseModel]]) -> dict[str, type[BaseModel]]:
    types = {}
    for name in names:
        with suppress(BrokenPluginError):
            types[name] = load(name)
    return types


def _describe_types(
    holder: Schema, types: Mapping[str, type[BaseModel]], *, with_parameters: bool = False
) -> None:
    holder["properties"]["type"]["enum"] = list(types)
    holder["allOf"] = []
    for name, model in types.items():
        config = strict_schema(model)
        if with_parameters:
            config = map_subschemas(config, _or_parameter)
        holder["allOf"].append({"if": _has(type=name), "then": {"properties": {"config": config}}})


def _has(**fields: str) -> Schema:
    return {"required": list(fields), "properties": {name: {"const": text} for name, text in fields.items()}}


def _or_parameter(node: Schema) -> Schema:
    """Lets `${name}` stand for any value."""
    node = map_subschemas(node, _or_parameter)
    if types_of(node) == ["string"] and not node.keys() & {"enum", "pattern"}:
        return node
    described = {"description": node.pop("description")} if "description" in node else {}
    return {**described, "anyOf": [node, _PARAMETER]}
