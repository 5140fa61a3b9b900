"""A scheduled Job's input is cut anywhere, and its windows and joins must not notice. See `equality`."""

from datetime import datetime, timedelta

import pytest
from psycopg.types.json import Jsonb

from tests.oracles.deployment import seeds, stage, write_records
from tests.oracles.equality import Case

pytestmark = pytest.mark.server("oracles")

_START = datetime.fromisoformat("2026-01-01T10:00:00Z")
_RECORDS = "jsonb_to_recordset(%s) AS t(id int, shop text, at timestamptz)"
_HOUR = "date_trunc('hour', at)"
# For each kind: its options, and a query for its rows, each with the time at which it is complete.
_WINDOWS = {
    "Tumbling": (
        {"type": "Tumbling", "size": "1h"},
        f"SELECT shop, {_HOUR} AS start, count(*) AS n, {_HOUR} + '1h' AS due FROM orders GROUP BY 1, 2",
    ),
    "Hopping": (
        {"type": "Hopping", "size": "2h", "slide": "1h"},
        "SELECT shop, start, count(*) AS n, start + '2h' AS due FROM orders, "
        f"unnest(ARRAY[{_HOUR}, {_HOUR} - interval '1h']) start GROUP BY 1, 2",
    ),
    "Session": (
        {"type": "Session", "gap": "30m"},
        "SELECT shop, min(at) AS start, count(*) AS n, max(at) + '30m' AS due FROM ("
        "SELECT *, count(*) FILTER (WHERE gap >= '30m') OVER (PARTITION BY shop ORDER BY at) AS session "
        "FROM (SELECT *, at - lag(at) OVER (PARTITION BY shop ORDER BY at) AS gap FROM orders) a) b "
        "GROUP BY shop, session",
    ),
}
_JOIN = (
    "SELECT o.id, o.shop, greatest(o.at, p.at) AS due FROM orders o JOIN pays p USING (id) "
    "WHERE p.at BETWEEN o.at - interval '1h' AND o.at + interval '1h'"
)


def build(case):
    """Gives the names of the origins, and a query for the rows whose time has passed."""
    deployment, kind = case.deployment, case.dice.choice([*_WINDOWS, "join", "join"])
    origins = ["orders", "pays"] if kind == "join" else ["orders"]
    for name in origins:
        deployment.stages.append(
            stage(name, "files.read", path=deployment.path(name), eventTime={"field": "at"})
        )
    if kind == "join":
        inputs = [{"name": name, "keys": ["id"]} for name in origins]
        deployment.stages.append(stage("timed", "join", *origins, inputs=inputs, within="1h"))
        case.columns, keys, query = ["id", "shop"], ["id"], f"SELECT id, shop FROM ({_JOIN}) q"
    else:
        window, rows = _WINDOWS[kind]
        case.add(
            "timed", "aggregate", window=window, groupBy=["shop"], fields=[{"name": "n", "expr": "count(*)"}]
        )
        case.columns, keys = ["shop", "window_start", "n"], ["shop", "window_start"]
        query = f"SELECT shop, start, n FROM ({rows}) q"
    if case.chance(0.5):
        case.add("out", "postgres.write", connection="warehouse", table="out", keys=keys)
        case.actual = lambda: case.in_table("out")
    else:
        case.add("out", "files.write", path=deployment.path("out"))
        case.actual = lambda: case.in_files(deployment.path("out"))
    deployment.stages.append(stage("rejects", "files.write", "*.errors", path=deployment.path("rejects")))
    deployment.schedule()
    return origins, query


def timelines(case):
    """Each time has a second of its own, so that none lies on a boundary."""
    at, orders, pays = _START, [], []
    for number in range(1, 21):
        at += timedelta(minutes=case.dice.choice([1, 7, 20, 50]), seconds=1)
        orders.append({"id": number, "shop": case.dice.choice("ab"), "at": at})
        paid = at + timedelta(minutes=case.dice.choice([2, 40, 90]), milliseconds=number)
        pays.append({"id": number, "at": paid})
    return {"orders": orders, "pays": sorted(pays, key=lambda each: each["at"])}


@pytest.mark.parametrize("seed", seeds(0.15))
def test_the_target_equals_a_query_over_what_the_watermark_has_passed(seed, tmp_path, databases):
    case = Case.of(seed, tmp_path, databases)
    origins, query = build(case)
    waiting, delivered = timelines(case), {"orders": [], "pays": []}

    def expected():
        watermark = min(max(each["at"] for each in delivered[name]) for name in origins)
        tables = f"WITH orders AS (SELECT * FROM {_RECORDS}), pays AS (SELECT * FROM {_RECORDS})"
        values = [Jsonb(delivered["orders"]), Jsonb(delivered["pays"]), watermark]
        return databases.run("truth", f"{tables} {query} WHERE due < %s::timestamptz", values)

    case.expected = expected
    for run in range(4):
        for name in origins:
            count = case.dice.choice([0, 3, 5] if run else [3, 5])
            records = [each | {"at": each["at"].isoformat()} for each in waiting[name][:count]]
            del waiting[name][:count]
            delivered[name] += records
            if records and case.chance(0.1):
                records = [records[0] | {"id": 0, "at": "2162-01-01T00:00:00Z"}, *records]
            if records:
                write_records(tmp_path / name / f"{run}.jsonl", records)
            case.note(f"{name}: {[(each['id'], each['at'][11:19]) for each in records]}")
        case.run()
