"""A replica that applies what comes out of a pipeline equals that pipeline's result on the source."""

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.analysis.validate import validate_pipeline
from headrace.api.pipeline import PipelineSpec
from headrace.plugin.tables import table_of
from tests.support.engine import CAPTURED, Capture, captured, transform
from tests.support.stages import changes, of_table

POSITIVE = "{type: filter, config: {where: v > 0}}"


def replica(records):
    rows = {}
    for record in records:
        match record.pop("_hr_op"):
            case "truncate":
                rows.clear()
            case "delete":
                rows.pop(record["id"], None)
            case _:
                rows[record["id"]] = record
    return rows


def test_a_row_that_is_deleted_or_stops_matching_goes_from_the_replica(tmp_path):
    batch = changes(("insert", 1, 5), ("insert", 2, -5), ("update", 1, -1), ("delete", 3, None))
    stage = "{type: filter, config: {where: v > 0}, requiredFields: [v], preconditions: [v <> 0]}"
    result = transform(tmp_path, batch, stage)
    assert result.errors == []
    assert result.out == [
        {"id": 1, "v": 5, "note": "note 5", "_hr_op": "insert"},
        {"id": 1, "v": None, "note": None, "_hr_op": "delete"},
        {"id": 3, "v": None, "note": None, "_hr_op": "delete"},
    ]


edits = st.lists(st.tuples(st.integers(0, 3), st.none() | st.integers(-2, 4), st.integers(0, 9)), min_size=1)


