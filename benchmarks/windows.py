"""A windowed aggregate, the stages of examples/buses, and an interval join, each against one DuckDB query.

Both read the same generated files, whose records are up to 20 s out of order, and write JSON lines.
The engine checkpoints its state as it goes. It also runs on a quarter of the input, to show whether
its memory grows. The peers are slow, so they get a tenth of the input, and a table of their own.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import yaml

from benchmarks import peers
from benchmarks.costs import RUNS, Cost, add_against, at, command, duck, interleaved, report, report_against

_MOMENT = "TIMESTAMP '2026-01-01' + to_seconds(id // 100 + hash(id, {salt}) % 20)"
_TIME = f"strftime({_MOMENT}, '%Y-%m-%dT%H:%M:%S')"
_EXAMPLE = Path(__file__).parent.parent / "examples/buses/speeders.yaml"
_INPUTS = {
    # One report in a hundred is sent twice.
    "positions": f"""
        SELECT id AS report_id, 'bus-' || hash(id) % 200 AS bus, {_TIME.format(salt=1)} AS reported_at,
               hash(id, 2) % 1200 / 10 AS speed
        FROM (SELECT n - (n % 100 = 99)::INT AS id FROM range($rows) AS numbers(n))""",
    "fines": f"""
        SELECT id AS report_id, {_TIME.format(salt=4)} AS reported_at, 20 + hash(id, 5) % 400 AS fine
        FROM range(0, $rows, 10) AS numbers(id)""",
}
_PER_MINUTE = """
    SELECT date_trunc('minute', reported_at) AS window_start, window_start + INTERVAL 1 MINUTE AS window_end,
           bus, count(*) AS reports, max(speed) AS top_speed
    FROM {} GROUP BY ALL
"""
_JOIN = """
    name: fined
    type: join
    inputs: [positions, fines]
    config:
      inputs: [{name: positions, keys: [report_id]}, {name: fines, keys: [report_id]}]
      within: 15s
      fields:
        - {name: report_id, input: positions}
        - {name: bus, input: positions}
        - {name: speed, input: positions}
        - {name: fine, input: fines}
