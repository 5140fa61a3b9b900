"""A stage that reads a field which is not there fails before the offsets move."""

import json
import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from headrace.analysis.validate import validate_pipeline
from headrace.plugin.tables import TABLE, TableInfo, with_table
from tests.analysis import builders
from tests.support.engine import Rig, transform

READERS = {
    "filter": "{type: filter, config: {where: \"NAME = 'paid'\"}}",
    "route": "{type: route, config: {lanes: [{name: all, where: NAME > ''}, {name: rest, where: 'true'}]}}",
    "precondition": "{type: sql, preconditions: [NAME > ''], onError: Discard, config: {query: FROM a}}",
    "required": "{type: sql, requiredFields: [NAME], onError: Discard, config: {query: FROM a}}",
    "compute": "{type: compute, config: {fields: [{name: v, expr: upper(NAME)}]}}",
    "convert": "{type: convert, config: {fields: [{name: NAME, type: VARCHAR}]}}",
    "select": "{type: select, config: {keep: [id, NAME]}}",
    "dedupe": "{type: dedupe, config: {keys: [id, NAME]}}",
    "lookup": "{type: lookup, config: {records: [{k: paid}], keys: [{field: NAME, column: k}]}}",
    "nested": "{type: sql, config: {query: \"FROM (FROM a) WHERE NAME = 'paid'\"}}",
    "unnest": "{type: sql, config: {query: \"SELECT id FROM a, unnest([1]) t(u) WHERE NAME = 'paid'\"}}",
    "window": "{type: aggregate, config: {window: {type: Tumbling, size: 1ms}, groupBy: [id, NAME], "
    "closeAtEnd: true, fields: [{name: total, expr: count(*)}]}}",
    "join": "{type: join, inputs: [a, b], config: {within: 1h, closeAtEnd: true, "
    "inputs: [{name: a, keys: [id, NAME]}, {name: b, keys: [id, status]}]}}",
    "query": '{type: sql, inputs: [a, b], config: {closeAtEnd: true, query: "SELECT a.id FROM a JOIN b ON '
    'a.id = b.id AND a.NAME = b.status AND a._hr_time = b._hr_time"}}',
}


def pipeline(kind, name="status", **origin):
    stage = {"name": "it", "inputs": ["a"], **yaml.safe_load(READERS[kind].replace("NAME", name))}
    stages = [{"name": "a", "type": "files.read", "config": {"path": "in", "eventTime": {}, **origin}}, stage]
    if "b" in stage["inputs"]:
        copied = [{"name": "status", "expr": "'paid'"}]
        stages.append({"name": "b", "type": "compute", "inputs": ["a"], "config": {"fields": copied}})
    if kind == "route":
        stages.append({"name": "rest", "type": "discard", "inputs": ["it.rest"]})
    lane = "it.all" if kind == "route" else "it"
    writing = {"path": "out", "mode": "Append"}
    return {"stages": [*stages, {"name": "out", "type": "files.write", "inputs": [lane], "config": writing}]}


def land(rig, name, *records):
    (folder := rig.folder / "in").mkdir(exist_ok=True)
    rows = [records[0], *(each.values() for each in records)]
    lines = [",".join(map(str, row)) for row in rows] if name.endswith("csv") else map(json.dumps, records)
    (folder / name).write_text("".join(f"{line}\n" for line in lines))
    return rig


def attempt(rig):
    rig.arrange(new_run=True)
    return rig.engine()


def ids(rig):
    return sorted(each["id"] for each in rig.lines("out"))


@pytest.mark.parametrize("kind", READERS)
def test_a_misspelt_field_fails_and_its_correction_loses_nothing(kind, tmp_path):
    rig = land(Rig(tmp_path, pipeline(kind)), "1.csv", {"id": 1, "status": "paid"})
    # Another key would not fit what `dedupe` holds.
    before = [] if kind == "dedupe" else ids(rig.run())
    land(rig, "2.csv", {"id": 2, "status": "paid"}).pipeline = pipeline(kind, "stauts")
    report = attempt(rig)
    assert (report.reason, report.stage, ids(rig)) == ("UnknownField", "it", before)
    assert "'stauts'" in report.message
    rig.pipeline = pipeline(kind)
    assert ids(rig.run()) == [1, 2]


@pytest.mark.parametrize("extension", ["csv", "jsonl"])
@pytest.mark.parametrize("kind", ["filter", "compute", "dedupe", "join"])
def test_a_field_that_a_later_file_renames_fails(kind, extension, tmp_path):
    rig = land(Rig(tmp_path, pipeline(kind)), f"1.{extension}", {"id": 1, "status": "paid"}).run()
    report = attempt(land(rig, f"2.{extension}", {"id": 2, "state": "paid"}))
    assert (report.reason, f"2.{extension}" in report.message, ids(rig)) == ("UnknownField", True, [1])
    assert ids(land(rig, f"2.{extension}", {"id": 2, "status": "paid"}).run()) == [1, 2]


