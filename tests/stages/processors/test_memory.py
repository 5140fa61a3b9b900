"""What does not fit in memory gives the same output, in the same order, as what does."""

import re
from contextlib import contextmanager
from types import SimpleNamespace

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from headrace import sql as confined
from headrace.api.errors import StageError
from headrace.sql import sandbox
from headrace.sql.queries.query import Query
from headrace.stages.processors.execution import index, passes, spool
from headrace.stages.processors.execution.splitting import stream_query
from headrace.stages.processors.execution.workspace import Workspace
from headrace.stages.processors.lookup import processor
from tests.stages.processors.harness import Trial, sql, timed, windows
from tests.support.engine import transform

MEDIAN = [{"name": "m", "expr": "median(v)"}]
SIDES = [{"name": "a", "keys": ["k"]}, {"name": "b", "keys": ["k"], "required": False}]
STAGES = {
    "windows": windows("median(v)", "list(v)", "sum(v / 7)", "min(NULL)", groupBy=["k"]),
    "sessions": windows("median(v)", groupBy=["k"], window={"type": "Session", "gap": "30s"}),
    "ranks": sql(
        "SELECT k, rank() OVER (PARTITION BY window_start ORDER BY median(v)) AS r "
        "FROM tumble(a, INTERVAL 1 MINUTE) GROUP BY window_start, k"
    ),
    "over": sql("SELECT v, sum(v) OVER (PARTITION BY k ORDER BY _hr_time ROWS 2 PRECEDING) AS s FROM a"),
    "query": sql("SELECT k, median(v) AS m FROM a GROUP BY k ORDER BY m, k"),
    "aggregate": {"type": "aggregate", "config": {"groupBy": ["k"], "fields": MEDIAN}},
    "join": {"type": "join", "config": {"inputs": SIDES}},
    "join within": {"type": "join", "config": {"inputs": SIDES, "within": "20s"}},
}


def force_passes(monkeypatch):
    """Each sorted query runs out of memory as one. Gives the list of those that then ran in passes."""
    stream, store, stored = confined.stream, passes.Passes.store_unsorted, []

    def failing(relation, rows):
        text = relation.sql_query()
        if "ORDER BY" in text.rstrip(")").rpartition(")")[2] and passes._STORED not in text:
            raise duckdb.OutOfMemoryException("could not allocate")
        return stream(relation, rows)

    monkeypatch.setattr(confined, "stream", failing)
    monkeypatch.setattr(passes.Passes, "store_unsorted", lambda *given: stored.append(given) or store(*given))
    return stored


@pytest.mark.parametrize("name", STAGES)
def test_passes_give_what_one_query_gives(tmp_path, monkeypatch, name):
    rows = [(n, None if n % 11 == 0 else f"key {n * 7 % 13}", n * 37 % 101) for n in range(150)]
    scripts = {"a": [timed(*rows)]} | ({"b": [timed(*rows[::9])]} if "join" in name else {})

    def output(folder):
        folder.mkdir()
        return Trial(folder, STAGES[name], scripts).run().rows()

    expected, stored = output(tmp_path / "one"), force_passes(monkeypatch)
    assert output(tmp_path / "passes") == expected
    assert expected
    assert stored


RECORDS = pa.table({"k": [None if n % 11 == 0 else n * 7 % 13 for n in range(60)], "v": range(60)})
OF_GROUPS = "SELECT k, median(v) AS m FROM a GROUP BY k"


def answer(folder, query, records=RECORDS):
    workspace = Workspace(SimpleNamespace(parameters={}, scratch=folder, batch_size=100, redacting=False))
    found = pa.concat_tables(stream_query(Query.of(query).tree, {"a": records}, workspace))
    is_sorted = "ORDER BY" in query.rpartition("FROM")[2]
    return found.schema, found.to_pylist() if is_sorted else sorted(found.to_pylist(), key=str)


