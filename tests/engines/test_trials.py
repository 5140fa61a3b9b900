"""`headrace preview`, `test` and `tail`."""

import json
import shutil

import pytest
import yaml

from tests.support import ROOT
from tests.support.command import headrace
from tests.support.folder import Folder
from tests.support.manifests import manifest
from tests.support.waiting import eventually

EXAMPLE = ROOT / "examples/tests/clean-orders.test.yaml"


@pytest.fixture
def shop(tmp_path):
    return shutil.copytree(ROOT / "examples/shop", tmp_path / "shop")


def preview(*arguments):
    return {
        stage["name"]: stage
        for stage in json.loads(headrace("preview", *arguments, "-o", "json").stdout)["stages"]
    }


def test_a_preview_shows_each_stage_and_leaves_no_trace(shop):
    before = sorted(shop.rglob("*"))
    stages = preview(shop, "--job", "clean-orders", "--records", 4)
    assert [record["order_id"] for record in stages["live"]["input"]] == [1, 2, 3]
    assert [record["total"] for record in stages["lake"]["lanes"]["lake"]] == [39.98, 640]
    assert [error["code"] for error in stages["typed"]["lanes"]["typed.errors"]] == ["ConversionFailed"]
    assert sorted(shop.rglob("*")) == before
    assert "-> input: 7" in headrace("preview", shop, "--job", "clean-orders", "--stage", "typed").stdout


def test_a_preview_of_an_endless_pipeline_ends_and_shows_what_would_fail(tmp_path):
    stages = [
        {"name": "in", "type": "generate", "config": {"follow": True}},
        {"name": "out", "type": "discard", "inputs": ["in"], "preconditions": ["id <> 1"]},
    ]
    (tmp_path / "p.yaml").write_text(yaml.safe_dump(manifest("Pipeline", "p", {"stages": stages})))
    lanes = preview(tmp_path, "--records", 3)["out"]["lanes"]
    assert (lanes["out"], len(lanes["out.errors"])) == ([{"id": 0}, {"id": 2}], 1)


def test_the_example_tests_pass_and_stand_beside_manifests(shop):
    assert headrace("test", ROOT / "examples/shop", EXAMPLE).stdout.count("ok  ") == 2
    shutil.copy(EXAMPLE, shop)
    headrace("validate", shop)
    assert headrace("test", shop).stdout.count("ok  ") == 2


ORDERS = [{"country": "DE", "total": 0.1}, {"country": "SE", "total": 2}]


@pytest.mark.parametrize(
    ("test", "said"),
    [
        ({"expect": {"report": [{}, {"country": "DE", "revenue": 0.1}]}}, None),
        ({"expect": {"report": [{}, {"revenue": 3}]}}, 'report: missing {"revenue": 3}'),
        ({"expect": {"report": [{"country": "DE"}]}}, 'report: unexpected {"country": "SE"'),
        ({"expect": {"report": [{"country": "SE"}, {}]}, "ordered": True}, "missing"),
        ({"expect": {"report": [{"country": "DE"}, {"country": "SE"}]}, "exact": True}, "missing"),
        ({"expect": {"reprot": []}}, "did you mean 'report'"),
        ({"expect": {"report": []}, "given": {"order": []}}, "did you mean 'orders'"),
        (
            {"expect": {"report": []}, "given": {"orders": [{"total": "x"}]}},
            "the run failed in stage 'by-country'",
        ),
        ({"expects": {}}, "expect"),
    ],
)
def test_a_test_fails_for_each_kind_of_difference(shop, test, said):
    (shop / "a.test.yaml").write_text(
        yaml.safe_dump({"pipeline": "revenue", "given": {"orders": ORDERS}, **test})
    )
    assert (said or "ok") in headrace("test", shop, code=1 if said else 0).stdout


def test_no_test_is_no_success(shop):
    assert "no *.test.yaml" in headrace("test", shop, code=1).stderr


@pytest.mark.slow
def test_tail_samples_any_lane_without_what_a_mask_covers(tmp_path):
    fields = [{"name": "email", "expr": "id || '@example.com'"}]
    stages = [
        {"name": "in", "type": "generate", "config": {"follow": True, "rateLimit": 200, "fields": fields}},
        {
            "name": "odd",
            "type": "filter",
            "inputs": ["in"],
            "preconditions": ["id % 4 > 0"],
            "config": {"where": "id % 2 = 1"},
        },
        {
            "name": "private",
            "type": "mask",
            "inputs": ["odd"],
            "config": {"fields": [{"name": "email", "method": "Hidden"}]},
        },
        {"name": "out", "type": "discard", "inputs": ["private", "*.errors"]},
    ]
    manifests = [
        manifest("Pipeline", "copy", {"stages": stages, "errorRecords": "Full"}),
        manifest("Job", "copy", {"pipeline": {"name": "copy"}}),
    ]
    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(manifests))
    folder = Folder(tmp_path)

    def tail(*arguments):
        lines = folder.command("tail", "copy", *arguments, "--limit", 3).stdout
        assert "example.com" not in lines
        return [json.loads(line) for line in lines.splitlines()]

    with folder.up():
        eventually(lambda: folder.status()["records"]["in"])
        assert [(list(each), each["id"] % 10) for each in tail("odd", "--where", "id % 10 = 3")] == [
            (["id"], 3)
        ] * 3
        assert len(tail("in", "--where", "email IS NULL")) == 3
        assert {each["email"] for each in tail("private")} == {"hidden"}
        assert {each["code"] for each in tail("odd.errors")} == {"PreconditionFailed"}
        assert len(tail("out")) == 3
        assert "did you mean 'private'" in folder.command("tail", "copy", "privat", code=1).stderr
        assert "syntax error" in folder.command("tail", "copy", "in", "--where", "id >", code=1).stderr


def test_a_preview_shows_the_events_that_a_stage_reads(tmp_path):
    stages = [
        {"name": "in", "type": "inline", "config": {"records": [{"id": 1}]}},
        {"name": "out", "type": "discard", "inputs": ["in"]},
        {"name": "told", "type": "log", "inputs": ["in.events"]},
    ]
    (tmp_path / "p.yaml").write_text(yaml.safe_dump(manifest("Pipeline", "p", {"stages": stages})))
    assert [event["type"] for event in preview(tmp_path)["told"]["input"]] == ["no-more-data"]
