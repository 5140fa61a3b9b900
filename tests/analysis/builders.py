"""Short ways to write pipelines, Jobs and manifests."""

from datetime import UTC, datetime

from headrace.analysis.compile import compile_plan
from headrace.analysis.folder import check_manifests
from headrace.analysis.manifests import load_sources
from headrace.api.checkpoint import Run
from headrace.api.connection import ConnectionSpec
from headrace.api.job import Job
from headrace.api.pipeline import PipelineSpec


def stage(name, type_, *inputs, config=None, **fields):
    return {"name": name, "type": type_, "inputs": list(inputs), "config": config or {}, **fields}


def source(name="in", **config):
    return stage(name, "files.read", config={"path": "in", **config})


def sink(*inputs, name="out", **config):
    return stage(name, "files.write", *inputs, config={"path": name, **config})


def where(name, input_, condition="true", **fields):
    return stage(name, "filter", input_, config={"where": condition}, **fields)


def compute(name, input_, /, **expressions):
    fields = [{"name": field, "expr": expr} for field, expr in expressions.items()]
    return stage(name, "compute", input_, config={"fields": fields})


def mask(name, input_, field, **options):
    return stage(name, "mask", input_, config={"fields": [{"name": field, "method": "Hash", **options}]})


def aggregate(name, *inputs, keys=(), expr="count(*)"):
    config = {"groupBy": list(keys), "fields": [{"name": "result", "expr": expr}]}
    return stage(name, "aggregate", *inputs, config=config)


def pipeline(*stages, **fields):
    return PipelineSpec.model_validate({"stages": list(stages), **fields})


def job(**spec):
    return Job.model_validate({"metadata": {"name": "job"}, "spec": {"pipeline": {"name": "pipe"}, **spec}})


def volume(claim, **fields):
    return ConnectionSpec(type="volume", config={"claimName": claim}, **fields)


def run(day=1):
    tick = datetime(2026, 3, day, 4, 30, tzinfo=UTC)
    fields = {"trigger": "Schedule", "first_epoch": 1, "started_at": tick, "scheduled_time": tick}
    return Run(id=f"run-{day}", date=tick.date().isoformat(), **fields)


def plan(spec, connections=None, day=1, **job_spec):
    return compile_plan(job(**job_spec), spec, 1, connections or {}, run(day))


def planned(spec, **arguments):
    return {each.name: each for each in plan(spec, **arguments).stages}


def manifest(kind, name, spec):
    return f"---\napiVersion: headrace.dev/v1\nkind: {kind}\nmetadata: {{name: {name}}}\nspec: {spec}\n"


def load(content, name="m.yaml"):
    return load_sources([(name, content.encode() if isinstance(content, str) else content)])


def problems(content, extent="files", name="m.yaml"):
    return [str(each) for each in check_manifests(load(content, name), extent)]


def job_text(parameters="{}", name="job"):
    return manifest("Job", name, f"{{pipeline: {{name: pipe}}, parameters: {parameters}}}")