def run_out_of_memory(monkeypatch, is_too_large):
    """The one query does so, and each pass that is too large."""
    stream = confined.stream

    def failing(*_):
        monkeypatch.setattr(confined, "stream", stream)
        raise duckdb.OutOfMemoryException("could not allocate")

    monkeypatch.setattr(confined, "stream", failing)
    return limit_passes(monkeypatch, is_too_large)


def limit_passes(monkeypatch, is_too_large):
    """Gives the list of the passes that fit."""
    store, stored = passes.Passes._store, []

    def storing(self, text, table=None):
        if is_too_large(text):
            raise duckdb.OutOfMemoryException("could not allocate")
        stored.append(text)
        return store(self, text, table)

    monkeypatch.setattr(passes.Passes, "_store", storing)
    return stored


@pytest.mark.parametrize(
    ("query", "count"),
    [
        ("SELECT k, median(v) AS m FROM a GROUP BY ALL ORDER BY m DESC, 1 NULLS FIRST", 4),
        ("SELECT a.k, list(v) FROM a WHERE v > 3 OR v = 1 GROUP BY a.k ORDER BY count(*), sum(v), k", 4),
        ("SELECT k, v % 2, median(v) FROM a GROUP BY 1, 2 ORDER BY ALL DESC", 4),
        (OF_GROUPS, 4),
        ("SELECT k, median(v) FROM a GROUP BY ROLLUP (k) ORDER BY 2, 1", 1),
        ("SELECT k, sum(sum(v)) OVER () FROM a GROUP BY k ORDER BY k", 1),
        ("SELECT -x.v AS v, x.k, y.k FROM a x JOIN a y ON x.v = y.v + 1 ORDER BY v", 1),
        ("FROM a x JOIN a y USING (k) ORDER BY y.v DESC, x.v", 1),
        ("SELECT -v AS v FROM a ORDER BY v + 1", 1),
        (f"{OF_GROUPS} ORDER BY k LIMIT 2 OFFSET 1 + 2", 4),
        (f"{OF_GROUPS} ORDER BY sum(v), k LIMIT 30%", 4),
        (f"{OF_GROUPS} ORDER BY k LIMIT (SELECT min(v) + 2 AS n FROM a) -- FROM ORDER BY", 1),
        ("SELECT DISTINCT k FROM a ORDER BY k", 5),
        ("SELECT DISTINCT count(*), NULL FROM a GROUP BY k ORDER BY ALL LIMIT 2", 8),
        ("SELECT DISTINCT ON (k) v FROM a ORDER BY k, v DESC", 5),
        ("SELECT DISTINCT ON (1, v % 2) k, v FROM a ORDER BY v DESC LIMIT 20", 5),
        ("SELECT DISTINCT chr((65 + v % 2 * 32)::INT) COLLATE nocase AS c FROM a", 2),
        (f"{OF_GROUPS} UNION SELECT k, 30 FROM a ORDER BY m, 1 LIMIT 20", 5),
        ("SELECT NULL AS d, k FROM a GROUP BY k UNION ALL BY NAME SELECT DATE '2026-01-01' AS d FROM a", 5),
        (f"FROM a UNION ALL ({OF_GROUPS} ORDER BY m, k LIMIT 3)", 6),
        (f"SELECT k FROM a EXCEPT SELECT k FROM ({OF_GROUPS}) WHERE m > 30", 6),
        (
            f"WITH g(n) AS ({OF_GROUPS}), h AS (FROM g WHERE m > 9) SELECT n FROM h UNION SELECT m FROM g",
            6,
        ),
        (f"FROM a JOIN ({OF_GROUPS}) g USING (k) WHERE v > m ORDER BY v", 5),
        ("SELECT absent, v FROM (FROM a ORDER BY v LIMIT 5)", 3),
        ("FROM (SELECT v AS w FROM a), (SELECT count(*) AS n FROM a WHERE v < w)", 1),
        ("WITH RECURSIVE r(n) AS (SELECT max(k) FROM a UNION SELECT n - 1 FROM r WHERE n > 0) FROM r", 1),
    ],
)
def test_a_users_query_is_split_only_where_that_means_the_same(tmp_path, monkeypatch, query, count):
    expected, stored = answer(tmp_path, query), run_out_of_memory(monkeypatch, lambda _: False)
    assert answer(tmp_path, query) == expected
    assert len(stored) == count


