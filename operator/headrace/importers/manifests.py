"""Drafts as manifests, with nothing in them that goes without saying."""

import base64
from collections.abc import Callable, Mapping

from headrace.analysis.shape import Schema, alternatives, child_schema, schema_of
from headrace.api.job import JobSpec
from headrace.api.model import Json, Model
from headrace.api.pipeline import UNSUPPORTED, PipelineSpec
from headrace.api.resource import API_VERSION
from headrace.importers.credentials import Scrubber
from headrace.importers.draft import Connection, Job, Pipeline, Stage
from headrace.stages.registry import connection_type, stage_type

Manifest = dict[str, Json]

# Defaults that mean more where they are stated.
_CONSENTS = (("mode", "Append"), ("read", "New"))


def pipeline_manifest(pipeline: Pipeline, scrubber: Scrubber) -> Manifest:
    spec = _without_defaults(pipeline.spec, schema_of(PipelineSpec))
    if "description" in spec:
        spec["description"] = scrubber.value(spec["description"])
    stages = [_stage(each, scrubber) for each in pipeline.stages]
    return _manifest("Pipeline", pipeline.name, {**spec, "stages": stages})


def job_manifest(job: Job) -> Manifest:
    spec = {"pipeline": job.pipeline and {"name": job.pipeline}, **job.spec}
    return _manifest("Job", job.name, _without_defaults(spec, schema_of(JobSpec)))


def connection_manifest(connection: Connection) -> Manifest:
    spec = {
        "type": connection.type,
        "config": _options(connection_type, connection.type, connection.config),
        "secrets": {option: {"name": connection.name, "key": option} for option in connection.secrets},
    }
    return _manifest("Connection", connection.name, _stated(spec))


def secret_manifest(connection: Connection) -> Manifest | None:
    """With those of its values that the files held."""
    data = {
        option: base64.b64encode(each.value.encode()).decode()
        for option, each in connection.secrets.items()
        if each.value is not None
    }
    manifest = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": connection.name}, "data": data}
    return manifest if data else None


def _manifest(kind: str, name: str, spec: Json) -> Manifest:
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}


def _stage(stage: Stage, scrubber: Scrubber) -> Json:
    is_gap = stage.type == UNSUPPORTED
    return _stated(
        {
            "name": stage.name,
            "type": stage.type,
            "description": scrubber.value(stage.description),
            "inputs": stage.inputs,
            "runIf": stage.run_if,
            "requiredFields": stage.required_fields,
            "preconditions": stage.preconditions,
            "onError": stage.on_error,
            "config": scrubber.value(stage.config)
            if is_gap
            else _options(stage_type, stage.type, stage.config),
        }
    )


def _stated(fields: Mapping[str, Json]) -> Json:
    return {name: value for name, value in fields.items() if value}


def _options(find: Callable[[str], type[Model]], type_: str, options: Json) -> Json:
    try:
        return _without_defaults(options, schema_of(find(type_)))
    except KeyError:
        # Validation will name the type.
        return options


def _without_defaults(value: Json, schema: Schema) -> Json:
    if isinstance(value, list | tuple):
        return [_without_defaults(item, child_schema(schema, 0)) for item in value]
    if not isinstance(value, dict):
        return value
    options = {
        name: each for choice in alternatives(schema) for name, each in choice.get("properties", {}).items()
    }
    kept = {name: _without_defaults(item, child_schema(schema, name)) for name, item in value.items()}
    return {
        name: item
        for name, item in kept.items()
        if not options or (name, item) in _CONSENTS or _says(item, options.get(name, {}))
    }


def _says(value: Json, option: Schema) -> bool:
    default = option.get("default")
    is_default = value == default and isinstance(value, bool) == isinstance(default, bool)
    return not (value is None or is_default or (value == {} and isinstance(default, dict)))
