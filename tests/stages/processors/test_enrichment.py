"""`join` and `lookup`, and the lineage of the stages that combine records."""

import itertools
from decimal import Decimal

import pyarrow as pa
import pytest

from headrace.stages.processors.lookup import cache, processor
from tests.analysis.impact import builders as plan
from tests.stages.processors.harness import STOP, Trial, at, timed
from tests.support.engine import transform

BUSES = [{"id": 7, "depot": "north", "seats": 40}, {"id": 8, "depot": "east"}, {"id": 8, "depot": "west"}]
REPORTS = [{"n": 1, "bus": 8}, {"n": 2, "bus": 9}, {"n": 3, "bus": 7}, {"n": 4, "bus": None}]


def lookup(**options):
    return {"type": "lookup", "config": {"keys": [{"field": "bus", "column": "id"}], **options}}


def join(*required, **options):
    inputs = [
        {"name": name, "keys": ["k"], "required": each} for name, each in zip("ab", required, strict=True)
    ]
    return {"type": "join", "config": {"inputs": inputs, **options}}


def test_a_join_has_each_key_once_and_names_a_clash_after_its_input(tmp_path):
    scripts = {
        "a": [timed((1, 1, "left"), (2, 2, "alone"))],
        "b": [timed((3, "1", "right"), (4, "x", "odd"))],
    }
    assert Trial(tmp_path, join(False, False), scripts, {}).run().rows() == [
        {"t": at(1), "k": "1", "v": "left", "b_t": at(3), "b_v": "right"},
        {"t": at(2), "k": "2", "v": "alone", "b_t": None, "b_v": None},
        {"t": None, "k": "x", "v": None, "b_t": at(4), "b_v": "odd"},
    ]


@pytest.mark.parametrize("options", [{}, {"within": "1m"}])
def test_an_optional_input_may_have_no_record_at_all(options, tmp_path):
    fields = [{"name": "v", "input": "a"}, {"name": "other", "input": "b", "field": "v"}]
    trial = Trial(tmp_path, join(True, False, fields=fields, **options), {"a": [timed((1, "p", 5))], "b": []})
    assert trial.run().rows() == [{"v": 5, "other": None}]


def test_a_match_does_not_wait_for_the_interval_to_pass_but_a_miss_does(tmp_path):
    stage = {**join(True, False, within="1h"), "inputs": ["a", "b"]}
    trial = Trial(tmp_path, stage, {"a": [timed((1, "p", 1), (2, "q", 2), (3, "p", 3), (60, "r", 4)), STOP]})
    trial.rig.pipeline["stages"].append(
        {"name": "b", "type": "filter", "inputs": ["a"], "config": {"where": "v = 3"}}
    )
    trial.engine()
    assert trial.values("v", "b_v") == [(1, 3), (3, 3)]
    assert trial.run().values("v", "b_v") == [(1, 3), (3, 3), (2, None), (4, None)]


@pytest.mark.parametrize(
    ("options", "depots", "errors"),
    [
        ({}, [(2, None), (3, "north"), (4, None)], [("ManyMatches", 1)]),
        ({"onMultiple": "First"}, [(1, "east"), (2, None), (3, "north"), (4, None)], []),
        ({"onMissing": "Discard", "onMultiple": "All"}, [(1, "east"), (1, "west"), (3, "north")], []),
        (
            {"onMissing": "Error", "onMultiple": "Error"},
            [(3, "north")],
            [("ManyMatches", 1), ("NoMatch", 2), ("NoMatch", 4)],
        ),
        (
            {"fields": [{"name": "depot", "default": "it's lost"}], "onMultiple": "First"},
            [(1, "east"), (2, "it's lost"), (3, "north"), (4, "it's lost")],
            [],
        ),
    ],
)
def test_a_lookup_decides_on_missing_and_several_rows(options, depots, errors, tmp_path):
    result = transform(tmp_path, REPORTS, lookup(records=BUSES, **options))
    assert [(row["n"], row["depot"]) for row in result.out] == depots
    assert sorted((each["code"], each["record"]["n"]) for each in result.errors) == errors


