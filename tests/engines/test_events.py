import threading

import pytest
import yaml

from headrace.analysis.validate import validate_pipeline
from headrace.api.job import Records
from headrace.api.pipeline import PipelineSpec
from headrace.api.plan import EVENTS, Lane
from headrace.engines.standard.run import run_engine
from headrace.engines.standard.tail import Watchers
from headrace.stages.storage.disk import Disk
from tests.support.engine import Rig

COPY = """
parameters: [{name: full, default: false}]
stages:
  - {name: in, type: files.read, config: {path: in/*.jsonl}}
  - {name: out, type: files.write, inputs: [in], config: {path: out}}
"""


def copying(folder, *stages, reading=None, writing=None):
    (folder / "in").mkdir()
    for number in (1, 2):
        (folder / f"in/{number}.jsonl").write_text(f'{{"id": {number}}}\n')
    spec = yaml.safe_load(COPY)
    spec["stages"][0]["config"] |= reading or {}
    spec["stages"][1] |= writing or {}
    return Rig(folder, {**spec, "stages": [*spec["stages"], *map(yaml.safe_load, stages)]})


def noting(*lanes):
    return f"{{name: noted, type: files.write, inputs: {list(lanes)}, config: {{path: noted}}}}"


def noted(rig, *fields):
    return [tuple(event[name] for name in fields) for event in rig.lines("noted")]


def test_files_tell_what_they_read_and_published_and_that_is_not_output(tmp_path):
    rig = copying(tmp_path, noting("in.events", "out.events")).run()
    (written,) = tmp_path.glob("out/*.jsonl")
    assert noted(rig, "stage", "type", "path") == [
        ("in", "new-file", "in/1.jsonl"),
        ("in", "finished-file", "in/1.jsonl"),
        ("in", "new-file", "in/2.jsonl"),
        ("in", "finished-file", "in/2.jsonl"),
        ("in", "no-more-data", None),
        ("out", "file-closed", f"out/{written.name}"),
    ]
    assert rig.totals == Records.of(2, 2)


def test_file_closed_is_told_once_when_the_commit_is_finished_by_a_successor(tmp_path, monkeypatch):
    rig = copying(tmp_path, noting("out.events"))
    with monkeypatch.context() as patch:
        patch.setattr(Disk, "publish", lambda *_: 1 / 0)
        assert (rig.engine().outcome, noted(rig, "type")) == ("Failed", [])
    assert [rig.engine().outcome for _ in range(2)] == ["Succeeded"] * 2
    assert (noted(rig, "type"), len(rig.lines("out"))) == ([("file-closed",)], 2)


def test_finish_on_no_more_data_makes_a_following_pipeline_finite(tmp_path):
    rig = copying(
        tmp_path,
        "{name: dry, type: filter, inputs: [in.events], config: {where: \"type = 'no-more-data'\"}}",
        "{name: done, type: finish, inputs: [dry]}",
        "{name: total, type: aggregate, inputs: [in], config: {fields: [{name: id, expr: sum(id)}]}}",
        reading={"follow": True},
        writing={"inputs": ["total"]},
    )
    assert not rig.grant().plan.continuous
    assert rig.run().lines("out") == [{"id": 3}]


def test_an_alert_reaches_the_status_as_text(tmp_path):
    rig = copying(
        tmp_path, """{name: page, type: alert, inputs: [in], config: {text: "'order ' || id"}}"""
    ).run()
    assert rig.checkpoints.specs[0].state.warnings == ["stage 'page': order 1", "stage 'page': order 2"]


HOOKS = "{name: run, type: lifecycle}"


def test_actions_run_before_any_record_is_read_and_after_all_is_committed(tmp_path):
    seed = "{name: seed, type: compute, inputs: [run.start], config: {fields: [{name: id, expr: '0'}]}}"
    land = "{name: land, type: files.write, inputs: [seed], config: {path: in}}"
    rig = copying(tmp_path, HOOKS, seed, land, noting("run.start", "run.success", "run.failure")).run()
    assert sorted(record["id"] for record in rig.lines("out")) == [0, 1, 2]
    assert sorted(noted(rig, "type", "outcome")) == [("pipeline-start", None), ("pipeline-stop", "Succeeded")]
    assert (
        max(file.stat().st_mtime_ns for file in tmp_path.glob("noted/*"))
        >= next(tmp_path.glob("out/*")).stat().st_mtime_ns
    )
    assert (rig.engine().outcome, len(rig.lines("noted"))) == ("Succeeded", 2)


@pytest.mark.parametrize(
    ("lane", "expected"), [("success", []), ("failure", [("Failed",)]), ("stop", [("Failed",)])]
)
def test_actions_after_a_failure(tmp_path, lane, expected):
    rig = copying(tmp_path, HOOKS, noting(f"run.{lane}"), writing={"preconditions": ["id = 1"]})
    assert (rig.engine().reason, rig.lines("out"), noted(rig, "outcome")) == ("BadRecord", [], expected)


def test_a_drain_is_a_stop_and_no_success(tmp_path):
    rig, stop = (
        copying(tmp_path, HOOKS, noting("run.stop", "run.success"), reading={"follow": True}),
        threading.Event(),
    )
    stop.set()
    run_engine(rig.grant(), rig.store, rig.mounts, stop)
    assert noted(rig, "outcome") == [("Drained",)]


def test_a_branch_that_is_left_out_replaces_nothing(tmp_path):
    rig = copying(
        tmp_path,
        "{name: all, type: filter, inputs: [in], runIf: '${full}', config: {where: 'true'}}",
        reading={"read": "All"},
        writing={"inputs": ["all"], "config": {"path": "out", "mode": "Replace"}},
    )
    found = []
    for full in (False, True, False):
        rig.job = {"parameters": {"full": full}}
        found.append(len(rig.run().lines("out")))
    assert found == [0, 2, 2]


@pytest.mark.parametrize(
    ("stage", "code"),
    [
        ("{name: x, type: discard, inputs: [run.start, in]}", "MixedInputs"),
        ("{name: x, type: files.write, inputs: [out.events], config: {path: x, mode: Replace}}", "NeverEnds"),
        ("{name: x, type: discard, inputs: [in], runIf: id > 1}", "InvalidCondition"),
    ],
)
def test_what_could_not_work_is_refused(tmp_path, stage, code):
    spec = PipelineSpec.model_validate(copying(tmp_path, HOOKS, stage).pipeline)
    assert [issue.code for issue in validate_pipeline(spec) if issue.severity == "Error"] == [code]


def test_events_can_be_watched_although_no_stage_reads_them(tmp_path):
    stages = [
        {"name": "in", "type": "inline", "config": {"records": [{"id": 1}]}},
        {"name": "out", "type": "discard", "inputs": ["in"]},
    ]
    rig, watchers = Rig(tmp_path, {"stages": stages}), Watchers()
    with watchers.watching(Lane("in", EVENTS)) as batches:
        run_engine(rig.grant(), rig.store, rig.mounts, threading.Event(), watchers)
        assert batches.get_nowait()["type"].to_pylist() == ["no-more-data"]
