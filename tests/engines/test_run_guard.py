"""What a run may replace, and what it may not repeat."""

import shutil
import threading

import pyarrow as pa
import pytest
import yaml

from headrace.analysis.compile import check_job
from headrace.api.job import Job
from headrace.api.pipeline import PipelineSpec
from headrace.engines.standard.run import run_engine
from headrace.plugin.tables import OP, TableInfo
from headrace.stages.database.read.source import labelled
from tests.support.deliveries import COUNT, TYPED, deliver, ids, only, pipeline, refusal
from tests.support.engine import TABLES, Rig


@pytest.mark.parametrize("read", [None, "New"])
@pytest.mark.parametrize(("between", "expected"), [((), [1, 2]), ((COUNT,), [2])])
def test_nothing_new_replaces_nothing(tmp_path, read, between, expected):
    deliver(tmp_path, "in/a.jsonl", 1, 2)
    assert ids(Rig(tmp_path, pipeline(*between, read=read, mode="Replace")).run().run()) == expected


def test_an_idle_run_keeps_error_records_that_each_run_replaces(tmp_path):
    deliver(tmp_path, "in/a.jsonl", "1", "x")
    assert len(Rig(tmp_path, pipeline(TYPED, errors={"mode": "Replace"})).run().run().lines("rejects")) == 1


@pytest.mark.parametrize(
    ("between", "written", "read", "expected"),
    [
        ((), {"mode": "Replace"}, "All", [1, 2, 3]),
        ((), {"mode": "Replace"}, "New", [3]),
        ((), {"mode": "ReplacePartitions", "partitionBy": ["day"]}, "All", [1, 2, 3]),
        ((COUNT,), {"mode": "Replace"}, "All", [3]),
        ((COUNT,), {}, "New", [1, 2]),
    ],
)
def test_only_the_new_does_not_pass_for_the_whole_until_read_is_stated(
    tmp_path, between, written, read, expected
):
    deliver(tmp_path, "in/a.jsonl", 1, 2, day="mon")
    rig = Rig(tmp_path, pipeline(*between, **written)).run()
    before = ids(rig)
    deliver(tmp_path, "in/b.jsonl", 3, day="mon")

    report = refusal(rig)
    assert (report.reason, ids(rig)) == ("OnlyNewRecords", before)
    assert "set read: All on 'in'" in report.message

    rig.pipeline = pipeline(*between, read=read, **written)
    assert rig.engine().outcome == "Succeeded"
    assert ids(rig) == expected


def test_new_partitions_replace_nothing_and_are_let_through(tmp_path):
    deliver(tmp_path, "in/a.jsonl", 1, day="mon")
    rig = Rig(tmp_path, pipeline(mode="ReplacePartitions", partitionBy=["day"])).run()
    deliver(tmp_path, "in/b.jsonl", 2, day="tue")
    assert ids(rig.run()) == [1, 2]


def test_the_offsets_of_another_instance_do_not_make_a_first_run_a_later_one(tmp_path):
    for number in range(8):
        deliver(tmp_path, f"in/{number}.jsonl", number)
    by_id = {"groupBy": ["id"], "fields": [{"name": "n", "expr": "count(*)"}]}
    spec = pipeline({"type": "aggregate", "config": by_id})
    spec["stages"][0]["config"]["partitionedBy"] = ["id"]
    assert ids(Rig(tmp_path, spec).run(instances=2)) == [*range(8)]


def test_a_reset_reads_all_and_so_may_replace(tmp_path):
    deliver(tmp_path, "in/a.jsonl", 1)
    rig = Rig(tmp_path, pipeline(mode="Replace")).run()
    deliver(tmp_path, "in/b.jsonl", 2)
    assert ids(rig.run(reset=True)) == [1, 2]


@pytest.mark.parametrize("read", [None, "New"])
def test_news_from_one_of_two_origins_do_not_replace_both(tmp_path, read):
    deliver(tmp_path, "eu/a.jsonl", 1)
    deliver(tmp_path, "us/a.jsonl", 2)
    rig = Rig(tmp_path, pipeline(origins=("eu", "us"), read=read, mode="Replace")).run()
    deliver(tmp_path, "eu/a.jsonl", 3)
    assert (refusal(rig).reason, ids(rig)) == ("OnlyNewRecords", [1, 2])


