"""Merges a Job's podTemplate into a pod, much as `kubectl patch` would."""

from headrace.api.model import Json
from headrace.control.ports import RefusedError

# For each list that is merged, the field that identifies an item. Any other list is replaced.
_IDENTIFIED_BY = {
    "containers": "name",
    "env": "name",
    "imagePullSecrets": "name",
    "tolerations": "key",
    "volumeMounts": "mountPath",
    "volumes": "name",
}


def merge(base: Json, patch: Json, path: str = "podTemplate") -> Json:
    """Maps are merged, and null removes a field."""
    if isinstance(base, dict | list) and not isinstance(patch, type(base)):
        raise RefusedError(f"{path} must be a {'map' if isinstance(base, dict) else 'list'}")
    if isinstance(base, dict):
        merged = {
            **base,
            **{k: merge(base.get(k), v, f"{path}.{k}") for k, v in patch.items() if v is not None},
        }
        return {k: v for k, v in merged.items() if patch.get(k, v) is not None}
    if isinstance(base, list) and (field := path.rpartition(".")[2]) in _IDENTIFIED_BY:
        return _merge_items(base, patch, _IDENTIFIED_BY[field], path)
    return patch


def _merge_items(base: list[Json], patch: list[Json], by: str, path: str) -> list[Json]:
    if not all(isinstance(item, dict) for item in patch):
        raise RefusedError(f"each item of {path} must be a map")
    merged = []
    for item in base:
        matches = [each for each in patch if each.get(by) == item.get(by)]
        # Half of one volume or variable and half of another would be neither, so only containers are blended.
        if matches and path.endswith(".containers"):
            matches[0] = merge(item, matches[0], f"{path}[{item[by]}]")
        merged += matches or [item]
    known = [item.get(by) for item in base]
    return merged + [each for each in patch if each.get(by) not in known]
