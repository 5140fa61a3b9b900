"""Each stateful stage gives what one DuckDB query gives over the whole input, for any batching and restarts.

The queries here use none of the engine's SQL. CHAOS_INPUTS sets how many inputs each case gets.
"""

import os
import random
from itertools import pairwise

import duckdb
import pyarrow as pa
import pytest

from headrace.stages.processors.execution import grouped, spool
from tests.stages.processors.harness import CRASH, STOP, Trial, at, sql, with_store

SEEDS = [
    f"{os.environ.get('CHAOS_SEED', '1')}.{each}" for each in range(int(os.environ.get("CHAOS_INPUTS", "1")))
]
SCHEMA = pa.schema(
    {"n": pa.int64(), "t": pa.timestamp("us"), "k": pa.string(), "v": pa.int64(), "x": pa.float64()}
)
# A record is late if it is more than 10 s behind one before it.
IN_TIME = "FROM all_{0} QUALIFY t >= max(t) OVER (ORDER BY n) - INTERVAL 10 SECOND"

PARTIAL = {
    "records": "count(*)",
    "present": "count(v)",
    "total": "sum(v * 2)",
    "half": "sum(v) // 2",
    "mean": "avg(v)",
    "high": "max(x) FILTER (v > 3)",
    "large": "count(*) FILTER (v > 5)",
    "since": "min(t)",
    "real": "sum(x)",
}
HOLISTIC = {"middle": "median(v)", "kinds": "count(DISTINCT v)", "seen": "list(n ORDER BY n)"}
STARTS = (
    "(SELECT unnest(range(TIMESTAMP '2026-01-01 11:00', TIMESTAMP '2026-01-01 13:00', INTERVAL {} SECOND)) s)"
)
FIXED = (
    "(SELECT *, s AS window_start, s + INTERVAL {0} SECOND AS window_end "
    f"FROM a, {STARTS.format('{1}')} WHERE t >= s AND t < window_end)"
)
SESSIONS = """(
    WITH opening AS (FROM a WHERE NOT EXISTS (
        FROM a b WHERE b.k IS NOT DISTINCT FROM a.k AND b.t < a.t AND a.t - b.t < INTERVAL 8 SECOND)),
    begun AS (SELECT *, (SELECT max(t) FROM opening o WHERE o.k IS NOT DISTINCT FROM a.k AND o.t <= a.t)
              AS window_start FROM a)
    SELECT *, max(t) OVER (PARTITION BY k, window_start) + INTERVAL 8 SECOND AS window_end FROM begun)"""
NEAR = "{1}.k = {0}.k AND {1}.t BETWEEN {0}.t - INTERVAL 6 SECOND AND {0}.t + INTERVAL 6 SECOND"


def aggregate(window, windows, fields):
    config = {
        "window": window,
        "groupBy": ["k"],
        "fields": [{"name": n, "expr": e} for n, e in fields.items()],
    }
    items = ", ".join(f'{expr} AS "{name}"' for name, expr in fields.items())
    query = f"SELECT window_start, window_end, k, {items} FROM {windows} GROUP BY 1, 2, 3"
    return "a", {"type": "aggregate", "config": config}, query


def as_it_is(inputs, query):
    return inputs, sql(query.replace("TIME", "_hr_time")), query.replace("TIME", "t::TIMESTAMPTZ")


def join(required, source, **options):
    names = "abc"[: len(required)]
    config = {
        "inputs": [{"name": n, "keys": ["k"], "required": r} for n, r in zip(names, required, strict=True)],
        "fields": [{"name": name, "input": name, "field": "n"} for name in names],
    }
    items = ", ".join(f"{name}.n AS {name}" for name in names)
    return names, {"type": "join", "config": config | options}, f"SELECT {items} FROM {source}"


def dedupe(options, is_duplicate, keys="kv"):
    """The recursion goes through the records in order, with the list of those that passed."""
    options = {"nullsMatch": "count" in options, **options}
    equals = "IS NOT DISTINCT FROM" if options["nullsMatch"] else "="
    same = " AND ".join(f"p.{key} {equals} b.{key}" for key in keys)
    return (
        "a",
        {"type": "dedupe", "config": {"keys": list(keys), **options}},
        f"""WITH RECURSIVE ranked AS (SELECT *, row_number() OVER (ORDER BY n) AS r FROM a),
            walk(r, passed) AS (
                SELECT 0::BIGINT, []::STRUCT(n BIGINT, t TIMESTAMP, k VARCHAR, v BIGINT)[]
                UNION ALL
                SELECT b.r, CASE WHEN len(list_filter(passed, lambda p, i: {same} AND {is_duplicate})) > 0
                                 THEN passed
                                 ELSE list_append(passed, {{n: b.n, t: b.t, k: b.k, v: b.v}}) END
                FROM walk JOIN ranked b ON b.r = walk.r + 1)
            FROM a WHERE n IN (SELECT unnest(passed).n FROM walk)""",
    )