def test_a_reference_that_is_read_whole_is_no_news_beside_stated_deliveries(tmp_path):
    deliver(tmp_path, "orders/a.jsonl", 1)
    deliver(tmp_path, "rates/a.jsonl", 2)
    spec = pipeline(origins=("orders", "rates"), read="New", mode="Replace")
    spec["stages"][1]["config"]["read"] = "All"
    assert ids(Rig(tmp_path, spec).run().run()) == [1, 2]


def test_a_glob_that_matches_nothing_is_no_empty_source_until_that_is_allowed(tmp_path):
    deliver(tmp_path, "in/a.jsonl", 1)
    rig = Rig(tmp_path, pipeline(read="All", path="{}/*.jsonl", mode="Replace")).run()
    shutil.rmtree(tmp_path / "in")

    report = refusal(rig)
    assert (report.reason, ids(rig)) == ("NoInput", [1])
    assert "allowNoFiles: true" in report.message

    rig.pipeline["stages"][0]["config"]["allowNoFiles"] = True
    assert ids(rig.run()) == []


def test_a_glob_that_matches_nothing_is_harmless_before_there_is_output(tmp_path):
    assert ids(Rig(tmp_path, pipeline(COUNT, read="All", path="{}/*.jsonl", mode="Replace")).run()) == [0]


@pytest.mark.parametrize("empty", [lambda file: file.unlink(), lambda file: file.write_text("")])
def test_an_empty_source_empties_the_output(tmp_path, empty):
    deliver(tmp_path, "in/a.jsonl", 1)
    rig = Rig(tmp_path, pipeline(read="All", mode="Replace")).run()
    empty(tmp_path / "in/a.jsonl")
    assert ids(rig.run()) == []


@pytest.mark.parametrize(("mode", "expected"), [("Replace", [1]), ("Append", [1, 1])])
def test_everything_is_not_appended_again_until_mode_is_stated(tmp_path, mode, expected):
    deliver(tmp_path, "in/a.jsonl", 1)
    rig = Rig(tmp_path, pipeline(read="All")).run()

    report = refusal(rig)
    assert (report.reason, report.stage, ids(rig)) == ("RepeatedRecords", "out", [1])
    assert f"mode: {mode}" in report.message

    rig.pipeline = pipeline(read="All", mode=mode)
    assert rig.engine().outcome == "Succeeded"
    assert ids(rig) == expected


def test_error_records_are_appended_again(tmp_path):
    deliver(tmp_path, "in/a.jsonl", "1", "x")
    assert len(Rig(tmp_path, pipeline(TYPED, read="All", mode="Replace")).run().run().lines("rejects")) == 2


def test_everything_may_be_appended_to_a_folder_of_the_runs_own_by_each_instance(tmp_path):
    for number in range(8):
        deliver(tmp_path, f"in/{number}.jsonl", number)
    spec = pipeline(read="All")
    spec["stages"][1]["config"]["path"] = "out/${run.id}"
    assert ids(Rig(tmp_path, spec).run(instances=2).run(instances=2)) == sorted([*range(8)] * 2)


def test_a_first_run_may_add_to_the_folder_of_another_job(tmp_path):
    deliver(tmp_path, "in/a.jsonl", 1)
    Rig(tmp_path, pipeline(read="All"), lineage="other").run()
    rig = Rig(tmp_path, pipeline(read="All"))
    rig.use_state("second")
    assert ids(rig.run()) == [1, 1]


def test_without_a_state_folder_the_output_tells_of_the_run_before(tmp_path):
    deliver(tmp_path, "in/a.jsonl", 1)
    reports = []
    for name in ("first", "second"):
        rig = Rig(tmp_path, pipeline(read="All"), lineage=name)
        rig.use_state(name)
        launch = rig.grant()
        launch = launch.but(plan=launch.plan.but(ephemeral=True))
        reports.append(run_engine(launch, rig.store, rig.mounts, threading.Event()))
    assert ([each.reason for each in reports], ids(rig)) == ([None, "RepeatedRecords"], [1])


