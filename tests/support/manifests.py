"""Manifests as dicts, and the conditions of stored ones."""

import yaml

from headrace.api.resource import API_VERSION


def manifest(kind, name, spec, namespace=None, **metadata):
    metadata = {"name": name, **({"namespace": namespace} if namespace else {}), **metadata}
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}


def resource(kind, name, **spec):
    return manifest(kind, name, spec)


def job(name="copy", pipeline="copy", namespace=None, **spec):
    return manifest("Job", name, {"pipeline": {"name": pipeline}, **spec}, namespace)


def pipeline(name="copy", namespace=None, origin=None):
    origin = origin or {"type": "inline", "config": {"records": [{"id": 1}]}}
    stages = [{"name": "source", **origin}, {"name": "sink", "type": "discard", "inputs": ["source"]}]
    return manifest("Pipeline", name, {"stages": stages}, namespace)


def ready(body):
    """The Ready condition, or nothing yet."""
    return next(
        (each for each in body.get("status", {}).get("conditions", []) if each["type"] == "Ready"), {}
    )


def condition(body, type_):
    return {each["type"]: each for each in body["status"]["conditions"]}[type_]


def with_metadata(manifest, **metadata):
    return {**manifest, "metadata": {**manifest["metadata"], **metadata}}


def loaded(part):
    """A part of a manifest may be given as YAML."""
    return yaml.safe_load(part) if isinstance(part, str) else part
