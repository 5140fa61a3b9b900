"""The CRDs on a real API server, and their agreement with the offline schemas."""

import json

import jsonschema
import pydantic
import pytest
import yaml

from headrace.api.kinds import KINDS, parse
from headrace.api.schema import resource_schema
from tests.support import ROOT, manifests
from tests.support.cluster import CommandError
from tests.support.namespace import Namespace

STAGE = {"name": "a", "type": "generate"}
OF = {"pipeline": {"name": "p"}}
BOUND = {"job": "j", "metric": "Lag", "max": 1}
REVISION = {"kind": "Pipeline", "name": "p", "version": 1, "digest": "d", "pipeline": {"stages": [STAGE]}}


def manifest(kind, spec, name="x", **metadata):
    return manifests.manifest(kind, name, spec, **metadata)


def task(**read):
    return {"task": {"image": "busybox", "reads": [{"connection": "c", **read}]}}


GOOD = {
    "a task": manifest("Job", {**task(schema="s", table="t", columns=["a"], usedBy=["m"]), "timeout": "1h"}),
    "a version pinned by number": manifest("Job", {"pipeline": {"name": "p", "version": 3}}),
    "a version pinned by digest": manifest("Job", {"pipeline": {"name": "p", "version": "sha256:ab"}}),
    "null for an optional field": manifest("Job", {**OF, "schedule": None, "runToken": None}),
    "a name of 63 characters": manifest("Job", OF, name="j" * 63),
    "a long Connection name": manifest("Connection", {"type": "generic"}, name="c" * 253),
    "labels with a prefix": manifest("Job", OF, labels={"example.com/team": "A_b", "empty": ""}),
    "a compound duration": manifest("Job", {**OF, "checkpointInterval": "1m2.5s"}),
    "a fraction as a bound": manifest("DataSLA", {**BOUND, "max": 0.5, "for": "1m"}),
    "an empty list of jobs": manifest("Topology", {"jobs": []}),
    "a Revision": manifest("Revision", REVISION),
}
BAD = {
    "unknown field": (manifest("Job", {**OF, "instance": 2}), "instance"),
    "unknown nested field": (manifest("Pipeline", {"stages": [{**STAGE, "input": []}]}), "input"),
    "snake case": (manifest("Job", {**OF, "run_token": "1"}), "run_token"),
    "unknown metadata": (manifest("Job", OF, lables={}), "lables"),
    "missing field": (manifest("Job", {"pipeline": {}}), "name"),
    "nothing to run": (manifest("Job", {}), "exactly one of pipeline and task"),
    "a pipeline and a task": (manifest("Job", OF | task()), "exactly one of pipeline and task"),
    "a path and a table": (manifest("Job", task(path="p", table="t")), "not both"),
    "a schema alone": (manifest("Job", task(schema="s")), "schema needs table"),
    "number for text": (manifest("Job", {**OF, "runToken": 2}), "runToken"),
    "text for a number": (manifest("Job", {**OF, "instances": "2"}), "instances"),
    "too many instances": (manifest("Job", {**OF, "instances": 129}), "128"),
    "fraction as a version": (manifest("Job", {"pipeline": {"name": "p", "version": 1.5}}), "version"),
    "unknown choice": (manifest("Job", {**OF, "state": "Paused"}), "Paused"),
    "unknown optional choice": (manifest("Pipeline", {"stages": [{**STAGE, "onError": "Skip"}]}), "Skip"),
    "duration without a unit": (manifest("Job", {**OF, "checkpointInterval": "5"}), "checkpointInterval"),
    "no stages": (manifest("Pipeline", {"stages": []}), "stages"),
    "dot in a stage name": (manifest("Pipeline", {"stages": [{**STAGE, "name": "a.b"}]}), "a.b"),
    "list as config": (manifest("Pipeline", {"stages": [{**STAGE, "config": []}]}), "config"),
    "name of 64 characters": (manifest("Job", OF, name="j" * 64), "at most 63"),
    "name of 253 characters": (manifest("Pipeline", {"stages": [STAGE]}, name="p" * 253), "at most 63"),
    "capital in a name": (manifest("Job", OF, name="Job"), "Job"),
    "space in a label": (manifest("Job", OF, labels={"team": "a b"}), "a b"),
    "jobs and selector": (manifest("Topology", {"jobs": [], "selector": {}}), "either jobs or selector"),
    "no bound": (manifest("DataSLA", {"job": "j", "metric": "Lag"}), "give min or max"),
    "secret without a key": (manifest("Connection", {"type": "s3", "secrets": {"a": {"name": "s"}}}), "key"),
}
EXAMPLES = [
    body
    for path in sorted((ROOT / "examples").glob("*/*.yaml"))
    for body in yaml.safe_load_all(path.read_text())
    if body.get("kind") in KINDS and body["apiVersion"] == "headrace.dev/v1"
]