@pytest.mark.parametrize(
    ("between", "lines"),
    [
        ((TYPED,), '{"id": "x"}\n'),
        ((TYPED | {"onError": "Discard"},), '{"id": "x"}\n'),
        ((TYPED, COUNT), '{"id": "x"}\n'),
        ((only("id <> '0'"), TYPED), '{"id": "x"}\n{"id": "0"}\n'),
        ((TYPED,), '{"id": "x"}\nbroken\n'),
        ((), "broken\n"),
    ],
)
def test_a_run_whose_records_are_all_rejected_replaces_nothing(tmp_path, between, lines):
    deliver(tmp_path, "in/a.jsonl", "1")
    rig = Rig(tmp_path, pipeline(*between, read="All", mode="Replace")).run()
    before = ids(rig)
    (tmp_path / "in/a.jsonl").write_text(lines)
    assert (refusal(rig).reason, ids(rig)) == ("AllRejected", before)


def test_a_filter_that_matches_nothing_empties_the_output_also_beside_a_bad_record(tmp_path):
    deliver(tmp_path, "in/a.jsonl", "1")
    rig = Rig(tmp_path, pipeline(TYPED, only("id < 5"), read="All", mode="Replace")).run()
    deliver(tmp_path, "in/a.jsonl", "7", "x")
    assert ids(rig.run()) == []


def test_a_table_whose_records_are_all_rejected_is_not_hidden_by_another(tmp_path):
    TABLES["in"] = [
        labelled(pa.table({"id": [value]}), TableInfo(name=name)) for name, value in (("a", "1"), ("b", "x"))
    ]
    spec = pipeline(TYPED, mode="Replace")
    spec["stages"][0] = {"name": "in", "type": "test.emit"}
    report = refusal(Rig(tmp_path, spec))
    assert report.reason == "AllRejected"
    assert "every record of b " in report.message


@pytest.mark.parametrize("marks", [{"load": "2"}, {"starts_snapshot": True, "is_repeat": True}])
def test_a_table_is_not_copied_again_into_appended_files(tmp_path, marks):
    rows = pa.table({"id": [1], OP: ["insert"]})
    TABLES["in"] = [labelled(rows, TableInfo(name="t"))]
    spec = pipeline()
    spec["stages"][0] = {"name": "in", "type": "test.emit"}
    rig = Rig(tmp_path, spec).run()
    TABLES["in"].append(labelled(rows, TableInfo(name="t", **marks)))
    assert (refusal(rig).reason, ids(rig)) == ("RepeatedRecords", [1])


def errors_of(spec, **job):
    job = Job.model_validate({"metadata": {"name": "j"}, "spec": {"pipeline": {"name": "p"}, **job}})
    issues = check_job(job, PipelineSpec.model_validate(yaml.safe_load(yaml.safe_dump(spec))), {})
    return [each.code for each in issues if each.severity == "Error"]


@pytest.mark.parametrize("trigger", [{"schedule": {"cron": "@daily"}}, {"after": ["other"]}])
@pytest.mark.parametrize(
    ("spec", "codes"),
    [
        (pipeline(mode="Replace"), ["OnlyNewRecords"]),
        (pipeline(COUNT), ["OnlyNewRecords"]),
        (pipeline(read="All"), ["RepeatedRecords"]),
        (pipeline(), []),
        (pipeline(read="New", mode="Replace"), []),
        (pipeline(COUNT, read="All", mode="Replace"), []),
        (pipeline(read="All", mode="Append"), []),
        (pipeline(path="{}/${{run.date}}", mode="ReplacePartitions", partitionBy=["day"]), []),
    ],
)
def test_validation_refuses_what_the_second_run_would(spec, codes, trigger):
    assert (errors_of(spec, **trigger), errors_of(spec)) == (codes, [])
