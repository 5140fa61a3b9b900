import json
from datetime import UTC, date, datetime
from decimal import Decimal
from hashlib import sha256

import pyarrow as pa
import pytest
import yaml

from headrace.analysis.replay import CannotReplayError, replay_pipeline
from headrace.api.pipeline import PipelineSpec
from tests.support.engine import CAPTURED, TABLES, Rig
from tests.support.folder import Folder
from tests.support.manifests import manifest

AWKWARD = pa.table(
    {
        "ok": [False],
        "money": pa.array([Decimal("123456789012345678.90123")], pa.decimal128(38, 5)),
        "big": [2**63 - 1],
        "ratio": [float("inf")],
        "a/b~": ["00123"],
        "day": [date(2026, 12, 1)],
        "at": pa.array([datetime(2026, 12, 1, 8, 0, 0, 614, tzinfo=UTC)], pa.timestamp("us", "UTC")),
        "raw": [b"\x00\xff"],
        "nested": [{"tags": ["x", None]}],
        "nothing": [None],
    }
)


def pipeline(condition, *later, store="jsonl"):
    stages = [
        {"name": "in", "type": "test.emit"},
        {
            "name": "check",
            "type": "filter",
            "inputs": ["in"],
            "preconditions": [condition],
            "config": {"where": "true"},
        },
        *({"name": "later", "inputs": ["check"], **yaml.safe_load(stage)} for stage in later),
        {"name": "out", "type": "test.capture", "inputs": ["later" if later else "check"]},
        {
            "name": "bad",
            "type": "files.write",
            "inputs": ["*.errors"],
            "config": {"path": "bad/${run.id}", "format": store},
        },
    ]
    return PipelineSpec.model_validate({"stages": stages})


def fail_and_replay(folder, *later, store="jsonl", **selection):
    CAPTURED.clear()
    TABLES["in"] = [AWKWARD]
    Rig(folder, pipeline("ok", *later, store=store).dump()).run()
    spec = replay_pipeline(
        pipeline("true", *later, store=store), {}, {"stage": "check", "jobs": ["job"], **selection}
    )
    replay = Rig(folder, spec.dump(), lineage="replay")
    replay.use_state("replay")
    return replay.engine()


@pytest.mark.parametrize("store", ["jsonl", "json", "csv", "parquet"])
def test_a_record_comes_back_exactly_as_it_failed(tmp_path, store):
    assert fail_and_replay(tmp_path, store=store).outcome == "Succeeded"
    assert [batch.to_pylist() for batch in CAPTURED["out"]] == [AWKWARD.to_pylist()]


def test_a_replay_does_without_a_field_that_is_only_dropped(tmp_path):
    assert fail_and_replay(tmp_path, "{type: select, config: {drop: [big]}}").outcome == "Succeeded"
    assert [batch.to_pylist() for batch in CAPTURED["out"]] == [AWKWARD.drop_columns("big").to_pylist()]


def test_a_replay_needs_a_dropped_field_that_is_read_first(tmp_path):
    later = "{type: select, requiredFields: [big], config: {drop: [big]}}"
    assert fail_and_replay(tmp_path, later).reason == "CannotReplay"


@pytest.mark.parametrize(
    "selection", [{"until": "2020-01-01T00:00:00Z"}, {"since": "2999-01-01T00:00:00Z"}, {"jobs": ["other"]}]
)
def test_other_errors_are_left(tmp_path, selection):
    assert (fail_and_replay(tmp_path, **selection).outcome, CAPTURED["out"]) == ("Succeeded", [])


HASH = {"type": "mask", "config": {"fields": [{"name": "a/b~", "method": "Hash"}]}}
FLATTEN = {"type": "flatten", "config": {}}


def behind(earlier, spec):
    origin, check, *rest = spec.dump()["stages"]
    names = ["in", *(f"s{index}" for index in range(len(earlier)))]
    added = [{"name": names[at + 1], "inputs": [names[at]], **each} for at, each in enumerate(earlier)]
    return PipelineSpec.model_validate({"stages": [origin, *added, check | {"inputs": names[-1:]}, *rest]})


def replay_after_edit(folder, then, now, *later):
    CAPTURED.clear()
    TABLES["in"] = [AWKWARD.select(["ok", "a/b~", "big"])]
    Rig(folder, behind(then, pipeline("ok")).dump()).run()
    spec = replay_pipeline(behind(now, pipeline("true", *later)), {}, {"stage": "check", "jobs": ["job"]})
    replay = Rig(folder, spec.dump(), lineage="replay")
    replay.use_state("replay")
    return replay.engine().reason, [row for batch in CAPTURED["out"] for row in batch.to_pylist()]


