"""Work and memory are counted in rows and bytes, never timed."""

import errno
import random
import sqlite3
from decimal import Decimal
from types import SimpleNamespace

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from headrace import sql as confined
from headrace.engines.standard import throttle
from headrace.plugin.processor import PIECE_BYTES
from headrace.sql.expressions import parse_select
from headrace.stages.processors.execution import distinct, grouped, index, partials, spool
from headrace.stages.processors.execution.workspace import Workspace
from headrace.stages.processors.lookup import processor
from tests.stages.processors.harness import STOP, Trial, sql, timed
from tests.support.engine import CAPTURED, TABLES, Rig, captured, transform


@pytest.fixture
def queried(monkeypatch):
    """The number of rows that each query of a stateful stage was given."""
    counts, bound = [], Workspace.bound

    def counting(self, query, tables):
        counts.append(sum(each.num_rows for each in tables.values()))
        return bound(self, query, tables)

    monkeypatch.setattr(Workspace, "bound", counting)
    return counts


@pytest.fixture
def small_index(monkeypatch):
    monkeypatch.setattr(distinct, "MOST_SCANNED", 16)
    monkeypatch.setattr(processor, "MOST_SCANNED", 16)
    monkeypatch.setattr(index, "_ENTRIES_IN_MEMORY", 100)
    monkeypatch.setattr(spool, "MEMORY_BYTES", 4000)


def test_an_index_finds_every_row_of_a_hash(tmp_path, small_index):
    chance, found = random.Random(1), index.HashIndex(tmp_path)
    values = [0, 2**64 - 1, *(chance.getrandbits(64) for _ in range(300))]
    hashes = pa.chunked_array([chance.choices(values, k=2000)], pa.uint64())
    for start in range(0, 2000, 40):
        found.add(hashes[start : start + 40], pa.arange(start, start + 40))
    wanted = pa.array([*values[:50], 2**63], pa.uint64())
    assert found.candidates(pa.chunked_array([wanted])).to_pylist() == (
        pc.indices_nonzero(pc.is_in(hashes, wanted)).to_pylist()
    )


@pytest.mark.parametrize("spell", [int, "key {}".format], ids=["numbers", "texts"])
@pytest.mark.parametrize("config", [{}, {"count": 300}, {"within": "200s"}], ids=str)
def test_dedupe_looks_at_few_of_its_keys_for_a_batch(tmp_path, small_index, monkeypatch, spell, config):
    scanned, is_in = [], pc.is_in
    monkeypatch.setattr(
        pc, "is_in", lambda values, *rest: scanned.append(len(values)) or is_in(values, *rest)
    )
    chance = random.Random(2)
    rows = [(n, spell(chance.randrange(1500)), n) for n in range(2000)]
    passed, last = [], {}
    for n, key, _ in rows:
        time, place = last.get(key, (None, None))
        if (
            time is None
            or ("within" in config and n - time > 200)
            or len(passed) - place > config.get("count", 1e9)
        ):
            last[key] = n, len(passed)
            passed.append((n,))
    script = [timed(*rows[start : start + 50]) for start in range(0, 2000, 50)]
    script.insert(25, STOP)
    trial = Trial(tmp_path, {"type": "dedupe", "config": {"keys": ["k"], **config}}, {"a": script}).run()
    assert trial.values("v") == passed
    assert max(scanned) < 150


def lookup(folder, rows, **config):
    pq.write_table(rows, folder / "rows.parquet")
    return {
        "type": "lookup",
        "config": {"file": {"path": "rows.parquet"}, "keys": [{"field": "k"}], **config},
    }


@pytest.mark.parametrize(
    "spell", [int, float, Decimal, "{:05}".format], ids=["int", "float", "decimal", "text"]
)
def test_a_lookup_goes_over_its_rows_once_and_not_for_each_batch(tmp_path, small_index, queried, spell):
    stage = lookup(tmp_path, pa.table({"k": pa.arange(0, 5000).cast(pa.int32()), "v": pa.arange(1, 5001)}))
    keys = [*range(0, 6000, 30), None]
    records = pa.table({"k": [None if key is None else spell(key) for key in keys]})
    result = transform(tmp_path, records, stage, batch={"size": 10})
    assert [row["v"] for row in result.out] == [
        None if key is None or key >= 5000 else key + 1 for key in keys
    ]
    assert sum(queried) < 3 * 5000