@settings(max_examples=15)
@given(edits, st.integers(1, 6))
def test_replicas_behind_a_filter_and_a_route_stay_true(tmp_path_factory, drawn, size):
    source, log = {}, []
    for key, value, luck in drawn:
        op = (
            "truncate"
            if luck == 9
            else "delete"
            if value is None
            else "update"
            if key in source
            else "insert"
        )
        log.append((op, *{"truncate": (None, None), "delete": (key, None)}.get(op, (key, value))))
        source = replica({"_hr_op": op, "id": key, "v": v} for op, key, v in log)
    transform(
        tmp_path_factory.mktemp("replica"),
        changes(*log),
        POSITIVE,
        "{type: compute, config: {fields: [{name: v, expr: '12 // coalesce(v, 0)'}]}}",
        "{type: route, config: {lanes: [{name: big, where: v > 4}]}}",
        reads={"big": ["s2.big"], "small": ["s2.default"], "both": ["s2.big", "s2.default"]},
        batch={"size": size},
    )
    expected = {key: 12 // row["v"] for key, row in source.items() if row["v"] > 0}
    found = {
        name: {key: row["v"] for key, row in replica(captured(name)).items()}
        for name in ("big", "small", "both")
    }
    assert captured("errors") == []
    assert found == {
        "big": {key: v for key, v in expected.items() if v > 4},
        "small": {key: v for key, v in expected.items() if v <= 4},
        "both": expected,
    }


@pytest.mark.parametrize("method", ["Hash", "Hidden"])
def test_a_value_that_the_log_left_out_stays_absent_through_a_mask_and_a_rename(
    tmp_path, monkeypatch, method
):
    monkeypatch.setattr(Capture, "upserts", lambda *_: True)
    transform(
        tmp_path,
        changes(("update", 1, 0), absent=("note",), types=(("id", "int8"), ("note", "text"))),
        {
            "type": "mask",
            "config": {"fields": [{"name": "note", "method": method}]},
            "requiredFields": ["note"],
        },
        "{type: select, config: {rename: [{from: note, to: body}, {from: id, to: key}]}}",
    )
    table = table_of(CAPTURED["out"][0])
    assert (table.keys, table.absent, table.types) == (("key",), ("body",), (("key", "int8"),))


@pytest.mark.parametrize(
    ("stage", "reason"),
    [
        ("{type: filter, config: {where: note IS NULL}}", "ValueNotInLog"),
        ("{type: compute, config: {fields: [{name: both, expr: note || v}]}}", "ValueNotInLog"),
        ("{type: compute, config: {fields: [{name: id, expr: id + v}]}}", "KeyChanged"),
        ("{type: select, config: {drop: [id]}}", "KeyDropped"),
    ],
)
def test_what_would_corrupt_a_replica_ends_the_run(tmp_path, stage, reason):
    result = transform(tmp_path, changes(("update", 1, 0), absent=("note",)), stage)
    assert (result.report.reason, result.out) == (reason, [])


def test_a_load_of_no_records_still_reaches_the_destination(tmp_path):
    transform(tmp_path, changes(("insert", 1, -1), changelog=False, load="first"), POSITIVE)
    ((rows, load),) = [(batch.num_rows, table_of(batch).load) for batch in CAPTURED["out"]]
    assert (rows, load) == (0, "first")


@pytest.mark.parametrize(("metadata", "codes"), [([], ["ChangelogRefused"]), (["_hr_op"], [])])
def test_files_take_a_changelog_only_with_its_operations(metadata, codes):
    stages = [
        {"name": "in", "type": "test.emit", "config": {"changes": True}},
        {"name": "some", "type": "filter", "inputs": ["in"], "config": {"where": "v > 0"}},
        {
            "name": "out",
            "type": "files.write",
            "inputs": ["some"],
            "config": {"path": "out", "includeMetadata": metadata},
        },
        {"name": "bad", "type": "files.write", "inputs": ["*.errors"], "config": {"path": "bad"}},
    ]
    assert [
        issue.code for issue in validate_pipeline(PipelineSpec.model_validate({"stages": stages}))
    ] == codes


def told(stage):
    """Each change as its table, the first letter of its operation and its key, such as `a:d1`."""
    return [
        f"{table_of(batch).name}:{row['_hr_op'][0]}{row['id'] or ''}"
        for batch in CAPTURED.get(stage, [])
        for row in batch.to_pylist()
    ]


EDITS = [("insert", 1, 5), ("update", 1, 0), ("delete", 1, None), ("truncate", None, None)]
ALL_OF_A, ALL_OF_B = ["a:i1", "a:u1", "a:d1", "a:t"], ["b:i1", "b:u1", "b:d1", "b:t"]


@pytest.mark.parametrize(
    ("where", "passed"),
    [
        ("_hr_table = 'a'", ALL_OF_A),
        ("NOT (upper(_HR_TABLE) LIKE 'A%')", ALL_OF_B),
        ("_hr_table = 'a' AND v > 1", ["a:i1", "a:d1", "a:d1", "a:t"]),
        ("_hr_table = 'a' OR v > 9", [*ALL_OF_A, "b:d1", "b:d1", "b:t"]),
        ("CASE _hr_table WHEN 'b' THEN v >= 0 END", ALL_OF_B),
        ("_hr_op = 'delete'", ["a:d1", "b:d1"]),
        ("_hr_table = 'a' AND _hr_op <> 'delete' AND v > 1", ["a:i1", "a:t"]),
    ],
)
@pytest.mark.parametrize("kind", ["filter", "sql"])
def test_a_condition_on_metadata_selects_deletes_and_truncates_too(tmp_path, kind, where, passed):
    config = (
        {"where": where} if kind == "filter" else {"query": f'SELECT id, v + 1 AS w FROM "in" WHERE {where}'}
    )
    result = transform(
        tmp_path, [of_table("a", *EDITS), of_table("b", *EDITS)], {"type": kind, "config": config}
    )
    assert (result.report.outcome, told("out")) == ("Succeeded", passed)
    assert not [name for name in result.out[0] if name.startswith("_hr_") and name != "_hr_op"]


def routed(tmp_path, batches, *before, match="All"):
    lanes = [
        {"name": "one", "where": "_hr_table = 'a'"},
        {"name": "two", "where": "_hr_table < 'c' AND v > 1"},
    ]
    route, last = {"type": "route", "config": {"lanes": lanes, "match": match}}, f"s{len(before)}"
    reads = {name: [f"{last}.{name}"] for name in ("one", "two", "default")}
    assert transform(tmp_path, batches, *before, route, reads=reads).report.outcome == "Succeeded"


@pytest.mark.parametrize(
    "before", [[], ["{type: compute, config: {fields: [{name: _hr_table, expr: lower(_hr_table)}]}}"]]
)
@pytest.mark.parametrize(("match", "a_in_two"), [("First", []), ("All", ["a:i1", "a:d1", "a:d1", "a:t"])])
def test_each_lane_of_a_route_gets_only_its_tables(tmp_path, before, match, a_in_two):
    routed(tmp_path, [of_table(name, *EDITS) for name in "abc"], *before, match=match)
    assert told("one") == ALL_OF_A
    assert told("two") == [*a_in_two, "b:i1", "b:d1", "b:d1", "b:t"]
    assert told("default") == ["b:u1", "b:d1", "b:t", "c:i1", "c:u1", "c:d1", "c:t"]


def test_an_empty_load_reaches_only_the_lanes_that_select_its_table(tmp_path):
    routed(tmp_path, [of_table(name, changelog=False, load="first") for name in "abc"], match="First")
    loads = {lane: [table_of(each).name for each in CAPTURED[lane]] for lane in ("one", "two", "default")}
    assert loads == {"one": ["a"], "two": ["b"], "default": ["b", "c"]}


def test_stages_behind_a_filter_never_meet_the_tables_that_it_leaves_out(tmp_path):
    other = of_table("b", ("insert", 1, 1), changelog=False, load="first").drop_columns(["note"])
    transform(
        tmp_path,
        [of_table("a", ("insert", 1, 1), changelog=False, load="first"), other],
        "{type: filter, config: {where: \"_hr_table = 'a' AND note <> ''\"}}",
        "{type: mask, config: {fields: [{name: note, method: Hidden}]}}",
    )
    assert [(table_of(each).name, each["note"].to_pylist()) for each in CAPTURED["out"]] == [
        ("a", ["hidden"])
    ]


def test_lanes_that_meet_again_have_each_change_once(tmp_path):
    route = "{type: route, config: {lanes: [{name: big, where: v > 1}]}}"
    transform(tmp_path, of_table("a", *EDITS), route, reads={"out": ["s0.big", "s0.default"]})
    assert told("out") == ALL_OF_A


def test_what_is_computed_from_metadata_alone_has_a_value_for_deletes(tmp_path):
    query = 'SELECT id, upper(_hr_op) AS what FROM "in" WHERE v >= 0'
    result = transform(tmp_path, of_table("a", *EDITS), {"type": "sql", "config": {"query": query}})
    assert [row["what"] for row in result.out] == ["INSERT", "UPDATE", "DELETE", "TRUNCATE"]


def test_a_destination_that_says_nothing_of_values_left_out_is_given_none(tmp_path):
    result = transform(tmp_path, changes(("update", 1, 0), absent=("note",)))
    assert (result.report.reason, result.report.stage, result.out) == ("ValueNotInLog", "out", [])


LOG = "{type: postgres.read, config: {connection: db, tables: [{name: t, method: LogBased}]}}"
TABLE = "{type: postgres.read, config: {connection: db, tables: [{name: t, replicationKey: id}]}}"
FILES = "{type: files.read, config: {path: in}}"
COUNT = "{type: aggregate, config: {fields: [{name: total, expr: count(*)}]}}"
GROUPED = """{type: sql, config: {query: 'SELECT id, count(*) AS total FROM s0 GROUP BY id'}}"""


@pytest.mark.parametrize(
    ("above", "field", "problem"),
    [
        ([LOG], "_hr_position", None),
        ([LOG], "_hr_source", "files or messages"),
        ([TABLE], "_hr_table", None),
        ([TABLE], "_hr_op", "LogBased"),
        ([TABLE], "_hr_committed_at", "LogBased"),
        ([FILES, POSITIVE], "_hr_source", None),
        ([FILES], "_hr_table", "origin of tables"),
        ([FILES], "_hr_time", "eventTime"),
        (["{type: files.read, config: {path: in, eventTime: {field: at}}}"], "_hr_time", None),
        ([FILES, COUNT], "_hr_source", "'s1' makes new records"),
        ([TABLE, GROUPED, POSITIVE], "_hr_table", "'s1' makes new records"),
        (["{type: generate, config: {count: 1}}"], "_hr_source", "files or messages"),
    ],
)
@pytest.mark.parametrize(
    "last",
    [
        "{type: files.write, config: {path: out}}",
        "{type: mysql.write, config: {connection: out, table: t}}",
        "{type: kafka.write, config: {connection: out, topic: t}}",
        "{type: singer.write, config: {command: target}}",
        "{type: log, config: {}}",
    ],
)
def test_metadata_that_no_record_has_cannot_be_asked_for(above, field, problem, last):
    stages = [
        {"name": f"s{index}", "inputs": [f"s{index - 1}"] * bool(index), **yaml.safe_load(stage)}
        for index, stage in enumerate([*above, last])
    ]
    stages[-1]["config"]["includeMetadata"] = [field]
    issues = validate_pipeline(PipelineSpec.model_validate({"stages": stages}))
    assert [problem in each.message for each in issues if each.code == "UnknownMetadata"] == [True] * bool(
        problem
    )


def test_a_table_gets_no_column_that_only_another_has(tmp_path):
    batches = [of_table("a", *EDITS), of_table("b", *EDITS).drop_columns(["note", "v"])]
    transform(
        tmp_path,
        batches,
        "{type: convert, config: {fields: [{name: v, type: DOUBLE}]}}",
        "{type: select, config: {rename: [{from: note, to: body}]}}",
        "{type: route, config: {lanes: [{name: a, where: \"_hr_table = 'a'\"}]}}",
        reads={"out": ["s2.a", "s2.default"]},
    )
    columns = {table_of(each).name: each.column_names for each in CAPTURED["out"]}
    assert columns == {"a": ["id", "v", "body", "_hr_op"], "b": ["id", "_hr_op"]}


@pytest.mark.parametrize("size", [2, 9])
def test_only_the_last_version_of_a_row_decides_whether_it_stops_matching(tmp_path, monkeypatch, size):
    monkeypatch.setattr(Capture, "upserts", lambda *_: True)
    versions = [("", key, v) for key, v in [(1, 1), (1, 0), (2, 0), (2, 1), (3, 1), (None, 0)]]
    batch = changes(*versions, changelog=False).drop_columns(["_hr_op"])
    result = transform(tmp_path, batch, POSITIVE, batch={"size": size})
    assert [row["id"] for row in result.out if "_hr_op" in row] == [1]
    assert list(replica({"_hr_op": "update"} | row for row in result.out)) == [2, 3]


def test_a_query_that_unnests_passes_on_no_load_of_a_table_that_it_leaves_out(tmp_path):
    query = """SELECT id, unnest([v, v]) AS each FROM "in" WHERE _hr_table = 'a' AND v > 0"""
    loads = [of_table(name, ("insert", 1, 1), changelog=False, load="first") for name in "ab"]
    transform(tmp_path, loads, {"type": "sql", "config": {"query": query}})
    assert [(table_of(each).name, len(each)) for each in CAPTURED["out"]] == [("a", 2)]