@pytest.fixture(scope="module")
def unwritten(api_server):
    """One namespace for all dry runs."""
    namespace = Namespace.create(api_server)
    yield namespace
    namespace.remove()


def refusal_by_server(namespace, body):
    try:
        namespace.kubectl("create", "--dry-run=server", "-f", "-", stdin=json.dumps(body))
    except CommandError as error:
        return str(error)
    return ""


def refusal_offline(body):
    validator = jsonschema.Draft202012Validator(resource_schema(KINDS[body["kind"]]))
    if errors := [f"{error.json_path}: {error.message}" for error in validator.iter_errors(body)]:
        return "\n".join(errors)
    try:
        parse(body)
    except pydantic.ValidationError as error:
        return str(error)
    return ""


@pytest.mark.parametrize("body", GOOD.values(), ids=GOOD)
def test_server_and_offline_schema_both_accept(unwritten, body):
    assert (refusal_by_server(unwritten, body), refusal_offline(body)) == ("", "")


def test_server_and_offline_schema_both_accept_the_examples(unwritten):
    assert len(EXAMPLES) >= 8
    assert [refusal_offline(body) for body in EXAMPLES] == [""] * len(EXAMPLES)
    assert refusal_by_server(unwritten, {"apiVersion": "v1", "kind": "List", "items": EXAMPLES}) == ""


@pytest.mark.parametrize(("body", "cause"), BAD.values(), ids=BAD)
def test_server_and_offline_schema_both_refuse(unwritten, body, cause):
    assert cause in refusal_by_server(unwritten, body)
    assert cause in refusal_offline(body)


def test_two_stages_of_one_name_are_refused_on_apply(unwritten):
    assert "Duplicate value" in refusal_by_server(unwritten, manifest("Pipeline", {"stages": [STAGE, STAGE]}))


def test_a_spec_is_stored_as_written(kube):
    anything = {"text": "1", "none": None, "list": [1, {"deep": None}], "empty": {}}
    defaults = [0, False, "", None, [], anything]
    spec = {
        "parameters": [{"name": f"p{index}", "default": value} for index, value in enumerate(defaults)],
        "stages": [{**STAGE, "name": "z", "config": anything}, STAGE],
    }
    kube.kubectl("apply", "--server-side", "-f", "-", stdin=json.dumps(manifest("Pipeline", spec)))
    assert kube.get("hpipe", "x")["spec"] == spec


def test_a_resource_is_not_taken_for_ready_before_it_is_reconciled(kube):
    kube.apply(manifest("Job", OF))
    stored = kube.get("hjob", "x")
    assert stored["status"] == {"observedGeneration": -1}
    assert refusal_offline(stored) == ""


def test_kubectl_scale_sets_the_instances(kube):
    kube.apply(manifest("Job", OF))
    kube.kubectl("scale", "hjob/x", "--current-replicas=1", "--replicas=3")
    assert kube.get("hjob", "x")["spec"]["instances"] == 3


def test_a_revision_never_changes_but_may_be_labelled(kube):
    kube.apply(manifest("Revision", REVISION))
    kube.kubectl("label", "hrev/x", "team=shop")
    with pytest.raises(CommandError, match="a Revision never changes"):
        kube.patch("hrev", "x", {"spec": {"version": 2}})
    with pytest.raises(CommandError, match="a Revision never changes"):
        kube.patch("hrev", "x", {"spec": {"pipeline": {"stages": [{**STAGE, "config": {"count": 1}}]}}})


def test_kubectl_lists_the_category_and_explains_fields(kube):
    kube.apply(manifest("Job", OF), manifest("Connection", {"type": "generic"}))
    listing = kube.kubectl("get", "headrace")
    assert {"job.headrace.dev/x", "connection.headrace.dev/x", "PHASE", "generic"} <= set(listing.split())
    assert "The longest wait. Default: 5m." in kube.kubectl("explain", "hjob.spec.retry.maxBackoff")
