"""The files that `make generate` writes."""

import json

import jsonschema
import pytest
import yaml
from referencing import Registry, Resource

from hack.generate import GENERATORS, stale_files
from headrace.api.crd import custom_resource_definition
from headrace.api.kinds import INSTALLED_KINDS
from tests.support import ROOT


@pytest.mark.parametrize("name", GENERATORS)
def test_generated_files_are_up_to_date(name):
    assert stale_files(GENERATORS[name]()) == [], "run `make generate`"


def test_a_changed_a_missing_and_a_leftover_file_are_all_stale():
    wanted = {path: path_text for path, path_text in GENERATORS["crds"]().items() if path != "crds/jobs.yaml"}
    wanted |= {"crds/pipelines.yaml": "changed", "crds/new.yaml": ""}
    assert {"crds/jobs.yaml", "crds/new.yaml", "crds/pipelines.yaml"} <= set(stale_files(wanted))


def undescribed(schema, path):
    for name, field in schema.get("properties", {}).items():
        if not field.get("description"):
            yield f"{path}.{name}"
        yield from undescribed(
            field.get("items") or field.get("additionalProperties") or field, f"{path}.{name}"
        )


@pytest.mark.parametrize("kind", INSTALLED_KINDS)
def test_kubectl_explain_has_text_for_every_field(kind):
    schema = custom_resource_definition(INSTALLED_KINDS[kind])["spec"]["versions"][0]["schema"][
        "openAPIV3Schema"
    ]
    assert list(undescribed(schema, "")) == [".apiVersion", ".kind", ".metadata"]


@pytest.fixture(scope="module")
def editor():
    schemas = {path.name: json.loads(path.read_text()) for path in (ROOT / "schemas").iterdir()}
    registry = Registry().with_resources(
        (name, Resource.from_contents(each)) for name, each in schemas.items()
    )
    return jsonschema.Draft7Validator(schemas["headrace.json"], registry=registry)


def test_the_editor_schema_accepts_the_examples(editor):
    paths = list((ROOT / "examples").glob("*/*.yaml"))
    bodies = [body for path in paths for body in yaml.safe_load_all(path.read_text())]
    assert bodies
    assert [error.message for body in bodies for error in editor.iter_errors(body)] == []


@pytest.mark.parametrize(
    ("config", "valid"),
    [
        ({"rateLimit": 5}, True),
        ({"rateLimit": "${rate}"}, True),
        ({"rateLimit": "5"}, False),
        ({"x": 1}, False),
    ],
)
def test_the_editor_schema_knows_the_options_of_a_stage_type(editor, config, valid):
    stage = {"name": "a", "type": "files.read", "config": {"path": "a.csv", "format": "csv", **config}}
    body = {"apiVersion": "headrace.dev/v1", "kind": "Pipeline", "metadata": {"name": "p"}}
    assert editor.is_valid({**body, "spec": {"stages": [stage]}}) == valid