def test_rows_that_agree_in_the_fields_taken_are_one_match(tmp_path):
    rows = [{"id": 8, "depot": "east", "seats": None, "since": each} for each in (1, 2)]
    result = transform(
        tmp_path, REPORTS[:1], lookup(records=rows, fields=[{"name": "depot"}, {"name": "seats"}])
    )
    assert (result.out, result.errors) == ([{"n": 1, "bus": 8, "depot": "east", "seats": None}], [])


@pytest.mark.parametrize(
    ("options", "numbers", "errors"), [({}, [3], 1), ({"onMultiple": "First"}, [1, 3], 0)]
)
def test_code_is_not_given_one_of_several_rows_that_differ(options, numbers, errors, tmp_path):
    code = "def transform(record, emit):\n    if lookups['buses'].get(record['bus']):\n        emit(record)"
    lookups = {"buses": {"records": [*BUSES, BUSES[0]], "keys": ["id"], **options}}
    result = transform(tmp_path, REPORTS, {"type": "python", "config": {"code": code, "lookups": lookups}})
    assert ([row["n"] for row in result.out], len(result.errors)) == (numbers, errors)


@pytest.mark.parametrize(("name", "reason"), [("depots.csv", "LookupFindsNoFile"), ("buses.csv", None)])
def test_a_lookup_needs_a_file_which_may_have_no_rows(name, reason, tmp_path):
    (tmp_path / name).write_text("id,depot\n")
    result = transform(tmp_path, REPORTS, lookup(file={"path": "buses*.csv"}, onMissing="Discard"))
    assert result.report.reason == reason


def test_a_lookup_reads_a_file_as_files_read_does_and_matches_numbers_with_text(tmp_path):
    (tmp_path / "buses.csv").write_text("\ufeffID;Seats\r\n7;40\r\nspare;2\r\n", encoding="utf-8")
    options = {"file": {"path": "buses.csv", "columnTypes": [{"name": "seats", "type": "DOUBLE"}]}}
    result = transform(tmp_path, REPORTS[2:], lookup(**options, fields=[{"name": "room", "column": "seats"}]))
    assert result.out == [{"n": 3, "bus": 7, "room": 40.0}, {"n": 4, "bus": None, "room": None}]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ('{"id": 7}\n{"id": \n', "buses.jsonl:2"),
        ('{"ident": 7}\n', "no column 'id'"),
        ('{"id": 7, "n": 1}\n', "'n' would overwrite a field"),
    ],
)
def test_a_lookup_does_not_go_on_with_wrong_rows(content, reason, tmp_path):
    (tmp_path / "buses.jsonl").write_text(content)
    result = transform(tmp_path, REPORTS, lookup(file={"path": "buses.jsonl"}))
    assert (result.report.outcome, result.out) == ("Failed", [])
    assert reason in result.report.message


def test_a_lookup_refreshes_and_never_uses_rows_that_are_too_old(tmp_path, monkeypatch):
    file, contents = tmp_path / "buses.jsonl", iter(['{"id": 7, "depot": "new"}\n', "{broken\n"])
    file.write_text('{"id": 7, "depot": "old"}\n')
    # Each reading of the clock is a second later, so the rows are due at every third batch.
    monkeypatch.setattr(cache, "monotonic", itertools.count().__next__)
    matches = processor.Enricher._matches

    def match_and_edit(self, batch, fields):
        if batch["n"][0].as_py() in (0, 3):
            file.write_text(next(contents))
        return matches(self, batch, fields)

    monkeypatch.setattr(processor.Enricher, "_matches", match_and_edit)
    records = pa.table({"n": range(7), "bus": [7] * 7})
    result = transform(tmp_path, records, lookup(file={"path": file.name}, refresh="3s"), batch={"size": 1})
    assert [row["depot"] for row in result.out][:3] == ["old", "new", "new"]
    assert (result.report.reason, result.report.retryable) == ("LookupStale", True)


WINDOW = {"type": "Tumbling", "size": "1m"}
KEYS = [{"name": "s0", "keys": ["id"]}, {"name": "s1", "keys": ["id"]}]


