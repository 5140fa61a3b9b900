import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from headrace.stages.connectors.singer.schemas import type_of
from tests.stages.singer.harness import activate, calls, infos, record, schema, script, state, tap
from tests.support.engine import captured
from tests.support.waiting import eventually


def ids():
    return [each["id"] for each in captured("out")]


def catalog(*messages, **about):
    return {
        "streams": [
            {
                "tap_stream_id": f"db-{each['stream']}",
                "stream": each["stream"],
                "schema": each["schema"],
                "metadata": [{"breadcrumb": [], "metadata": about}],
            }
            for each in messages
        ]
    }


@pytest.mark.parametrize(
    ("json_schema", "expected"),
    [
        ({"type": ["null", "integer"], "minimum": -(2**63), "maximum": 2**63 - 1}, "BIGINT"),
        ({"type": "integer", "maximum": 2**64 - 1}, "DECIMAL(38,0)"),
        ({"type": "number", "multipleOf": 0.01, "maximum": 1e8, "exclusiveMaximum": True}, "DECIMAL(38,2)"),
        ({"type": "number", "multipleOf": 1e-38, "maximum": 1e62}, "VARCHAR"),
        ({"type": ["integer", "number"]}, "DOUBLE"),
        ({"type": "string", "format": "singer.decimal"}, "VARCHAR"),
        ({"anyOf": [{"type": "string", "format": "date"}, {"type": "null"}]}, "DATE"),
        ({"anyOf": [{"type": "string", "format": "date-time"}, {"type": "string"}]}, "VARCHAR"),
        ({"type": ["string", "array"]}, "JSON"),
        ({}, "JSON"),
        (True, "JSON"),
    ],
)
def test_a_schema_gives_a_type_that_holds_all_its_values(json_schema, expected):
    assert type_of(json_schema) == expected


def test_values_arrive_exactly_and_those_that_cannot_are_error_records(tmp_path):
    fields = schema(
        price={"type": "number", "multipleOf": 1e-20},
        ratio="number",
        at={"type": "string", "format": "date-time"},
        day={"type": "string", "format": "date"},
        tags="array",
        ID="string",
    )
    raw = '{"type": "RECORD", "stream": "s", "record": {%s}}'
    exact = (
        '"id": 9007199254740993, "price": 123.45600000000000000001, "ratio": 0.1, "tags": [1, {"a": null}]'
    )
    rig = tap(
        tmp_path,
        fields,
        raw % f'{exact}, "at": "2026-01-01T01:00:00.614+02:00", "day": "2026-02-03", "ID": "\\u2028"',
        record(2.5),
        raw % '"id": 3, "ratio": 0.12345678901234567890123',
        record(4, at="yesterday"),
        record(5, ratio=float("inf")),
        errors=True,
    ).run()
    first, last = captured("out")
    assert first == {
        "id": 9007199254740993,
        "price": Decimal("123.45600000000000000001"),
        "ratio": 0.1,
        "at": datetime(2025, 12, 31, 23, 0, 0, 614000, UTC),
        "day": date(2026, 2, 3),
        "tags": [1, {"a": None}],
        "ID_2": "\u2028",
    }
    assert (last["id"], last["ratio"]) == (5, float("inf"))
    assert [each["message"].split("'")[1] for each in captured("errors")] == ["id", "ratio", "at"]
    assert (rig.totals.out, rig.totals.errors) == (2, 3)


def test_streams_are_tables_and_a_schema_may_change(tmp_path):
    steps = [schema("a"), schema("b", keys=[]), record(1, "a"), record(2, "b"), schema("a", note="string")]
    tap(tmp_path, *steps, record(3, "a", note="x")).run()
    assert captured("out") == [{"id": 1}, {"id": 3, "note": "x"}, {"id": 2}]
    assert [(each.name, each.keys) for each in infos()] == [("a", ("id",)), ("a", ("id",)), ("b", ())]


def test_a_type_may_be_in_any_case(tmp_path):
    steps = [each | {"type": each["type"].lower()} for each in (schema(), record(1), state({"n": 1}))]
    tap(tmp_path, *steps).run().run()
    assert (ids(), calls(tmp_path)[-1]["state"]) == ([1, 1], '{"n":1}')


