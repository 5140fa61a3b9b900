"""What each kind of write makes of the stored resource, by the rules of an API server."""

import uuid
from datetime import UTC, datetime

from headrace.api.model import Json
from headrace.api.resource import Key
from headrace.api.wording import timestamp
from headrace.control.ports import Body, ConflictError, NotFoundError, key_of

_USER_METADATA = ("labels", "annotations")


def created(current: Body | None, body: Body) -> Body:
    key = key_of(body)
    if current:
        raise ConflictError(f"{key.kind} '{key.name}' already exists")
    metadata = {
        "name": key.name,
        "namespace": key.namespace,
        "uid": str(uuid.uuid4()),
        "generation": 0,
        "creationTimestamp": timestamp(datetime.now(UTC)),
    }
    if owners := body["metadata"].get("ownerReferences"):
        metadata["ownerReferences"] = owners
    return _edited({"apiVersion": body["apiVersion"], "kind": key.kind, "metadata": metadata}, body)


def applied(current: Body | None, body: Body) -> Body:
    return _edited(current, body) if current else created(None, body)


def replaced(current: Body | None, body: Body) -> Body:
    key = key_of(body)
    current = _existing(key, current)
    if current["metadata"]["resourceVersion"] != body["metadata"].get("resourceVersion"):
        raise ConflictError(f"{key.kind} '{key.name}' has changed since it was read")
    return _edited(current, body)


def patched(key: Key, current: Body | None, patch: Body) -> Body:
    return replaced(current, merge_patch(_existing(key, current), patch))


def with_status(key: Key, current: Body | None, uid: str, status: Body) -> Body:
    current = _existing(key, current)
    if current["metadata"]["uid"] != uid:
        raise ConflictError(f"{key.kind} '{key.name}' was deleted and created again")
    return {**current, "status": status}


def merge_patch(target: Json, patch: Json) -> Json:
    """RFC 7386."""
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for field, value in patch.items():
        if value is None:
            merged.pop(field, None)
        else:
            merged[field] = merge_patch(merged.get(field), value)
    return merged


def _existing(key: Key, current: Body | None) -> Body:
    if current is None:
        raise NotFoundError(f"there is no {key.kind} '{key.name}' in the namespace '{key.namespace}'")
    return current


def _edited(current: Body, body: Body) -> Body:
    metadata = {field: value for field, value in current["metadata"].items() if field not in _USER_METADATA}
    metadata |= {field: body["metadata"][field] for field in _USER_METADATA if body["metadata"].get(field)}
    if body.get("spec", {}) != current.get("spec"):
        metadata["generation"] += 1
    return {**current, "metadata": metadata, "spec": body.get("spec", {})}