TUMBLING, HOPPING = {"type": "Tumbling", "size": "20s"}, {"type": "Hopping", "size": "25s", "slide": "10s"}
CASES = {
    "tumbling": aggregate(TUMBLING, FIXED.format(20, 20), PARTIAL),
    "tumbling, holistic": aggregate(TUMBLING, FIXED.format(20, 20), HOLISTIC),
    "hopping": aggregate(HOPPING, FIXED.format(25, 10), PARTIAL),
    "hopping, holistic": aggregate(HOPPING, FIXED.format(25, 10), HOLISTIC),
    "sessions": aggregate({"type": "Session", "gap": "8s"}, SESSIONS, PARTIAL | HOLISTIC),
    "sql sessions with where": (
        "a",
        sql("SELECT k, window_end, sum(v) FROM session(a, INTERVAL 8 SECOND, k) WHERE v > 2 GROUP BY ALL"),
        f"SELECT k, window_end, sum(v) FROM {SESSIONS} WHERE v > 2 GROUP BY ALL",
    ),
    "sql top of each window": (
        "a",
        *(
            wrap(
                f"SELECT window_start, k, count(*) AS c FROM {windows} GROUP BY window_start, k "
                "QUALIFY rank() OVER (PARTITION BY window_start ORDER BY count(*) DESC) = 1"
            )
            for wrap, windows in (
                (sql, "hop(a, INTERVAL 20 SECOND, INTERVAL 10 SECOND)"),
                (str, FIXED.format(20, 10)),
            )
        ),
    ),
    "sql buckets": as_it_is(
        "a",
        "SELECT time_bucket(INTERVAL 17 SECOND, TIME) AS b, upper(a.k) AS big, sum(v) AS v, "
        "min(TIME) AS since FROM a WHERE big <> 'P' GROUP BY b, 2 HAVING count(*) > 1",
    ),
    "sql two buckets": as_it_is(
        "a",
        "SELECT date_trunc('minute', TIME) AS m, second(TIME) // 20 AS part, count(*) FROM a GROUP BY ALL",
    ),
    "sliding range": as_it_is(
        "a",
        "SELECT *, sum(v) OVER w AS total, "
        "count(*) OVER (ORDER BY TIME RANGE BETWEEN INTERVAL 30 SECOND PRECEDING "
        "AND INTERVAL 2 SECOND PRECEDING) AS before FROM a WHERE x > 1 "
        "WINDOW w AS (PARTITION BY k ORDER BY TIME RANGE INTERVAL 15 SECOND PRECEDING)",
    ),
    "sliding rows": (
        "a",
        *(
            wrap(
                f"SELECT n, sum(v) OVER (PARTITION BY k ORDER BY {order} ROWS 3 PRECEDING) AS total, "
                f"lag(n, 2) OVER (PARTITION BY v % 2 ORDER BY {order}) AS earlier FROM a QUALIFY total > 4"
            )
            for wrap, order in ((sql, "_hr_time"), (str, "t, n"))
        ),
    ),
    "sql uneven outer join": as_it_is(
        "ab",
        "SELECT a.n, b.n AS other FROM a FULL JOIN b ON a.k = b.k AND a.v <= b.v "
        "AND b.TIME > a.TIME + INTERVAL 1 SECOND AND b.TIME - a.TIME <= INTERVAL 12 SECOND",
    ),
    "sql self join": as_it_is(
        "a",
        "SELECT p.n, q.n AS next FROM a p, a q WHERE p.k = q.k "
        "AND q.TIME BETWEEN p.TIME AND p.TIME + INTERVAL 9 SECOND",
    ),
    "inner join": join([True, True], f"a JOIN b ON {NEAR.format('a', 'b')}", within="6s"),
    "optional input": join(
        [False, True, True],
        f"b JOIN c ON {NEAR.format('b', 'c')} LEFT JOIN a ON {NEAR.format('b', 'a')}",
        within="6s",
    ),
    "no required input": join(
        [False, False, False],
        f"a FULL JOIN b ON {NEAR.format('a', 'b')} FULL JOIN c ON c.k = coalesce(a.k, b.k) "
        "AND abs(epoch(c.t - coalesce(a.t, b.t))) <= 6",
        within="6s",
    ),
    "finite join": join([True, False], "a LEFT JOIN b ON a.k IS NOT DISTINCT FROM b.k", nullsMatch=True),
    "dedupe": dedupe({}, "true"),
    "dedupe by time": dedupe({"within": "25s"}, "abs(epoch(b.t - p.t)) <= 25"),
    "dedupe a number by time": dedupe({"within": "9s"}, "abs(epoch(b.t - p.t)) <= 9", "v"),
    "dedupe a text by both": dedupe(
        {"within": "9s", "count": 2}, "abs(epoch(b.t - p.t)) <= 9 AND i > len(passed) - 2", "k"
    ),
    "dedupe by count": dedupe({"count": 7}, "i > len(passed) - 7"),
}


