"""The common mistakes in a podTemplate. Only the API server knows all of a pod's fields."""

from collections.abc import Iterator, Mapping

from headrace.analysis.issues import issue
from headrace.api.job import ENGINE_CONTAINER
from headrace.api.model import Json
from headrace.api.pipeline import Issue

_AT = ("spec", "podTemplate")
_OF_A_CONTAINER = ("env", "image", "resources", "volumeMounts")
_PLACE = f"podTemplate.spec.containers, in the one named {ENGINE_CONTAINER}"


def check_pod_template(template: Mapping[str, Json]) -> Iterator[Issue]:
    for name, value in template.items():
        if name not in ("metadata", "spec"):
            hint = f"; put it under {_PLACE}" if name in _OF_A_CONTAINER else ""
            message = f"podTemplate has only metadata and spec, not '{name}'{hint}"
            yield issue("UnknownField", (*_AT, name), message)
        elif not isinstance(value, dict):
            yield issue("InvalidValue", (*_AT, name), f"podTemplate.{name} must be a map")
        elif name == "spec":
            yield from _check_containers(value.get("containers") or [])


def _check_containers(containers: Json) -> Iterator[Issue]:
    at = (*_AT, "spec", "containers")
    if not isinstance(containers, list) or not all(isinstance(each, dict) for each in containers):
        yield issue("InvalidValue", at, "podTemplate.spec.containers must be a list of maps")
        return
    for index, container in enumerate(containers):
        if container.get("name") != ENGINE_CONTAINER and "image" not in container:
            message = f"name this container {ENGINE_CONTAINER} to change the engine's; another needs an image"
            yield issue("InvalidValue", (*at, index), message)