def test_a_field_that_all_files_rename_fails_where_each_run_reads_them_all(tmp_path):
    rig = land(Rig(tmp_path, pipeline("filter", read="All")), "1.csv", {"id": 1, "status": "paid"}).run()
    assert attempt(land(rig, "1.csv", {"id": 1, "state": "paid"})).reason == "UnknownField"


@pytest.mark.parametrize("later", [{"id": 2}, {"id": 2, "state": "paid"}])
@pytest.mark.parametrize("is_typed", [True, False])
def test_a_declared_field_may_be_lacking(later, is_typed, tmp_path):
    rig = land(Rig(tmp_path, pipeline("dedupe")), "1.csv", {"id": 1, "status": "paid"}).run()
    assert attempt(land(rig, "2.csv", later, later)).reason == "UnknownField"
    typed = pipeline("dedupe", columnTypes=[{"name": "status", "type": "VARCHAR"}])
    rig.pipeline = typed if is_typed else pipeline("dedupe") | {"optionalFields": ["status"]}
    if is_typed and "state" in later:
        # A type does not say that a field may go as another comes.
        assert (attempt(rig).reason, ids(rig)) == ("UnknownField", [1])
        rig.pipeline = typed | {"optionalFields": ["status"]}
    assert ids(rig.run()) == [1, 2, 2]


@pytest.mark.parametrize(("optional", "reason"), [("a.zip", None), ("A", None), ("a.town", "UnknownField")])
def test_a_member_may_be_optional(optional, reason, tmp_path):
    stage = "{type: filter, config: {where: a.zip IS NULL}}"
    assert transform(tmp_path, [{"a": {"x": 1}}], stage, optionalFields=[optional]).report.reason == reason


def test_null_keys_are_duplicates_where_the_stage_says_so(tmp_path):
    stage = "{type: dedupe, config: {keys: [k], nullsMatch: true}}"
    assert transform(tmp_path, [{"k": None}, {"k": 1}, {"k": None}], stage).out == [{"k": None}, {"k": 1}]


@pytest.mark.parametrize("read", ["New", "All"])
def test_sparse_json_and_idle_runs_pass(read, tmp_path):
    rig = Rig(tmp_path, pipeline("compute", read=read))
    land(rig, "1.jsonl", {"id": 1, "status": "paid"}, {"id": 2}).run()
    (tmp_path / "in/1.jsonl").unlink()
    rig.run()
    assert ids(land(rig, "2.jsonl", {"id": 3, "note": "new"}).run()) == [1, 2, 3]


def test_a_sparse_field_that_is_renamed_is_missed_once_that_cannot_be_chance(tmp_path):
    rig = Rig(tmp_path, pipeline("filter"))
    land(rig, "1.jsonl", {"id": 1, "status": "paid"}, {"id": 2}).run()
    land(rig, "2.jsonl", *({"id": number, "state": "paid"} for number in range(3, 23)))
    rig.arrange(new_run=True)
    assert (rig.engine().reason, rig.totals.in_) == ("UnknownField", 2)


def test_a_continuous_job_fails_at_its_first_checkpoint(tmp_path):
    rig = land(Rig(tmp_path, pipeline("filter", "stauts", follow=True)), "1.csv", {"id": 1, "status": "paid"})
    deadline = threading.Timer(60, (stop := threading.Event()).set)
    deadline.start()
    report = rig.engine(stop=stop)
    deadline.cancel()
    assert (report.reason, stop.is_set(), rig.totals.in_) == ("UnknownField", False, 0)


def test_a_misspelt_partition_fails(tmp_path):
    rig = land(Rig(tmp_path, pipeline("compute")), "1.csv", {"id": 1, "status": "paid"})
    rig.pipeline["stages"][-1]["config"]["partitionBy"] = ["stauts"]
    assert (attempt(rig).reason, list(tmp_path.glob("out/*/[!.]*"))) == ("UnknownField", [])


def rows(table, **values):
    return with_table(pa.Table.from_pylist([{**values, TABLE: table}]), TableInfo(name=table))


@pytest.mark.parametrize(
    ("tables", "reason"),
    [
        ([rows("staff", id=1), rows("orders", id=2, total=3)], None),
        ([rows("staff", id=1), rows("orders", id=2, amount=3)], "UnknownField"),
        (
            [rows("staff", id=1), rows("orders", id=2, total=3), rows("orders", id=3, amount=3)],
            "UnknownField",
        ),
    ],
    ids=["in one table", "in none", "renamed"],
)
def test_one_of_many_tables_must_have_the_field_and_keep_it(tables, reason, tmp_path):
    stage = "{type: filter, config: {where: total IS DISTINCT FROM 0}}"
    assert transform(tmp_path, tables, stage).report.reason == reason


def test_a_stage_that_no_record_reaches_needs_no_field(tmp_path):
    stages = ["{type: filter, config: {where: id > 5}}", "{type: filter, config: {where: refund > 0}}"]
    assert transform(tmp_path, [{"id": 1}], *stages).report.outcome == "Succeeded"