def records(chance):
    """Whole seconds, so that times tie and fall on edges. Some are late, and there are long pauses."""
    now, rows = 0, []
    for n in range(70):
        now += chance.choice([0, 0, 1, 1, 2, 3, 5]) if chance.random() < 0.96 else 40
        behind = chance.choice([0, 0, 0, 1, 4, 9, 10, 11, 30])
        value = chance.choice([None, *range(8)])
        key = chance.choice(["p", "p", "q", "r", None])
        rows.append({"n": n, "t": at(now - behind), "k": key, "v": value, "x": chance.randrange(40) / 4})
    return pa.Table.from_pylist(rows, SCHEMA)


def script(table, chance, interruptions):
    cuts = sorted({0, table.num_rows, *chance.sample(range(table.num_rows), chance.randint(6, 12))})
    steps = [table.slice(start, end - start) for start, end in pairwise(cuts)]
    for each in interruptions:
        steps.insert(chance.randint(1, len(steps)), each)
    return steps


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("case", CASES)
def test_it_equals_one_query(case, seed, tmp_path, monkeypatch):
    inputs, stage, query = CASES[case]
    chance = random.Random(f"{case} {seed}")
    monkeypatch.setattr(spool, "MEMORY_BYTES", chance.choice([0, 600, 2**20]))
    monkeypatch.setattr(grouped, "_ROWS_TO_FOLD", chance.choice([0, 1000]))
    tables = {name: records(chance) for name in inputs}
    scripts = {
        name: script(table, chance, [STOP, CRASH, STOP] if name == "a" else [])
        for name, table in tables.items()
    }
    batch = {"size": chance.choice([6, 1000]), "linger": "0s"}
    trial = Trial(tmp_path, stage, scripts, spec={"batch": batch})
    if chance.random() < 0.5:
        monkeypatch.setattr(spool, "LEAST_STORED_BYTES", chance.choice([0, 300]))
        monkeypatch.setattr(grouped, "_MOST_FOLDED_TO_STORE", 0)
        with_store(trial)
    trial.run()

    with duckdb.connect(config={"threads": 1}) as oracle:
        oracle.execute("SET TimeZone = 'UTC'")
        late = 0
        for name, table in tables.items():
            oracle.register(f"all_{name}", table)
            oracle.execute(f"CREATE TABLE {name} AS {IN_TIME.format(name)}")
            late += table.num_rows - len(oracle.table(name))
        expected = oracle.sql(query).to_arrow_table().to_pylist()
    assert len(expected) > 3
    assert sorted(map(repr, trial.rows())) == sorted(map(repr, expected))
    assert [each["code"] for each in trial.errors()] == ["Late"] * late


@pytest.mark.parametrize("case", ["tumbling", "sliding rows", "optional input"])
def test_order_and_rounding_do_not_depend_on_batches(case, tmp_path):
    inputs, stage, _ = CASES[case]
    chance = random.Random(case)
    tables = {name: records(chance) for name in inputs}
    inexact = pa.array(chance.random() * 10 ** chance.randint(0, 9) for _ in range(70))
    tables["a"] = tables["a"].set_column(4, "x", inexact)
    whole = Trial(tmp_path / "whole", stage, {name: [table] for name, table in tables.items()}).run()
    cut = Trial(
        tmp_path / "cut", stage, {name: script(table, chance, []) for name, table in tables.items()}
    ).run()
    assert cut.rows() == whole.rows() != []