@pytest.mark.parametrize(
    "stages",
    [
        [plan.stage("dedupe", keys=["total"])],
        [
            plan.stage(
                "aggregate", window=WINDOW, fields=[{"name": "x", "expr": "max(total + epoch(window_end))"}]
            )
        ],
        [plan.stage("sql", query="SELECT id FROM s0 WHERE total > 1")],
        [plan.stage("sql", query="SELECT sum(total) FROM tumble(s0, INTERVAL 1 HOUR) GROUP BY window_start")],
        [plan.stage("sql", query="SELECT avg(total) OVER (ORDER BY _hr_time ROWS 2 PRECEDING) FROM s0")],
        [plan.stage("lookup", records=[{"total": 1}], keys=[{"field": "total"}])],
        [
            plan.read("other"),
            {
                **plan.stage("join", inputs=KEYS, fields=[{"name": "total", "input": "s0"}]),
                "inputs": ["s0", "s1"],
            },
        ],
    ],
    ids=["dedupe", "windows", "filter", "grouped", "sliding", "lookup", "join"],
)
def test_plan_knows_which_columns_a_stage_needs(stages):
    stages = [{**each, "inputs": []} if each["type"] == "files.read" else each for each in stages]
    reader = plan.job("reader", plan.read("orders", eventTime={}), *stages, plan.write("report"))

    def writer(*names):
        columns = plan.columns(**dict.fromkeys(names, "BIGINT"))
        return plan.job("writer", plan.read("raw", columns=columns), plan.write("orders"))

    before = [writer("id", "total", "note"), reader]
    assert list(plan.verdicts(before, [writer("id", "note"), reader]).values()) == [["reader"]]
    assert ["reader"] not in plan.verdicts(before, [writer("id", "total"), reader]).values()


def test_plan_knows_that_a_lookup_reads_its_file():
    stage = plan.stage(
        "lookup",
        file={"connection": "lake", "path": "buses"},
        keys=[{"field": "id"}],
        fields=[{"name": "depot"}],
    )
    reader = plan.job("reader", plan.read("reports"), stage, plan.write("report"))

    def writer(*names):
        columns = plan.columns(**dict.fromkeys(names, "BIGINT"))
        return plan.job("writer", plan.read("raw", columns=columns), plan.write("buses"))

    before = [writer("id", "depot", "note"), reader]
    assert list(plan.verdicts(before, [writer("id", "note"), reader]).values()) == [["reader"]]
    assert ["reader"] not in plan.verdicts(before, [writer("id", "depot"), reader]).values()


def test_a_whole_number_is_the_same_key_after_its_field_has_met_a_fraction(tmp_path):
    batches = [pa.table({"bus": [7]}), pa.table({"bus": [7.0, 7.5]})]

    def values(name, stage):
        return [row[name] for row in Trial(tmp_path / name, stage, {"a": batches}, origin={}).run().rows()]

    assert values("bus", {"type": "dedupe", "config": {"keys": ["bus"]}}) == [7, 7.5]
    assert values("depot", lookup(records=[{"id": "7", "depot": "north"}])) == ["north", "north", None]
    hashing = {"type": "mask", "config": {"fields": [{"name": "bus", "method": "Hash"}]}}
    hashes = Trial(tmp_path / "mask", hashing, {"a": batches}, origin={}).run().values("bus")
    assert hashes[0] == hashes[1] != hashes[2]


def test_a_record_is_still_a_duplicate_after_its_struct_has_gained_a_member(tmp_path):
    later = [{"k": {"a": 1, "b": None}}, {"k": {"a": 1, "b": 2}}, {"k": None}]
    batches = [pa.table({"k": [{"a": 1}]}), pa.Table.from_pylist(later)]
    trial = Trial(tmp_path, {"type": "dedupe"}, {"a": batches}, origin={}).run()
    assert trial.values("k") == [({"a": 1},), ({"a": 1, "b": 2},), (None,)]


@pytest.mark.parametrize(
    ("buses", "known", "matches"),
    [
        (["007", "7.0", " +7", "70", "7.4", "-7", "7x"], 7, 3),
        (["000", "0.0", ""], 0, 2),
        ([7, 70], "007", 1),
        ([Decimal("7.00"), Decimal("7.01")], "7", 1),
        ([7.0, 7.4], 7, 1),
        (["7", "007", "7.0"], "7", 1),
    ],
)
def test_text_beside_a_number_matches_by_its_value(buses, known, matches, tmp_path):
    found = transform(tmp_path, pa.table({"bus": buses}), lookup(records=[{"id": known, "depot": "north"}]))
    assert [each["depot"] for each in found.out] == ["north"] * matches + [None] * (len(buses) - matches)