"""
_LIMIT = "one DuckDB query"
_PEERS = {"PyFlink": ("pyflink", "windows_flink"), "Bytewax": ("bytewax", "windows_bytewax")}
_PEER_CASES = ("aggregate", "join")


@dataclass(frozen=True)
class Case:
    inputs: list[str]
    stages: list[dict[str, Any]]
    query: str


def cases() -> dict[str, Case]:
    spec = yaml.safe_load(_EXAMPLE.read_text().replace("${limit}", "75"))["spec"]
    _, once, fast, per_minute, *_ = spec["stages"]
    speeders = "(SELECT DISTINCT ON (report_id) * FROM positions) WHERE speed > 75"
    joined = """
        SELECT report_id, bus, speed, fine FROM positions JOIN fines USING (report_id)
        WHERE fines.reported_at - positions.reported_at BETWEEN INTERVAL '-15 s' AND INTERVAL '15 s'
    """
    return {
        "aggregate": Case(
            ["positions"], [{**per_minute, "inputs": ["positions"]}], _PER_MINUTE.format("positions")
        ),
        "buses": Case(["positions"], [once, fast, per_minute], _PER_MINUTE.format(speeders)),
        "join": Case(["positions", "fines"], [yaml.safe_load(_JOIN)], joined),
    }


def generate(folder: Path, rows: int, format_: str) -> Path:
    folder.mkdir()
    for name, query in _INPUTS.items():
        duck(f"COPY ({query.replace('$rows', str(rows))}) TO '{folder / name}.{format_}'")
    return folder


def file_of(folder: Path, name: str) -> Path:
    return next(folder.glob(f"{name}.*"))


def one_query(case: Case, source: Path, target: Path) -> Cost:
    target.mkdir()
    tables = ", ".join(f"{name} AS (FROM '{file_of(source, name)}')" for name in case.inputs)
    return duck(f"COPY (WITH {tables} {case.query}) TO '{target}/all.jsonl' (FORMAT json)")


def engine(case: Case, source: Path, target: Path, commit: str | None = None) -> Cost:
    timing = {"field": "reported_at", "lateness": "30s"}
    stages = [
        {
            "name": name,
            "type": "files.read",
            "config": {"path": str(file_of(source, name)), "eventTime": timing},
        }
        for name in case.inputs
    ]
    stages += case.stages
    stages.append(
        {
            "name": "out",
            "type": "files.write",
            "inputs": [stages[-1]["name"]],
            "config": {"path": str(target)},
        }
    )
    manifest = {"apiVersion": "headrace.dev/v1", "kind": "Pipeline", "metadata": {"name": "windows"}}
    (folder := target.with_suffix(".run")).mkdir()
    (folder / "pipeline.yaml").write_text(yaml.safe_dump({**manifest, "spec": {"stages": stages}}))
    return command("run", folder / "pipeline.yaml", "--state", folder / "state", commit=commit)


def peer(label: str, case: str, source: Path, target: Path) -> Cost:
    return peers.script(*_PEERS[label], case, source, file_of(source, "positions").suffix[1:], target)


def summary(folder: Path) -> object:
    """By value, since each tool spells times and numbers in its own way."""
    files = [str(path) for path in folder.glob("[!._]*")]
    types = {"window_start": "TIMESTAMP", "window_end": "TIMESTAMP", "top_speed": "DOUBLE", "speed": "DOUBLE"}
    rows = duckdb.read_json(files, format="newline_delimited")
    values = ", ".join(f"{name}::{types.get(name, 'VARCHAR')}" for name in sorted(rows.columns))
    return rows.aggregate(f"count(*), sum(hash({values}))").fetchall()


def kept(results: dict[str, object], label: str, run: Callable[[Path], Cost]) -> Cost:
    with tempfile.TemporaryDirectory() as name:
        cost = run(Path(name, "out"))
        results[label] = summary(Path(name, "out"))
    return cost


def compare(
    case: str, source: Path, runs: int, others: Iterable[str], against: str | None = None
) -> dict[str, list[Cost] | str]:
    results: dict[str, object] = {}
    ours = {at("Headrace", commit): partial(engine, commit=commit) for commit in (None, against)}
    contenders = {
        label: partial(kept, results, label, partial(run, cases()[case], source))
        for label, run in {_LIMIT: one_query, **ours}.items()
    }
    costs: dict[str, list[Cost] | str] = {**interleaved(contenders, runs)}
    for label in others:
        costs[label] = peers.once(partial(kept, results, label, partial(peer, label, case, source)))
    for label, found in results.items():
        if found != results[_LIMIT]:
            sys.exit(f"{case}, {label}: the outputs differ: {found} and {results[_LIMIT]}")
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--runs", type=int, default=RUNS)
    parser.add_argument("--format", choices=["csv", "jsonl"], default="csv")
    parser.add_argument("--only", choices=list(cases()))
    peers.add_switch(parser)
    add_against(parser)
    options = parser.parse_args()
    rows, names = options.rows, [options.only] if options.only else list(cases())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        whole, quarter, tenth = (generate(folder / str(n), rows // n, options.format) for n in (1, 4, 10))
        for case in names:
            costs = compare(case, whole, options.runs, (), options.against)
            report(costs, f"{case}, {rows:,} rows")
            report_against(costs, options.against)
            peak = engine(cases()[case], quarter, folder / case).megabytes
            print(f"With a quarter of the rows, Headrace peaks at {peak:.0f} MB\n", flush=True)
            if options.peers and case in _PEER_CASES:
                report(compare(case, tenth, options.runs, _PEERS), f"{case}, {rows // 10:,} rows")


if __name__ == "__main__":
    main()
