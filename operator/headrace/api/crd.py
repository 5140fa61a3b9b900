"""The CustomResourceDefinitions: each kind's strict schema, in the structural form of the API server.

Defaults are described but not applied, so that what is stored is what was written, in a cluster and
outside one. The two exceptions are fields that other controllers read without our models.
"""

import json

from headrace.api.history import RunHistory
from headrace.api.job import Job
from headrace.api.resource import GROUP, VERSION, PrinterColumn, Resource
from headrace.api.schema import Schema, map_subschemas, resource_schema, types_of

CATEGORY = "headrace"
_PRESERVE = "x-kubernetes-preserve-unknown-fields"


def custom_resource_definition(kind: type[Resource]) -> Schema:
    name = kind.__name__
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "additionalPrinterColumns": [_column(column) for column in kind.columns],
        **({"subresources": _subresources(kind)} if "status" in kind.model_fields else {}),
        "schema": {"openAPIV3Schema": _root_schema(kind)},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {
                "kind": name,
                "listKind": f"{name}List",
                "plural": kind.plural,
                "singular": name.lower(),
                "shortNames": [kind.short_name],
                # Pages of history would bury all else in `kubectl get headrace`.
                **({} if kind is RunHistory else {"categories": [CATEGORY]}),
            },
            "versions": [version],
        },
    }


def _column(column: PrinterColumn) -> Schema:
    priority = {"priority": 1} if column.wide else {}
    return {"name": column.name, "type": column.type, "jsonPath": column.json_path, **priority}


def _subresources(kind: type[Resource]) -> Schema:
    scale = {
        "specReplicasPath": ".spec.instances",
        "statusReplicasPath": ".status.instances",
        "labelSelectorPath": ".status.selector",
    }
    return {"status": {}, "scale": scale} if kind is Job else {"status": {}}


def _root_schema(kind: type[Resource]) -> Schema:
    schema = _structural(resource_schema(kind))
    schema["required"] = ["spec"]
    properties = schema["properties"]
    properties |= {
        "apiVersion": {"type": "string"},
        "kind": {"type": "string"},
        "metadata": {"type": "object"},
    }
    if "status" in properties:
        # Without it, `kubectl wait`, Helm and Flux take a resource for ready before it is reconciled.
        properties["status"]["default"] = {"observedGeneration": -1}
    if kind is Job:
        # The scale subresource fails when the field is absent.
        properties["spec"]["properties"]["instances"]["default"] = 1
    return schema


def _structural(node: Schema) -> Schema:
    result = map_subschemas(node, _structural)
    for keyword in ("type", "default", "propertyNames", "x-list-key"):
        result.pop(keyword, None)
    if isinstance(default := node.get("default"), str | int | float) and "description" in node:
        result["description"] += f" Default: {default if isinstance(default, str) else json.dumps(default)}."
    if "enum" in result:
        result["enum"] = [value for value in result["enum"] if value is not None]
    if key := node.get("items", {}).get("x-list-key"):
        result |= {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key]}
    return _type_keywords(types_of(node)) | _with_open_api_forms(result)


def _type_keywords(types: list[str]) -> Schema:
    if sorted(types) == ["integer", "string"]:
        return {"x-kubernetes-int-or-string": True}
    if len(types) == 1:
        return {"type": types[0]}
    return {_PRESERVE: True, "nullable": True}


def _with_open_api_forms(node: Schema) -> Schema:
    """Unknown fields are pruned unless preserved, and an exclusive bound is a flag on the bound."""
    result = dict(node)
    if isinstance(node.get("additionalProperties"), bool) and result.pop("additionalProperties"):
        result[_PRESERVE] = True
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if exclusive in node:
            result |= {bound: node[exclusive], exclusive: True}
    return result
