"""examples/bench/events.yaml against one DuckDB query that does the same work, and against its peers.

Each runs as a process of its own, in turn, on the same generated lines. The engine also runs on ten times as
many, to show whether its memory grows.
"""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import duckdb
import yaml

from benchmarks import peers
from benchmarks.costs import (
    RUNS,
    Cost,
    add_against,
    at,
    command,
    duck,
    interleaved,
    measure,
    ratio,
    report,
    report_against,
)

PIPELINE = Path(__file__).parent.parent / "examples/bench/events.yaml"

_LINES = """
    SELECT id, hash(id) % 100000 AS customer, 'user' || hash(id) % 100000 || '@example.com' AS email,
           ['DE', 'SE', 'FR', 'US', 'JP'][(1 + hash(id, 1) % 5)::INT] AS country,
           ['paid', 'paid', 'new', 'shipped', 'cancelled'][(1 + hash(id, 2) % 5)::INT] AS status,
           1 + hash(id, 3) % 9 AS qty, (100 + hash(id, 4) % 20000) / 100 AS price,
           hash(id, 5) % 30 / 100 AS discount,
           CASE WHEN $bad > 0 AND id % 100 = 0 THEN 'yesterday'
                ELSE strftime(TIMESTAMP '2026-01-01' + to_seconds(id), '%Y-%m-%dT%H:%M:%S') END AS ts
    FROM range($lines) AS numbers(id)
"""
_ONE_QUERY = """
import sys, duckdb
duckdb.execute(f'''
    COPY (SELECT *, CASE WHEN total >= 500 THEN 'big' ELSE 'small' END AS lane FROM (
        SELECT * REPLACE (sha256(email) AS email), qty * price * (1 - discount) AS total,
               lower(country) AS cc, CAST(CAST(ts AS TIMESTAMP) AS DATE) AS order_day
        FROM read_json('{sys.argv[1]}', format = 'newline_delimited') WHERE status <> 'cancelled'))
    TO '{sys.argv[2]}' (FORMAT json, PARTITION_BY lane)''')
"""
_SUMMARY = """
    SELECT contains(filename, 'big/') AS big, count(*), sum(hash(id, email, total, cc, order_day))
    FROM read_json(?, filename = true, hive_partitioning = false) GROUP BY ALL ORDER BY ALL
"""
_PEERS = {
    "a plain Python loop": partial(measure, Path(peers.__file__).with_name("events_loop.py")),
    "Bytewax": partial(peers.script, "bytewax", "events_bytewax"),
    "PySpark": partial(peers.script, "pyspark", "events_spark"),
    "PyFlink": partial(peers.script, "pyflink", "events_flink"),
}
_LIMIT, _CLEAN, _DIRTY = "one DuckDB query", "Headrace", "Headrace, 1% bad times"


def generate(path: Path, lines: int, *, bad: bool) -> Path:
    query = _LINES.replace("$lines", str(lines)).replace("$bad", str(int(bad)))
    duck(f"COPY ({query}) TO '{path}' (FORMAT json)")
    return path


def with_error_lane(path: Path) -> Path:
    manifest = yaml.safe_load(PIPELINE.read_text())
    rejects = {"name": "rejects", "type": "files.write", "inputs": ["*.errors"]}
    manifest["spec"]["stages"].append({**rejects, "config": {"path": "${target}/rejects"}})
    path.write_text(yaml.safe_dump(manifest))
    return path


def engine(pipeline: Path, source: Path, target: Path, commit: str | None = None) -> Cost:
    parameters = ("--param", f"source={source}", "--param", f"target={target}")
    return command("run", pipeline, *parameters, "--state", target / ".state", commit=commit)


def summary(target: Path) -> list[tuple[bool, int, int]]:
    files = [str(path) for lane in ("big", "small") for path in target.glob(f"*{lane}/[!._]*")]
    return duckdb.execute(_SUMMARY, [files]).fetchall()


def afresh(run: Callable[[Path, Path], Cost], source: Path, target: Path) -> Cost:
    shutil.rmtree(target, ignore_errors=True)
    return run(source, target)


def compare(
    folder: Path, lines: int, runs: int, against: str | None, *, with_peers: bool
) -> dict[str, list[Cost] | str]:
    clean = generate(folder / "clean.jsonl", lines, bad=False)
    dirty = generate(folder / "dirty.jsonl", lines, bad=True)
    tolerant = with_error_lane(folder / "tolerant.yaml")
    contenders = {
        _LIMIT: partial(afresh, partial(measure, "-c", _ONE_QUERY), clean, folder / _LIMIT),
        _CLEAN: partial(afresh, partial(engine, PIPELINE), clean, folder / _CLEAN),
        _DIRTY: partial(afresh, partial(engine, tolerant), dirty, folder / "dirty"),
    }
    if against:
        earlier = partial(engine, PIPELINE, commit=against)
        contenders[at(_CLEAN, against)] = partial(afresh, earlier, clean, folder / "earlier")
    costs: dict[str, list[Cost] | str] = {**interleaved(contenders, runs)}
    for label, run in _PEERS.items() if with_peers else ():
        costs[label] = peers.once(partial(run, clean, folder / label))
    expected = summary(folder / _LIMIT)
    for label in (_CLEAN, *(each for each in _PEERS if isinstance(costs.get(each), list))):
        if (found := summary(folder / label)) != expected:
            sys.exit(f"{label}: the outputs differ: {found} and {expected}")
    rejects = duckdb.execute(f"SELECT count(*) FROM '{folder}/dirty/rejects/[!.]*.jsonl'").fetchall()[0][0]
    if not rejects or rejects + _count(summary(folder / "dirty")) != _count(expected):
        sys.exit(f"{_DIRTY}: records are missing")
    return costs


def _count(lanes: list[tuple[bool, int, int]]) -> int:
    return sum(count for _, count, _ in lanes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=2_000_000)
    parser.add_argument("--runs", type=int, default=RUNS)
    parser.add_argument("--longer", type=int, default=10, help="Times the lines, for memory; 0 skips that.")
    peers.add_switch(parser)
    add_against(parser)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        costs = compare(Path(name), options.lines, options.runs, options.against, with_peers=options.peers)
    report(costs, f"{options.lines:,} lines")
    report_against(costs, options.against)
    print(f"1% bad times take {ratio(costs[_DIRTY], costs[_CLEAN], 'cpu'):.2f} times the clean run's CPU")
    if lines := options.lines * options.longer:
        with tempfile.TemporaryDirectory() as name:
            cost = engine(PIPELINE, generate(Path(name, "long.jsonl"), lines, bad=False), Path(name, "out"))
        print(f"{lines:,} lines take {cost.cpu:.1f} CPU seconds and {cost.megabytes:.0f} MB")


if __name__ == "__main__":
    main()