@pytest.mark.parametrize(("policy", "values"), [("First", [0, 0]), ("Error", [0])])
def test_a_lookup_does_not_join_a_record_with_all_rows_of_a_crowded_key(tmp_path, queried, policy, values):
    rows = pa.table({"k": [1, 2] * 500, "v": [0] * 999 + [7]})
    result = transform(tmp_path, [{"k": 1}, {"k": 2}], lookup(tmp_path, rows, onMultiple=policy))
    assert [row["v"] for row in result.out] == values
    assert [each["code"] for each in result.errors] == ["ManyMatches"] * (2 - len(values))
    assert queried[-1] <= 2 + 4


@pytest.mark.parametrize("kind", ["explode", "sql", "lookup"])
def test_what_a_batch_becomes_goes_on_in_pieces(tmp_path, kind):
    count = 80
    notes = [str(n % 10) * (100 if n < 20 else 5000) for n in range(count)]
    records = pa.table({"id": range(count), "k": [1] * count, "note": notes, "l": [list(range(300))] * count})
    stage = {
        "explode": {"type": "explode", "config": {"field": "l", "index": "v"}},
        "sql": sql('SELECT id, note, unnest(l) AS v FROM "in"'),
        "lookup": lookup(tmp_path, pa.table({"k": [1] * 300, "v": range(300)}), onMultiple="All"),
    }[kind]
    sizes = {"type": "compute", "config": {"fields": [{"name": "note", "expr": "strlen(note)"}]}}
    result = transform(tmp_path, records, stage, sizes, "{type: select, config: {keep: [id, v, note]}}")
    assert [(row["id"], row["v"]) for row in result.out] == [(n, v) for n in range(count) for v in range(300)]
    assert max(pc.sum(each["note"]).as_py() for each in CAPTURED["out"]) < 2 * PIECE_BYTES


def test_pieces_keep_their_order_among_the_records_of_another_lane(tmp_path, monkeypatch):
    monkeypatch.setattr("headrace.stages.processors.execution.unnest.PIECE_BYTES", 100)
    CAPTURED.clear()
    TABLES["in"] = [pa.table({"id": range(12), "l": [list(range(n)) for n in range(1, 13)]})]
    stages = [{"name": "in", "type": "test.emit"}]
    for name, condition in {"even": "id % 2 = 0", "odd": "id % 2 = 1"}.items():
        stages += [
            {"name": name, "type": "filter", "inputs": ["in"], "config": {"where": condition}},
            {"name": f"{name}-items", "type": "explode", "inputs": [name], "config": {"field": "l"}},
        ]
    stages.append({"name": "out", "type": "test.capture", "inputs": ["even-items", "odd-items"]})
    Rig(tmp_path, {"stages": stages}).run()
    assert captured("out") == [{"id": n, "l": item} for n in range(12) for item in range(n + 1)]
    assert len(CAPTURED["out"]) > 10


def test_a_state_that_stays_takes_a_tenth_of_the_time_however_large_it_grows(monkeypatch):
    """On a clock of its own: reading a record takes 1 µs, and so does going over one that is held."""
    now = busy = read = 0
    monkeypatch.setattr(throttle, "time", SimpleNamespace(monotonic=lambda: now, thread_time=lambda: now))
    pacer = throttle.WatermarkThrottle()
    while read < 200_000_000:
        now, read = now + 0.05, read + 50_000
        if pacer.is_due(read, 0) and not pacer.is_resting:
            with pacer.passing(read.__int__):
                now, busy = now + read / 1e6, busy + read / 1e6
    assert busy - read / 1e6 < now / 10


