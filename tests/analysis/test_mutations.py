"""However a resource is mutated, `validate` and a real API server give the same verdict on its shape."""

import copy
import json
import os
import random

import pytest

from headrace.analysis.folder import check_manifests
from headrace.api.kinds import USER_KINDS
from headrace.api.schema import resource_schema
from headrace.backends.kube.api import connect, path_of
from headrace.control.ports import RefusedError
from tests.analysis.builders import load
from tests.support.manifests import manifest

ROUNDS = int(os.environ.get("MUTATIONS", "120"))
REPEATED = ("DuplicateStage", "DuplicateParameter", "DuplicateRecipient")
NAME = {"name": "a"}
SOUND = {
    "Pipeline": {
        "parameters": [{"name": "day", "type": "string", "default": "a"}],
        "stages": [{"name": "a", "type": "inline"}, {"name": "b", "type": "discard", "inputs": ["a"]}],
        "batch": {"size": 5},
    },
    "Job": {
        "pipeline": NAME,
        "schedule": {"cron": "@daily"},
        "after": ["b"],
        "retry": {"limit": 1},
        "rollout": {"probation": "1m"},
        "stateStore": {"connection": "a"},
    },
    "Topology": {"jobs": ["a", "b"]},
    "DataSLA": {"job": "a", "metric": "Freshness", "max": 5, "notify": [{"connection": "a"}]},
    "Connection": {"type": "s3", "secrets": {"a": {"name": "a", "key": "b"}}, "aliases": ["a"]},
    "GitSource": {"url": "https://git.test/a", "ref": {"branch": "a"}, "paths": ["a"], "secretRef": NAME},
}
SCALARS = [None, True, 0, 1, -1, 2.0, 1.5, 2**31, 2**63, 1e30]
TEXTS = [
    "",
    "a",
    "A",
    "a b",
    "a\n",
    "-a",
    "a..b",
    "é",
    "5",
    "5m",
    "1.5h",
    "\u0665m",
    "a" * 40,
    "a" * 64,
    "é" * 254,
]
SHAPES = [[], ["a"], ["a", "a"], [None], [{}], {}, {"a": "b"}, {"a": None}, NAME, {"matchLabels": {"a": "b"}}]


def places(value, schema):
    """Each key of each map and list, with its schema. That includes the fields that are left out."""
    if isinstance(value, dict):
        others = schema.get("additionalProperties")
        known = dict.fromkeys([*value, "other"], others or {}) | schema.get("properties", {})
    else:
        known = dict.fromkeys(range(len(value)), schema.get("items", {})) if isinstance(value, list) else {}
    for key, part in known.items():
        yield value, key, part if isinstance(part, dict) else {}
        if isinstance(value, list) or key in value:
            yield from places(value[key], part if isinstance(part, dict) else {})


def near_the_bounds(schema):
    for keyword, bound in schema.items():
        if keyword in ("minimum", "maximum", "exclusiveMinimum"):
            yield from (bound - 1, bound, bound + 1)
        elif keyword == "maxLength":
            yield from ("a" * bound, "a" * (bound + 1))
        elif keyword == "enum":
            yield from bound
        elif keyword == "default":
            yield bound


def mutated(kind, schema, seeded):
    body = copy.deepcopy(manifest(kind, "a", SOUND[kind]))
    for _ in range(seeded.choice([1, 1, 2])):
        parent, key, part = seeded.choice(list(places(body["spec"], schema["properties"]["spec"])))
        is_there, luck = isinstance(parent, list) or key in parent, seeded.random()
        if is_there and luck < 0.15:
            del parent[key]
        elif isinstance(parent, list) and luck < 0.4:
            parent.append(copy.deepcopy(parent[key]))
        else:
            pools = [SCALARS, TEXTS, SHAPES, *[list(near_the_bounds(part)) or TEXTS] * 2]
            parent[key] = copy.deepcopy(seeded.choice(seeded.choice(pools)))
    if seeded.random() < 0.1:
        field, text = seeded.choice(["name", "labels", "annotations"]), seeded.choice(TEXTS)
        body["metadata"][field] = text if field == "name" else seeded.choice([{text: "a"}, {"a": text}])
    return body


def errors_of_shape(body):
    """A name that is used twice is found with the other mistakes of meaning, which the server cannot see."""
    loaded = load(json.dumps(body), "m.json")
    found = loaded.errors or [each for each in check_manifests(loaded, "partial") if each.code in REPEATED]
    return [each.message for each in found]


def as_kubectl_sends(body):
    """It reads 2.0 in a file as 2."""

    def number(text):
        real = float(text)
        return int(real) if real.is_integer() and abs(real) < 2**63 else real

    return json.loads(json.dumps(body), parse_float=number)


@pytest.mark.parametrize("kind", USER_KINDS)
async def test_both_take_it_or_both_refuse_it(kube, kind):
    seeded, schema = random.Random(kind), resource_schema(USER_KINDS[kind])
    path = path_of("headrace.dev/v1", USER_KINDS[kind].plural, kube.name)
    taken, disputed = 0, []
    async with connect(kube.cluster.kubeconfig) as api:
        for body in [
            manifest(kind, "a", SOUND[kind]),
            *(mutated(kind, schema, seeded) for _ in range(ROUNDS)),
        ]:
            ours, theirs = errors_of_shape(body), ""
            try:
                await api.request(
                    "POST", path, as_kubectl_sends(body), dryRun="All", fieldValidation="Strict"
                )
                taken += 1
            except RefusedError as error:
                theirs = str(error)
            if bool(ours) != bool(theirs):
                disputed.append((theirs or ours, body))
    assert disputed == []
    assert ROUNDS / 10 < taken < ROUNDS * 9 / 10