@pytest.mark.parametrize(
    ("then", "now", "later"),
    [([], [HASH], []), ([], [HASH, FLATTEN], []), ([HASH], [], [yaml.safe_dump(HASH)])],
    ids=["added", "added before an unknown stage", "moved behind"],
)
def test_a_replay_neither_skips_a_mask_nor_repeats_one(tmp_path, then, now, later):
    assert replay_after_edit(tmp_path, then, now, *later) == ("CannotReplay", [])


def test_a_mask_of_a_field_that_the_records_lack_stops_no_replay(tmp_path):
    alias = {"type": "mask", "config": {"fields": [{"name": "other", "method": "Hash", "optional": True}]}}
    _, rows = replay_after_edit(tmp_path, [HASH], [HASH, alias])
    assert [row["a/b~"] for row in rows] == [sha256(b"00123").hexdigest()]


@pytest.mark.parametrize("config", [{"drop": ["a/b~"]}, {"keep": ["ok", "big"]}])
def test_a_replay_leaves_out_what_is_now_removed_before_the_stage(tmp_path, config):
    _, rows = replay_after_edit(tmp_path, [], [{"type": "select", "config": config}])
    assert rows == [{"ok": False, "big": 2**63 - 1}]


@pytest.mark.parametrize(("version", "outcome"), [(1, "Succeeded"), (2, "Failed")])
def test_records_that_note_no_masks_go_by_their_version(tmp_path, version, outcome):
    record = {"job": "job", "version": version, "stage": "check", "time": "2026-12-01T00:00:00Z"}
    record |= {"metadata": {"types": {"a/b~": "VARCHAR"}}, "record": {"a/b~": "x"}}
    (tmp_path / "bad/1").mkdir(parents=True)
    (tmp_path / "bad/1/a.jsonl").write_text(json.dumps(record) + "\n")
    masked = behind([HASH], pipeline("true"))
    spec = replay_pipeline(masked, {}, {"stage": "check", "jobs": ["job"]}, {1: masked, 2: pipeline("true")})
    assert Rig(tmp_path, spec.dump()).engine().outcome == outcome


def test_redacted_records_are_refused_with_the_alternative(tmp_path):
    report = fail_and_replay(tmp_path, "{type: mask, config: {fields: [{name: big, method: Hash}]}}")
    assert (report.reason, CAPTURED["out"]) == ("CannotReplay", [])
    assert "errorRecords: Full" in report.message


def test_change_records_are_refused_with_the_alternative(tmp_path, monkeypatch):
    monkeypatch.setitem(globals(), "AWKWARD", AWKWARD.append_column("_hr_op", [["update"]]))
    report = fail_and_replay(tmp_path)
    assert (report.reason, CAPTURED["out"]) == ("CannotReplay", [])
    assert "Sync the table again" in report.message


@pytest.mark.parametrize(
    ("stage", "why"),
    [
        ("chek", "did you mean 'check'"),
        ("in", "is an origin"),
        ("check", "only the replayed"),
        ("bad", "not stored"),
    ],
)
def test_what_cannot_be_replayed_is_refused_before_anything_runs(stage, why):
    spec = pipeline("true", "{type: aggregate, config: {fields: [{name: all, expr: count(*)}]}}")
    with pytest.raises(CannotReplayError, match=why):
        replay_pipeline(spec, {}, {"stage": stage, "jobs": ["job"]})


@pytest.mark.slow
def test_the_morning_after(tmp_path):
    folder = Folder(tmp_path)

    def publish(limit):
        data = {"connection": "data"}
        marking = {"fields": [{"name": "mark", "expr": f"'below {limit}'"}]}
        stages = [
            {"name": "in", "type": "files.read", "config": {**data, "path": "in"}},
            {
                "name": "check",
                "type": "compute",
                "inputs": ["in"],
                "preconditions": [f"id < {limit}"],
                "config": marking,
            },
            {"name": "out", "type": "files.write", "inputs": ["check"], "config": {**data, "path": "out"}},
            {"name": "bad", "type": "files.write", "inputs": ["*.errors"], "config": {**data, "path": "bad"}},
        ]
        manifests = [
            manifest("Connection", "data", {"type": "volume", "config": {"claimName": "data"}}),
            manifest("Pipeline", "copy", {"stages": stages}),
            manifest("Job", "copy", {"pipeline": {"name": "copy"}}),
        ]
        (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(manifests))
        folder.once()

    folder.land(1, 2, 3)
    publish(2)
    for limit, expected in ((3, {"in": 2, "out": 1, "errors": 1}), (4, {"in": 1, "out": 1, "errors": 0})):
        publish(limit)
        with folder.up():
            assert expected.items() <= folder.json("replay", "copy", "--stage", "check").items()
    assert (
        "replayed before"
        in folder.command("replay", "copy", "--stage", "check", "--since", "1h", code=1).stderr
    )
    assert folder.delivered() == [(1, "below 2"), (2, "below 3"), (3, "below 4")]
    left = [item["kind"] for item in folder.json("status")["items"] if "replay" in item["metadata"]["name"]]
    assert left == ["Checkpoint"]