def full_by_duckdb(folder):
    with duckdb.connect(
        config={"temp_directory": str(folder), "memory_limit": "30MB", "threads": 1}
    ) as small:
        small.execute("SET max_temp_directory_size = '1MB'")
        small.execute("CREATE TABLE t AS SELECT md5(range::VARCHAR) FROM range(5000000)")


def full_by_arrow(_):
    with pa.OSFile("/dev/full", "wb") as file:
        file.write(b"x")


def full_by_sqlite(folder):
    sqlite3.connect(folder / "db").executescript("PRAGMA max_page_count = 1; CREATE TABLE t (x)")


def over_quota(_):
    raise OSError(errno.EDQUOT, "in another language")


@pytest.mark.parametrize("fill", [full_by_duckdb, full_by_arrow, full_by_sqlite, over_quota])
@pytest.mark.parametrize(
    "stage",
    [sql('FROM "in" ORDER BY k'), "{type: aggregate, config: {fields: [{name: n, expr: 'count(*)'}]}}"],
    ids=["sql", "aggregate"],
)
def test_a_full_scratch_disk_is_named_and_retried(tmp_path, monkeypatch, stage, fill):
    monkeypatch.setattr(confined, "stream", lambda *_: fill(tmp_path))
    report = transform(tmp_path, [{"k": 1}], stage).report
    assert (report.reason, report.retryable) == ("DiskFull", True)
    assert "scratch disk" in report.message


def test_sessions_that_go_on_are_not_gone_over_as_others_end(tmp_path, queried):
    """Five devices never pause, and each second a visitor comes once."""
    rows = [(n // 6, f"device {n % 6}" if n % 6 else f"visitor {n}", n) for n in range(3000)]
    config = {"groupBy": ["k"], "window": {"type": "Session", "gap": "5s"}}
    stage = {"type": "aggregate", "config": config | {"fields": [{"name": "c", "expr": "count(*)"}]}}
    script = [timed(*rows[start : start + 150]) for start in range(0, 3000, 150)]
    trial = Trial(tmp_path, stage, {"a": script}).run()
    assert sorted(trial.values("c")) == [(1,)] * 500 + [(500,)] * 5


def test_a_fold_copies_neither_the_partial_results_nor_the_records():
    count, sums = 400_000, partials.partials_of(parse_select("SELECT sum(v)"))
    numbers = pa.chunked_array([pa.arange(-7, 993)] * (count // 1000))
    earlier = pa.table({"k": numbers, "_hr_partial0": numbers.cast(pa.decimal128(38, 0))})
    records = pa.table({"k": numbers, "v": numbers, "unset": pa.nulls(count)})
    before = pa.total_allocated_bytes()
    held = spool.stacked([narrow := sums.widenable(earlier), records])
    assert pa.total_allocated_bytes() - before < count
    assert narrow[1] == earlier[1].cast(pa.decimal128(3, 0))
    assert held == pa.concat_tables([narrow, records], promote_options="permissive")


def test_partial_results_that_stay_are_seldom_gone_over_again(tmp_path, queried, monkeypatch):
    monkeypatch.setattr(grouped, "_ROWS_TO_FOLD", 100)
    folded, fold = [], grouped.WindowAggregator._fold

    def counting(self):
        before = len(queried)
        fold(self)
        folded.extend(queried[before:])

    monkeypatch.setattr(grouped.WindowAggregator, "_fold", counting)
    monkeypatch.setattr(grouped.WindowAggregator, "snapshot", lambda _: None)
    config = {"groupBy": ["k"], "window": {"type": "Tumbling", "size": "1d"}}
    stage = {"type": "aggregate", "config": config | {"fields": [{"name": "c", "expr": "count(*)"}]}}
    script = [timed(*((0, n // 4, n) for n in range(start, start + 100))) for start in range(0, 4000, 100)]
    trial = Trial(tmp_path, stage, {"a": script}).run()
    assert trial.values("c") == [(4,)] * 1000
    assert 4000 <= sum(folded) <= 4000 * 1.25 + 1000
