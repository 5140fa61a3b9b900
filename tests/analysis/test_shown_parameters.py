import pytest

from headrace.analysis.compile import compile_plan
from headrace.analysis.parameters import SOME_RUN
from headrace.api.job import Job
from headrace.api.pipeline import PipelineSpec

MASK = {"type": "mask", "config": {"fields": [{"name": "email", "method": "Hidden"}]}}
KEEP = {"type": "select", "config": {"keep": ["id"]}}


def where(condition):
    return {"type": "filter", "config": {"where": condition}}


def computes(name, expr):
    return {"type": "compute", "config": {"fields": [{"name": name, "expr": expr}]}}


@pytest.mark.parametrize(
    ("name", "value", "path", "between", "is_shown"),
    [
        ("region", "eu", "in", [where("region = ${region}"), MASK], True),
        ("author", "ann", "in", [where("author = ${author}")], True),
        ("region", "eu", "in/${region}", [KEEP], True),
        ("who", "ann", "in", [where("EMAIL = ${who}"), MASK], False),
        ("who", "ann", "in", [where("email = ${who}"), KEEP], False),
        ("who", "ann", "in/email=${who}", [MASK], False),
        ("who", "ann", "in/email=${who}", [KEEP], False),
        ("who", "ann", "in", [computes("email", "${who}"), MASK], False),
        ("who", "ann", "in", [computes("mail", "email"), where("mail = ${who}"), MASK], False),
        ("folder", "email=ann", "in/${folder}", [MASK], False),
        ("email", "ann", "in", [MASK], False),
        ("apiToken", "abc", "in", [], False),
        ("sshKey", "abc", "in", [], False),
        ("url", "https://ann:abc@example.com", "in", [], False),
        ("url", "https://example.com/?sig=abc", "in", [], False),
        ("options", {"password": "abc"}, "in", [], False),
        ("x", "abc", "in", [computes("header", "'Bearer ' || ${x}")], False),
        ("x", "abc", "in", [computes("password", "${x}")], False),
    ],
)
def test_history_shows_a_parameter_only_if_it_cannot_be_a_secret_or_a_hidden_value(
    name, value, path, between, is_shown
):
    stages = [{"name": "in", "type": "files.read", "config": {"path": f"{path}/*.jsonl"}}]
    for index, stage in enumerate([*between, {"type": "discard"}]):
        stages.append({"name": f"s{index}", "inputs": [stages[-1]["name"]], **stage})
    pipeline = PipelineSpec.model_validate({"parameters": [{"name": name}], "stages": stages})
    spec = {"pipeline": {"name": "p"}, "parameters": {name: value}}
    job = Job.model_validate({"metadata": {"name": "j"}, "spec": spec})

    assert compile_plan(job, pipeline, 1, {}, SOME_RUN).shown_parameters == [name] * is_shown
