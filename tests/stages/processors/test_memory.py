"""What does not fit in memory gives the same output, in the same order, as what does."""

from contextlib import contextmanager
from types import SimpleNamespace

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from headrace import sql as confined
from headrace.api.errors import StageError
from headrace.sql import sandbox
from headrace.sql.queries.query import Query, runnable
from headrace.stages.processors.execution import index, passes, spool, whole
from headrace.stages.processors.execution.workspace import Workspace, as_records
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
    stream, store, stored = confined.stream, passes._store_unsorted, []

    def failing(relation, rows):
        text = relation.sql_query()
        if "ORDER BY" in text.rstrip(")").rpartition(")")[2] and passes._UNSORTED not in text:
            raise duckdb.OutOfMemoryException("could not allocate")
        return stream(relation, rows)

    monkeypatch.setattr(confined, "stream", failing)
    monkeypatch.setattr(passes, "_store_unsorted", lambda *given: stored.append(given[0]) or store(*given))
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


@pytest.mark.parametrize(
    ("query", "splits"),
    [
        ("SELECT k, median(v) AS m FROM a GROUP BY ALL ORDER BY m DESC, 1 NULLS FIRST", True),
        ("SELECT a.k, list(v) FROM a WHERE v > 3 OR v = 1 GROUP BY a.k ORDER BY count(*), sum(v), k", True),
        ("SELECT k, v % 2, median(v) FROM a GROUP BY 1, 2 ORDER BY ALL DESC", True),
        ("SELECT k, median(v) FROM a GROUP BY k", True),
        ("SELECT k, median(v) FROM a GROUP BY ROLLUP (k) ORDER BY 2, 1", True),
        ("SELECT k, sum(sum(v)) OVER () FROM a GROUP BY k ORDER BY k", True),
        ("SELECT -x.v AS v, x.k, y.k FROM a x JOIN a y ON x.v = y.v + 1 ORDER BY v", True),
        ("FROM a x JOIN a y USING (k) ORDER BY y.v DESC, x.v", True),
        ("SELECT -v AS v FROM a ORDER BY v + 1", False),
        ("SELECT k, median(v) FROM a GROUP BY k ORDER BY k LIMIT 2", False),
        ("SELECT DISTINCT k FROM a ORDER BY k", False),
    ],
)
def test_a_users_query_is_split_only_where_that_means_the_same(tmp_path, monkeypatch, query, splits):
    records = pa.table({"k": [None if n % 11 == 0 else n * 7 % 13 for n in range(60)], "v": range(60)})
    select, stream = Query.of(query).tree, confined.stream
    workspace = Workspace(SimpleNamespace(parameters={}, scratch=tmp_path, batch_size=100, redacting=False))

    def failing(*_):
        monkeypatch.setattr(confined, "stream", stream)
        raise duckdb.OutOfMemoryException("could not allocate")

    def output():
        text, tables = f"FROM ({runnable(select, int)})", {"a": records}
        found = workspace.stream_or_split(text, lambda: whole._split(select, tables, workspace), tables)
        rows = [row for each in found for row in as_records(each).to_pylist()]
        return rows if "ORDER BY" in query else sorted(rows, key=str)

    expected = output()
    monkeypatch.setattr(confined, "stream", failing)
    if splits:
        assert output() == expected
    else:
        with pytest.raises(StageError, match="out of memory"):
            output()


def medians(folder, monkeypatch, groups):
    monkeypatch.setattr(sandbox, "SHARE_OF_MEMORY", "16MB")
    queries = []
    with confined.connect(spill=folder) as connection:

        @contextmanager
        def bind(text):
            queries.append(text)
            yield connection.sql(text)

        source = f"(SELECT range % {groups} AS k, range AS v FROM range(2000000))"
        query = passes.SortedQuery(
            f"SELECT k, median(v) AS m FROM {source} WHERE {{}} GROUP BY k".format, "k", keys=["k"]
        )
        return pa.concat_tables(passes.stream_sorted(query, connection, bind, 1000)), queries


def test_medians_that_do_not_fit_together_are_taken_in_shares(tmp_path, monkeypatch):
    found, queries = medians(tmp_path, monkeypatch, 100)
    assert found.to_pylist() == [{"k": k, "m": 999_950 + k} for k in range(100)]
    assert len(queries) > 1


def test_one_huge_group_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(passes, "_MOST_SHARES", 16)
    with pytest.raises(duckdb.OutOfMemoryException):
        medians(tmp_path, monkeypatch, 1)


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