def keeps_values(text):
    return bool(re.search(r"median\((?!_hr_value)", text)) and "coalesce(" not in text.lower()


@pytest.mark.parametrize(
    "query",
    [
        "SELECT median(v) FROM a",
        "SELECT median(k), median(v / 7), median((v / 7)::DECIMAL(9, 2)), median(v::VARCHAR), list(v) FROM a",
        "SELECT median(DATE '2026-01-01' + v::INT), median(to_days(v::INT)), median(absent) FROM a",
        "SELECT median(v), count(*) FROM a WHERE v < 0",
        "SELECT k, median(v) FILTER (v % 5 = 0) + 1 FROM a GROUP BY ALL HAVING median(v) > 25",
        "SELECT v % 3 AS rest, 7, median(k) FROM a WHERE v > 4 GROUP BY rest, 2",
        "SELECT k % 2 AS k, median(v) AS m FROM a GROUP BY k",
        "SELECT x.k % 4, rank() OVER (ORDER BY median(y.v)) FROM a x JOIN a y USING (k) GROUP BY 1",
        "SELECT k, (SELECT 1) AS one FROM a GROUP BY k ORDER BY median(v), k LIMIT 4",
    ],
)
def test_medians_by_sorting_are_those_of_all_values(tmp_path, monkeypatch, query):
    expected, stored = answer(tmp_path, query), run_out_of_memory(monkeypatch, keeps_values)
    monkeypatch.setattr(passes, "_SHARES_BEFORE_SORTING", 4)
    assert answer(tmp_path, query) == expected
    assert any("row_number()" in each for each in stored)


@pytest.mark.parametrize("name", ["windows", "sessions", "ranks", "aggregate"])
def test_each_stage_finds_medians_by_sorting(tmp_path, monkeypatch, name):
    scripts = {"a": [timed(*((n, n % 3 or None, n * 37 % 101) for n in range(150)))]}
    expected = Trial(tmp_path / "one", STAGES[name], scripts).run().rows()
    stored = limit_passes(monkeypatch, keeps_values)
    force_passes(monkeypatch)
    monkeypatch.setattr(passes, "_SHARES_BEFORE_SORTING", 4)
    assert Trial(tmp_path / "sorted", STAGES[name], scripts).run().rows() == expected
    assert any("row_number()" in each for each in stored)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT median(DISTINCT v) FROM a",
        "SELECT median(v) FROM a GROUP BY random() < 0.5",
        "SELECT k % 2 AS odd, median(v) FROM a WHERE odd = 1 GROUP BY 1",
        "SELECT median(v) FROM a GROUP BY ROLLUP (k)",
    ],
)
def test_a_median_that_sorting_might_change_is_given_up(tmp_path, monkeypatch, query):
    run_out_of_memory(monkeypatch, keeps_values)
    with pytest.raises(StageError, match=r"out of memory.*Give the engine more memory"):
        answer(tmp_path, query)


def test_a_union_whose_last_side_does_not_fit_repeats_no_row(tmp_path, monkeypatch):
    monkeypatch.setattr(sandbox, "SHARE_OF_MEMORY", "24MB")
    workspace = Workspace(SimpleNamespace(parameters={}, scratch=tmp_path, batch_size=9999, redacting=False))
    query = Query.of(
        "SELECT v FROM a UNION ALL SELECT -median(v + range) FROM a, range(6) GROUP BY v % 50"
    ).tree
    records = pa.table({"v": pa.arange(0, 300_000)})
    found = pa.concat_tables(stream_query(query, {"a": records}, workspace))["v"].to_pylist()
    assert sorted(found) == [*(-149_977.5 - n for n in reversed(range(50))), *range(300_000)]


