"""CRDs, stage options, chart values, commands and the SDK accept all that each release accepted.

The only exceptions are the breaks for which CHANGELOG.md gives an upgrade step.
"""

import json
import re
from abc import abstractmethod

import pytest

from tests.releases.contract import breaks, describe, fields, member
from tests.releases.write import STORED
from tests.support import ROOT

# Findings that take nothing from anyone, such as a rule that binds only a new field. Each says why.
HARMLESS: dict[str, str] = {
    "CRD Namespaced headrace.dev/v1 GitSource > spec > ref > commit: "
    "pattern was '^[0-9a-f]{40}$', is '^[0-9a-f]{40}([0-9a-f]{24})?$'": "It also takes SHA-256.",
    "CRD Namespaced headrace.dev/v1 Job > spec: x-kubernetes-validations was None, "
    "is ['has(self.pipeline) != has(self.task)']": "A pipeline was required, and there was no task.",
}


@pytest.fixture(scope="module")
def today():
    return describe()


@pytest.mark.parametrize("release", sorted(STORED.iterdir()), ids=lambda path: path.name)
def test_nothing_that_was_released_is_taken_away_without_an_upgrade_step(release, today):
    released = json.loads((release / "contract.json").read_text())
    found = [each for each in breaks(released, today) if each not in HARMLESS]
    assert found == breaks_since(release.name, (ROOT / "CHANGELOG.md").read_text())


def breaks_since(release, changelog):
    """Those that the sections of later releases declare, each in a comment beside its upgrade step."""
    later, heading, _ = changelog.partition(f"\n## {release}")
    assert heading, f"CHANGELOG.md has no section for {release}"
    return sorted(re.findall(r"<!-- breaks: (.+?) -->", later))


def test_a_break_excuses_nothing_that_a_later_release_promised():
    changelog = "\n## 0.3.0\n<!-- breaks: b -->\n## 0.2.0\n<!-- breaks: a -->\n## 0.1.0\n"
    assert [breaks_since(f"0.{minor}.0", changelog) for minor in (1, 2, 3)] == [["a", "b"], ["b"], []]


@pytest.mark.parametrize(
    "path",
    [
        "CRD Namespaced headrace.dev/v1 Job > spec > retry > limit",
        "CRD Namespaced headrace.dev/v1 Job > (named hjob)",
        "CRD Namespaced headrace.dev/v1 Pipeline > spec > stages > (items) > onError",
        "stage files.read > path",
        "Connection volume > claimName",
        "chart > image > tag",
        "headrace up > --once",
        "headrace import streamsets > (argument 0)",
        "headrace.sdk.PipelineBuilder > build",
        "headrace.plugin.Origin > read > start",
    ],
)
def test_the_description_reaches(path, today):
    assert breaks(today, {each: own for each, own in today.items() if each != path}) == [f"{path}: removed"]


def spec(*required, **properties):
    return dict(fields("spec", {"type": "object", "properties": properties, "required": list(required)}))


@pytest.mark.parametrize(
    ("wide", "narrow"),
    [
        (spec(a={}, b={}), spec(a={})),
        (spec(a={}), spec("a", a={})),
        (spec(a={}), spec(a={"type": "string"})),
        (spec(a={"type": "number"}), spec(a={"type": "integer"})),
        (spec(a={"enum": [1, 2]}), spec(a={"enum": [1]})),
        (spec(a={"minimum": 0}), spec(a={"minimum": 1})),
        (spec(a={"items": {"maxLength": 9}}), spec(a={"items": {"maxLength": 8}})),
        (spec(a={}), spec(a={"pattern": "x"})),
        (spec(a={}), spec(a={"additionalProperties": False})),
        (spec(a={"default": 1}), spec(a={})),
        (spec(a={"default": {"b": 1, "c": 2}}), spec(a={"default": {"b": 1}})),
        (spec(a={"nullable": True}), spec(a={})),
        (spec(a={}), spec(a={"x-kubernetes-validations": [{"rule": "self > 1"}]})),
        (spec(a={}, b={"properties": {"c": {}}, "required": ["c"]}), spec(a={"description": "other words"})),
    ],
)
def test_widening_passes_and_narrowing_fails(wide, narrow):
    assert breaks(narrow, wide) == []
    assert breaks(wide, narrow)


@pytest.mark.parametrize(
    ("after", "found"),
    [
        (lambda a, b=1, c=2: None, []),
        (lambda a, renamed=1: None, ["f > b: removed"]),
        (lambda a, b=2: None, ["f > b: default was 1, is 2"]),
        (lambda a, *, b=1: None, ["f > b: position was 1, is None"]),
        (lambda a, b=1, *, c: None, ["f > c: new, and required"]),
    ],
)
def test_a_signature_may_only_gain_optional_parameters(after, found):
    assert breaks(dict(member("f", lambda a, b=1: None)), dict(member("f", after))) == found


def test_a_new_abstract_method_breaks_every_plugin():
    class Before: ...

    class After:
        @abstractmethod
        def close(self): ...

    assert breaks(dict(member("C", Before)), dict(member("C", After))) == ["C > close: new, and required"]