@pytest.mark.parametrize("start", [[], [schema()], [schema() | {"schema": {"type": "object"}}]])
def test_fields_that_no_schema_has_are_read_and_keep_their_types(tmp_path, start):
    records = [record(1, n=1, tags=["a"], pin=7), record(2, n=2.5, ok=True)]
    streams = [{"name": "s", "excludeColumns": ["pin"]}]
    rig = tap(tmp_path, *start, *records, errors=True, streams=streams).run()
    assert captured("out") == [
        {"id": 1, "n": 1.0, "tags": ["a"], "ok": None},
        {"id": 2, "n": 2.5, "tags": None, "ok": True},
    ]
    script(tmp_path, *start, record(3, n="many"), record(4, n=4))
    rig.run()
    assert (ids(), len(captured("errors"))) == ([4], 1)


def test_a_masked_field_that_comes_under_a_name_outside_the_schema_stops_the_run(tmp_path):
    rig = tap(tmp_path, schema(email="string"), record(1, **{"E-Mail": "ann@example.com"}))
    mask = {"fields": [{"name": "email", "method": "Hash"}]}
    rig.pipeline["stages"][1]["inputs"] = ["hide"]
    rig.pipeline["stages"].append({"name": "hide", "type": "mask", "inputs": ["in"], "config": mask})
    assert (rig.engine().reason, captured("out")) == ("MaskMatchesNothing", [])


def test_the_next_run_starts_from_the_exact_last_state(tmp_path):
    last = '{"z":123456789012345678901234567890,"a":null,"f":1.10}'
    steps = [schema(), record(1), state({"early": 1}), f'{{"type": "STATE", "value": {last}}}']
    tap(tmp_path, *steps, initialState={"from": "elsewhere"}).run().run().run(reset=True)
    initial = '{"from": "elsewhere"}'
    assert [each["state"] for each in calls(tmp_path)] == [initial, last, initial]


def test_read_all_forgets_the_state(tmp_path):
    tap(tmp_path, state({"n": 1}), read="All").run().run()
    assert [each.get("state") for each in calls(tmp_path)] == [None, None]


def test_resetting_one_table_drops_only_its_bookmark(tmp_path):
    rig = tap(tmp_path, state({"bookmarks": {"a": {"n": 1}, "b": {"n": 2}}})).run()
    rig.job = {"resetTables": {"a": "again"}}
    rig.run().run()
    assert [list(json.loads(each["state"])["bookmarks"]) for each in calls(tmp_path)[1:]] == [
        ["b"],
        ["a", "b"],
    ]


def test_a_state_is_not_kept_when_the_records_before_it_are_not(tmp_path):
    rig = tap(tmp_path, schema(), record("one"), state({"n": 1}))
    assert rig.engine().reason == "BadRecord"
    script(tmp_path)
    rig.run()
    assert "state" not in calls(tmp_path)[-1]


def test_a_quiet_tap_is_checkpointed_and_can_be_drained(tmp_path):
    rig, stop = tap(tmp_path, schema(), record(1), state({"n": 1}), ["hang"]), threading.Event()
    with ThreadPoolExecutor() as pool:
        report = pool.submit(rig.engine, stop=stop, store=rig.open_store())
        try:
            eventually(ids)
        finally:
            stop.set()
    assert (report.result().outcome, rig.totals.out) == ("Drained", 1)
    script(tmp_path)
    rig.run()
    assert calls(tmp_path)[-1]["state"] == '{"n":1}'


def test_follow_runs_the_tap_again_from_its_state(tmp_path):
    rig, stop = tap(tmp_path, state({"n": 1}), follow=True, pollInterval="10ms"), threading.Event()
    with ThreadPoolExecutor() as pool:
        report = pool.submit(rig.engine, stop=stop)
        try:
            eventually(lambda: len(calls(tmp_path)) > 1)
        finally:
            stop.set()
    assert (report.result().outcome, calls(tmp_path)[1]["state"]) == ("Drained", '{"n":1}')


def test_only_one_instance_runs_the_tap(tmp_path):
    tap(tmp_path, schema(), record(1)).run(instances=2)
    assert ids() == [1]


FULL = [{"name": "s", "method": "FullTable"}]


def test_each_version_of_a_full_table_is_one_load_and_an_empty_one_too(tmp_path):
    steps = [schema(), activate(1), record(1, version=1), record(2, version=1), activate(1)]
    rig = tap(tmp_path, *steps, streams=FULL).run()
    (first,) = {each.load for each in infos()}
    assert first and ids() == [1, 2]
    script(tmp_path, schema(), activate(2))
    rig.run()
    (second,) = {each.load for each in infos()}
    assert second not in (None, first) and ids() == []


