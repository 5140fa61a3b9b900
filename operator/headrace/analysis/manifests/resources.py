"""Decides whether a document is ours, and holds it to the schema that the API server would."""

import json
from difflib import SequenceMatcher
from functools import cache

from headrace.analysis.issues import Steps, issue, listed
from headrace.analysis.shape import Mismatch, Schema, build, child_schema, schema_mismatches
from headrace.api.kinds import KINDS, USER_KINDS
from headrace.api.model import Json
from headrace.api.pipeline import Issue
from headrace.api.resource import API_VERSION, GROUP, Resource
from headrace.api.schema import resource_schema
from headrace.api.suggest import did_you_mean

# What etcd stores by default.
MAX_RESOURCE_BYTES = 3 * 2**19
_USERS_METADATA = ("name", "namespace", "labels", "annotations")

_schema = cache(resource_schema)


def is_meant_for_us(body: dict[str, Json]) -> bool:
    """True also when apiVersion or kind is wrong, since to skip such a document would hide the mistake."""
    version, kind = body.get("apiVersion"), body.get("kind")
    if not isinstance(version, str):
        return (isinstance(kind, str) and kind in KINDS) or (
            kind is None and {"metadata", "spec"} <= body.keys()
        )
    if "/" not in version and isinstance(kind, str) and kind in KINDS:
        return True
    group = version.partition("/")[0].lower()[:253]
    return group.partition(".")[0] == "headrace" or SequenceMatcher(None, group, GROUP).ratio() > 0.8


def check_identity(body: dict[str, Json]) -> list[Issue]:
    issues = []
    if body.get("apiVersion") != API_VERSION:
        issues.append(issue("UnknownApiVersion", ("apiVersion",), f"apiVersion must be {API_VERSION}"))
    kind = body.get("kind")
    if not isinstance(kind, str):
        issues.append(issue("UnknownKind", ("kind",), f"kind must be {listed(USER_KINDS, 'or')}"))
    elif kind not in KINDS:
        hint = did_you_mean(kind, USER_KINDS) or f"; the kinds are {listed(USER_KINDS)}"
        issues.append(issue("UnknownKind", ("kind",), f"unknown kind '{kind}'{hint}"))
    return issues


def as_applied(body: dict[str, Json], namespace: str) -> dict[str, Json]:
    """What remains once the API server has dropped the status, its own metadata, and null fields."""
    schema = _schema(KINDS[body["kind"]])
    applied: dict[str, Json] = _without_nulls(body, schema) | {"apiVersion": API_VERSION}
    applied.pop("status", None)
    if isinstance(metadata := applied.get("metadata"), dict):
        servers = schema["properties"]["metadata"]["properties"].keys() - _USERS_METADATA
        applied["metadata"] = {key: value for key, value in metadata.items() if key not in servers}
        if metadata.get("namespace", "") == "":
            applied["metadata"]["namespace"] = namespace
    return applied


def parse_resource(body: dict[str, Json]) -> tuple[Resource | None, list[Mismatch]]:
    """With mismatches, the resource is what is left without those fields: enough to look for more."""
    kind = KINDS[body["kind"]]
    if len(json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode()) > MAX_RESOURCE_BYTES:
        message = f"it is larger than the {MAX_RESOURCE_BYTES / 2**20} MiB that Kubernetes stores"
        return None, [Mismatch("TooLarge", (), message)]
    mismatches = schema_mismatches(body, _schema(kind), "field")
    refused = {each.steps for each in mismatches if each.code != "Required"} - {("metadata", "name")}
    resource, objections = build(kind, _without(body, refused, ()))
    return resource, mismatches or objections


def _without_nulls(value: Json, schema: Schema) -> Json:
    if isinstance(value, list):
        return [_without_nulls(item, child_schema(schema, 0)) for item in value]
    if not isinstance(value, dict):
        return value
    declared = schema.get("properties", {})
    return {
        key: _without_nulls(item, child_schema(schema, key))
        for key, item in value.items()
        if item is not None or not (key in declared or child_schema(schema, key))
    }


def _without(value: Json, refused: set[Steps], steps: Steps) -> Json:
    if refused and isinstance(value, dict):
        return {
            key: _without(item, refused, (*steps, key))
            for key, item in value.items()
            if (*steps, key) not in refused
        }
    if refused and isinstance(value, list):
        return [_without(item, refused, (*steps, index)) for index, item in enumerate(value)]
    return value