def medians(folder, monkeypatch, groups, aggregate="median(v)"):
    monkeypatch.setattr(sandbox, "SHARE_OF_MEMORY", "16MB")
    queries = []
    with confined.connect(spill=folder) as connection:

        @contextmanager
        def bind(text):
            queries.append(text)
            yield connection.sql(text)

        source = f"(SELECT range % {groups} AS k, range AS v FROM range(2000000))"
        query = passes.SortedQuery(
            f"SELECT k, {aggregate} AS m FROM {source} WHERE {{}} GROUP BY k".format, "k", keys=["k"]
        )
        return pa.concat_tables(passes.stream_sorted(query, connection, bind, 1000)), queries


def test_medians_that_do_not_fit_together_are_taken_in_shares(tmp_path, monkeypatch):
    found, queries = medians(tmp_path, monkeypatch, 100)
    assert found.to_pylist() == [{"k": k, "m": 999_950 + k} for k in range(100)]
    assert len(queries) > 1


def test_the_median_of_one_huge_group_is_found(tmp_path, monkeypatch):
    assert medians(tmp_path, monkeypatch, 1)[0].to_pylist() == [{"k": 0, "m": 999_999.5}]


def test_one_huge_group_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(passes, "_MOST_SHARES", 16)
    with pytest.raises(duckdb.OutOfMemoryException):
        medians(tmp_path, monkeypatch, 1, "quantile_cont(v, 0.9)")


@pytest.mark.parametrize(("contiguous", "chunks", "releases"), [(False, 5, []), (True, 3, [200, 400])])
def test_a_spill_copies_nothing_or_gives_the_memory_back(tmp_path, monkeypatch, contiguous, chunks, releases):
    monkeypatch.setattr(spool, "MEMORY_BYTES", 1000)
    released = []

    class Pool:
        def release_unused(self):
            released.append(len(held))

    monkeypatch.setattr(pa, "default_memory_pool", Pool)
    held = spool.Spool(tmp_path, contiguous=contiguous)
    for _ in range(5):
        held.append(pa.table({"v": pa.arange(0, 100)}))
    assert (held.table()["v"].num_chunks, released) == (chunks, releases)


@pytest.mark.parametrize("policy", ["First", "Error", "All"])
def test_a_lookup_is_indexed_a_part_at_a_time(tmp_path, monkeypatch, policy):
    """No part has a key twice, and the last row of key 7 differs."""
    monkeypatch.setattr(processor, "MOST_SCANNED", 16)
    monkeypatch.setattr(processor, "_INDEXED_AT_ONCE", 100)
    monkeypatch.setattr(spool, "MEMORY_BYTES", 4000)
    added, add = [], index.HashIndex.add
    monkeypatch.setattr(index.HashIndex, "add", lambda *given: added.append(len(given[1])) or add(*given))
    stored = force_passes(monkeypatch) if policy != "All" else None
    keys = [*range(400), *range(400), 7]
    pq.write_table(pa.table({"k": keys, "v": [*keys[:-1], -1]}), tmp_path / "rows.parquet")
    config = {"file": {"path": "rows.parquet"}, "keys": [{"field": "k"}], "onMultiple": policy}
    result = transform(tmp_path, [{"k": 399}, {"k": 7}, {"k": 400}], {"type": "lookup", "config": config})
    expected = {"First": [399, 7, None], "Error": [399, None], "All": [399, 399, 7, 7, -1, None]}
    assert [row["v"] for row in result.out] == expected[policy]
    assert (max(added), sum(added)) == (100, {"First": 400, "Error": 401, "All": 801}[policy])
    assert stored is None or stored