@pytest.mark.parametrize(
    ("conditions", "is_valid"),
    [
        (["a > 1", "TRUE"], True),
        (["a IS NOT NULL", "a is null"], True),
        (["a > 1", "(a>1) IS NOT TRUE"], True),
        (["a > 1", "a <= 1"], False),
        (["a > 1", "NOT (a > 1)"], False),
    ],
)
def test_a_default_lane_needs_a_reader_unless_no_record_can_reach_it(conditions, is_valid):
    lanes = [{"name": name, "where": each} for name, each in zip("pq", conditions, strict=True)]
    spec = builders.pipeline(
        builders.source(),
        builders.stage("r", "route", "in", config={"lanes": lanes}),
        builders.sink("r.p", "r.q"),
    )
    assert [each.code for each in validate_pipeline(spec)] == ([] if is_valid else ["UnreadLane"])


@pytest.mark.parametrize(("name", "reason"), [("total", None), ("slaary", "UnknownField")])
def test_a_table_that_has_sent_nothing_may_be_the_one_with_the_field(name, reason, tmp_path):
    tables = [rows("staff", salary=1), rows("orders", total=3).slice(0, 0)]
    stage = {"type": "filter", "config": {"where": f"{name} IS NULL"}}
    assert transform(tmp_path, tables, stage).report.reason == reason


@pytest.mark.parametrize("extension", ["csv", "jsonl"])
@pytest.mark.parametrize("kind", ["filter", "convert"])
def test_files_from_before_a_rename_fail_a_stage_that_reads_the_new_name(kind, extension, tmp_path):
    rig = Rig(tmp_path, pipeline(kind, "state", read="All"))
    land(
        land(rig, f"1.{extension}", {"id": 1, "status": "paid"}), f"2.{extension}", {"id": 2, "state": "paid"}
    )
    report = attempt(rig)
    assert (report.reason, "coalesce(state, " in report.message, ids(rig)) == ("UnknownField", True, [])
    rig.pipeline = pipeline("filter", "coalesce(state, status)", read="All")
    rig.pipeline["optionalFields"] = ["state", "status"]
    assert ids(rig.run()) == [1, 2]


def test_a_rename_is_also_noticed_where_the_old_name_is_not_read(tmp_path):
    columns = [{"name": "id", "type": "BIGINT"}, {"name": "kind", "type": "VARCHAR"}]
    rig = Rig(tmp_path, pipeline("filter", "kind", read="All", columns=columns))
    land(land(rig, "1.csv", {"id": 1, "status": "paid"}), "2.csv", {"id": 2, "kind": "paid"})
    assert (attempt(rig).reason, ids(rig)) == ("UnknownField", [])


def test_a_field_that_only_comes_late_is_null_in_the_files_before_it(tmp_path):
    rig = Rig(tmp_path, pipeline("filter", read="All"))
    assert ids(land(land(rig, "1.csv", {"id": 1}), "2.csv", {"id": 2, "status": "paid"}).run()) == [2]


def test_a_header_from_before_its_writer_left_it_out_is_no_record(tmp_path):
    columns = [{"name": name, "type": "VARCHAR"} for name in ("id", "status")]
    rig = Rig(tmp_path, pipeline("select", read="All", header=False, columns=columns))
    land(rig, "1.csv", {"id": 1, "status": "paid"})
    (tmp_path / "in/2.csv").write_text("2,paid\n")
    assert ids(rig.run()) == ["1", "2"]


def test_a_number_that_became_text_is_not_ordered_as_text(tmp_path):
    (tmp_path / "in").mkdir()
    for id_, value in enumerate(["9", 10]):
        pq.write_table(pa.table({"id": [id_], "status": [value]}), tmp_path / f"in/{id_}.parquet")
    report = attempt(rig := Rig(tmp_path, pipeline("route", read="All")))
    assert ("columnTypes" in (report.message or ""), ids(rig)) == (True, [])


@pytest.mark.parametrize(
    ("later", "glob"),
    [
        ({"format": "csv"}, "*.csv"),
        ({"partitionBy": ["status"]}, "*/*"),
        ({"compression": "gzip"}, "*.jsonl"),
    ],
)
def test_a_glob_must_not_leave_out_what_its_writer_wrote_in_another_layout(later, glob, tmp_path):
    writing = pipeline("select")
    writer = land(Rig(tmp_path, writing), "1.csv", {"id": 1, "status": "paid"}).run()
    writing["stages"][-1]["config"] |= later
    land(writer, "2.csv", {"id": 2, "status": "paid"}).run()
    (tmp_path / "reader").mkdir()
    reader = Rig(tmp_path / "reader", pipeline("filter", path=f"{tmp_path}/out/{glob}", read="All"))
    assert (attempt(reader).reason, ids(reader)) == ("MixedLayouts", [])
    reader.pipeline = pipeline("filter", path=f"{tmp_path}/out", read="All")
    assert ids(reader.run()) == [1, 2]