def test_a_tap_that_fails_inside_a_load_leaves_no_state(tmp_path):
    rig = tap(
        tmp_path, schema(), record(1, version=1), state({"n": 1}), ["hang"], streams=FULL, idleTimeout="2s"
    )
    assert rig.engine().reason == "ProgramHung"
    assert rig.totals.out == 0


@pytest.mark.parametrize(
    "options",
    [
        {"streams": [{"name": "s", "replicationKey": "id"}], "initialState": {"bookmarks": {"s": {"id": 5}}}},
        {"streams": FULL, "initialState": {"bookmarks": {"s": {"version": 7, "xmin": 5}}}},
    ],
    ids=["incremental", "resumed"],
)
def test_a_sync_that_another_runner_began_does_not_replace_the_table(tmp_path, options):
    tap(tmp_path, schema(), activate(7), record(6, version=7), activate(7), **options).run().run()
    assert [each.load for each in infos()] == [None, None]


def test_deleted_at_makes_a_delete_of_a_log_based_record(tmp_path):
    steps = [
        schema(name="string", _sdc_deleted_at="string"),
        record(1, name="a", _sdc_deleted_at=None),
        record(1, name="a", _sdc_deleted_at="2026-01-01T00:00:00Z"),
    ]
    tap(tmp_path, *steps, streams=[{"name": "s", "method": "LogBased"}]).run()
    assert captured("out") == [
        {"id": 1, "name": "a", "_hr_op": "update"},
        {"id": 1, "name": None, "_hr_op": "delete"},
    ]
    assert infos()[0].changelog
    tap(tmp_path, *steps).run()
    assert [each["_sdc_deleted_at"] for each in captured("out")] == [None, "2026-01-01T00:00:00Z"]


def test_the_catalog_selects_and_what_a_tap_sends_anyway_is_dropped(tmp_path):
    a, b = schema("a", email="string"), schema("b")
    streams = [{"name": "db-a", "replicationKey": "id", "excludeColumns": ["email"]}]
    steps = [a, b, record(1, "a", email="x"), record(2, "b")]
    tap(tmp_path, *steps, catalog="Properties", settings={"catalog": catalog(a, b)}, streams=streams).run()
    assert (captured("out"), infos()[0].name) == ([{"id": 1}], "db-a")
    chosen, other = json.loads(calls(tmp_path)[0]["properties"])["streams"]
    own, *fields = (each["metadata"] for each in chosen["metadata"])
    assert own == {"selected": True, "replication-method": "INCREMENTAL", "replication-key": "id"}
    assert fields == [{"selected": True}, {"selected": False}]
    assert other["metadata"][0]["metadata"] == {"selected": False}


@pytest.mark.parametrize(
    ("stream", "words"),
    [
        ({"name": "db-order"}, "db-orders"),
        ({"name": "db-orders", "excludeColumns": ["emial"]}, "has no field 'emial'"),
        ({"name": "db-orders", "method": "LogBased"}, "only by the method INCREMENTAL"),
    ],
)
def test_a_selection_that_the_tap_cannot_meet_is_refused(tmp_path, stream, words):
    found = catalog(schema("orders", email="string"), **{"forced-replication-method": "INCREMENTAL"})
    rig = tap(tmp_path, catalog="Catalog", settings={"catalog": found}, streams=[stream])
    assert words in rig.engine().message


@pytest.mark.parametrize(
    ("steps", "options", "reason", "words"),
    [
        ([schema(), ["write", '{"type": "REC'], ["exit", 3]], {}, "ProgramFailed", "exit code 3"),
        ([schema(), "Fetching page 1"], {}, "BadRecord", ":2: not a Singer message"),
        ([{"type": "RECORD", "stream": "s"}], {}, "BadRecord", "this RECORD is missing"),
        ([{"type": "BATCH"}], {}, "ProtocolError", "batch_config"),
        ([["hang"]], {"idleTimeout": "200ms"}, "ProgramHung", "for 200ms"),
        ([], {"command": "tap-absent"}, "ProgramMissing", "cannot run tap-absent"),
        ([], {"catalog": "Catalog", "settings": {"catalog": [1]}}, "ProtocolError", "printed no catalog"),
    ],
)
def test_a_tap_that_misbehaves_is_a_clear_error(tmp_path, steps, options, reason, words):
    report = tap(tmp_path, *steps, **options).engine()
    assert (report.outcome, report.reason) == ("Failed", reason)
    assert words in report.message
