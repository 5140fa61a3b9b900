"""What `benchmarks.growth` runs. Each case writes its input into a folder, and gives the command."""

import gzip
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import fastavro
import openpyxl
import yaml

Stage = dict[str, Any]


@dataclass(frozen=True)
class Command:
    arguments: list[str]
    # How many records it must read.
    records: int | None = None
    # If given, the command first runs unmeasured, and this then makes the input.
    after_first_run: Callable[[], None] | None = None
    # For a command that listens: this sends the input while it runs, and it is then drained.
    send: Callable[[], None] | None = None
    # If given, the command can run again on the same input once these folders are removed.
    leaves: tuple[Path, ...] = ()


Case = Callable[[Path, int], Command]
# A record's key, from its number `i`. Many keys are each in four records in a row.
FEW, MANY = "md5((i % 100)::VARCHAR)", "md5((i // 4)::VARCHAR)"
_COUNT = [{"name": "records", "expr": "count(*)"}]


def resource(kind: str, name: str, **spec: object) -> dict[str, object]:
    return {"apiVersion": "headrace.dev/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def stage(name: str, type_: str, *inputs: str, **config: object) -> Stage:
    return {"name": name, "type": type_, "inputs": list(inputs), "config": config}


def _copying(name: str, source: str, target: str, steps: int, salt: int) -> dict[str, object]:
    """The salt keeps one command from finding the expressions of an earlier one in a cache."""
    stages = [stage("s0", "files.read", path=source)]
    for step in range(1, steps + 1):
        fields = [{"name": f"f{step}", "expr": f"round(price * {step}, {salt})"}]
        stages.append(stage(f"s{step}", "compute", f"s{step - 1}", fields=fields))
    return resource("Pipeline", name, stages=[*stages, stage("out", "files.write", f"s{steps}", path=target)])


def _analysing(folder: Path, command: str, manifests: list[dict[str, object]]) -> Command:
    (folder / "all.yaml").write_text(yaml.safe_dump_all(manifests))
    return Command([command, str(folder)])


def stages(folder: Path, size: int) -> Command:
    salts = range(5 * int(folder.name), 5 * int(folder.name) + 5)
    return _analysing(folder, "validate", [_copying(f"p{n}", "in", "out", min(size, 498), n) for n in salts])


def jobs(folder: Path, size: int) -> Command:
    pipelines = [
        _copying(f"p{n}", f"/{folder.name}/{n}", f"/{folder.name}/{n + 1}", 2, 2) for n in range(size)
    ]
    runners = [resource("Job", f"j{n}", pipeline={"name": f"p{n}"}) for n in range(size)]
    return _analysing(folder, "graph", [*pipelines, *runners])


def running(folder: Path, records: int, *all_stages: Stage) -> Command:
    if all_stages[-1]["type"] != "files.write":
        all_stages = (*all_stages, stage("out", "discard", all_stages[-1]["name"]))
    (folder / "p.yaml").write_text(yaml.safe_dump(resource("Pipeline", "p", stages=list(all_stages))))
    arguments = ["run", str(folder / "p.yaml"), "--state", str(folder / "state")]
    return Command(arguments, records, leaves=(folder / "state", folder / "out"))


def _made(file: Path, size: int, columns: str, options: str = "") -> str:
    duckdb.execute(f"COPY (SELECT {columns} FROM range({size}) r(i)) TO '{file}' {options}")
    return str(file)


def _events(folder: Path, size: int, key: str, name: str = "a") -> Stage:
    """A hundred a second."""
    columns = f"{key} AS k, TIMESTAMP '2026-01-01' + to_milliseconds(i * 10) AS t, i AS v"
    path = _made(folder / f"{name}.parquet", size, columns)
    return stage(name, "files.read", path=path, eventTime={"field": "t"})


def through(type_: str, key: str, **config: object) -> Case:
    return lambda folder, size: running(
        folder, size, _events(folder, size, key), stage("it", type_, "a", **config)
    )


def windows(key: str, expr: str = "count(*)", **window: str) -> Case:
    return through("aggregate", key, groupBy=["k"], fields=[{"name": "x", "expr": expr}], window=window)


def sliding(key: str, frame: str) -> Case:
    return through("sql", key, query=f"SELECT sum(v) OVER (PARTITION BY k ORDER BY _hr_time {frame}) FROM a")


def joined(key: str, **config: str) -> Case:
    def case(folder: Path, size: int) -> Command:
        origins = [_events(folder, size, key, name) for name in "ab"]
        inputs = [{"name": name, "keys": ["k"]} for name in "ab"]
        return running(folder, 2 * size, *origins, stage("it", "join", "a", "b", inputs=inputs, **config))

    return case


def looked_up(key: str) -> Case:
    def case(folder: Path, size: int) -> Command:
        file = {"path": _made(folder / "rows.parquet", size, f"{key} AS k, i AS found")}
        return through("lookup", key, file=file, keys=[{"field": "k"}], onMultiple="First")(folder, size)

    return case


def coded(key: str, code: str) -> Case:
    return through("python", key, code=f"def group_by(record):\n    yield record['k']\n{code}")


def exploded(folder: Path, size: int) -> Command:
    path = _made(folder / "a.parquet", 100, f"repeat(md5(i::VARCHAR), 100) AS note, range({size}) AS items")
    return running(
        folder, 100, stage("a", "files.read", path=path), stage("it", "explode", "a", field="items")
    )


def partitioned(folder: Path, size: int) -> Command:
    out = stage("out", "files.write", "a", path=str(folder / "out"), partitionBy=["k"], format="parquet")
    return running(folder, 100 * size, _events(folder, 100 * size, f"i % {size}"), out)


def _reading(folder: Path, records: int, path: object) -> Command:
    return running(folder, records, stage("a", "files.read", path=str(path)))


def copied(name: str, options: str = "") -> Case:
    columns = "i AS id, 'name ' || i AS name, i % 997 + 0.5 AS price"
    return lambda folder, size: _reading(folder, size, _made(folder / name, size, columns, options))


def text(folder: Path, size: int) -> Command:
    path = _made(folder / "a.log", size, "'line ' || i", "(FORMAT csv, HEADER false)")
    return running(folder, size, stage("a", "files.read", path=path, format="text"))


def avro(folder: Path, size: int) -> Command:
    fields = [{"name": "id", "type": "long"}, {"name": "name", "type": "string"}]
    with (file := folder / "a.avro").open("wb") as out:
        records = ({"id": n, "name": f"name {n}"} for n in range(size))
        fastavro.writer(out, {"type": "record", "name": "row", "fields": fields}, records)
    return _reading(folder, size, file)


def packed_xml(folder: Path, size: int) -> Command:
    with gzip.open(file := folder / "a.xml.gz", "wt", 1) as out:
        out.write("<all>")
        out.writelines(f"<row><id>{n}</id><name>name {n}</name></row>" for n in range(size))
        out.write("</all>")
    return _reading(folder, size, file)


def workbook(folder: Path, size: int) -> Command:
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in [["id", "name"], *([n, f"name {n}"] for n in range(size))]:
        sheet.append(row)
    book.save(file := folder / "a.xlsx")
    return _reading(folder, size, file)


def long_records(folder: Path, size: int) -> Command:
    (file := folder / "a.jsonl").write_text((json.dumps({"text": "x" * 1024 * size}) + "\n") * 300)
    return _reading(folder, 300, file)


def many_files(folder: Path, size: int, *, begin_alike: bool) -> Command:
    (inbox := folder / "in").mkdir()
    for n in range(size):
        (inbox / f"part-{n}.jsonl").write_text(f'{{"id": {0 if begin_alike else n}}}\n{{"id": {n}}}\n')
    return _reading(folder, 2 * size, inbox)


_AGGREGATOR = "def aggregate(key, records, emit):\n    emit({'k': key, 'x': sum(1 for _ in records)})"
_REDUCER = (
    "def add(total, record):\n    return (total or 0) + 1\n"
    "def result(key, total, emit):\n    emit({'k': key, 'x': total})"
)
_REMEMBERING = (
    "seen = {}\n"
    "def transform(record, emit):\n    seen[record['k']] = record['v']\n"
    "def snapshot():\n    return seen\n"
    "def restore(snapshot):\n    seen.update(snapshot)"
)
_MEDIANS = "SELECT k, median(v) AS m FROM a GROUP BY k"
# Each with its usual size. Nothing closes within 30 days.
CASES: dict[str, tuple[Case, int]] = {
    "validate 5 Pipelines, stages in each": (stages, 50),
    "graph, Jobs": (jobs, 80),
    "read CSV in gzip": (copied("a.csv.gz"), 1_000_000),
    "read JSON Lines": (copied("a.jsonl", "(FORMAT json)"), 800_000),
    "read a JSON array": (copied("a.json", "(FORMAT json, ARRAY true)"), 150_000),
    "read Parquet": (copied("a.parquet"), 2_000_000),
    "read text": (text, 3_000_000),
    "read Avro": (avro, 200_000),
    "read XML in gzip": (packed_xml, 25_000),
    "read Excel": (workbook, 6_000),
    "read 300 records, KiB in each": (long_records, 200),
    "read files": (partial(many_files, begin_alike=False), 400),
    "read files that begin alike": (partial(many_files, begin_alike=True), 400),
    "write partitions": (partitioned, 400),
    "explode 100 records, items in each": (exploded, 10_000),
    "dedupe, few keys": (through("dedupe", FEW, keys=["k"]), 800_000),
    "dedupe, many keys, never forgets": (through("dedupe", MANY, keys=["k"]), 600_000),
    "dedupe, many keys, within": (through("dedupe", MANY, keys=["k"], within="1m"), 500_000),
    "lookup, few keys": (looked_up(FEW), 300_000),
    "lookup, many keys": (looked_up(MANY), 300_000),
    "aggregate, few keys": (through("aggregate", FEW, groupBy=["k"], fields=_COUNT), 1_200_000),
    "aggregate, many keys": (through("aggregate", MANY, groupBy=["k"], fields=_COUNT), 700_000),
    "tumbling, few keys": (windows(FEW, type="Tumbling", size="1m"), 1_000_000),
    "tumbling, many keys, never closes": (windows(MANY, type="Tumbling", size="30d"), 600_000),
    "tumbling median, never closes": (windows(FEW, "median(v)", type="Tumbling", size="30d"), 600_000),
    "hopping, many keys": (windows(MANY, type="Hopping", size="2m", slide="1m"), 500_000),
    "sessions, many keys": (windows(MANY, type="Session", gap="1m"), 150_000),
    "sessions, few keys, never close": (windows(FEW, type="Session", gap="1m"), 200_000),
    "sessions, many keys, never close": (windows(MANY, type="Session", gap="30d"), 250_000),
    "OVER rows, many keys": (sliding(MANY, "ROWS 2 PRECEDING"), 200_000),
    "OVER range, few keys": (sliding(FEW, "RANGE INTERVAL 1 MINUTE PRECEDING"), 350_000),
    "OVER range, never closes": (sliding(FEW, "RANGE INTERVAL 30 DAY PRECEDING"), 200_000),
    "join, many keys": (joined("i", within="1m"), 400_000),
    "join, many keys, never closes": (joined("i", within="30d"), 300_000),
    "join of a whole run": (joined("i"), 400_000),
    "sql on a whole run": (through("sql", MANY, query="FROM a ORDER BY k"), 400_000),
    "python aggregator, many keys": (coded(MANY, _AGGREGATOR), 15_000),
    "python reducer, few keys": (coded(FEW, _REDUCER), 80_000),
    "python snapshot, many keys": (through("python", MANY, code=_REMEMBERING), 100_000),
}
# These are of interest only under a limit on memory, where they run in passes.
LIMITED_CASES: dict[str, tuple[Case, int]] = {
    "tumbling sum, never closes": (windows(MANY, "sum(v)", type="Tumbling", size="30d"), 400_000),
    **{
        f"sql with {label}": (through("sql", key, query=query), 400_000)
        for label, key, query in [
            ("medians and LIMIT", FEW, f"{_MEDIANS} ORDER BY m LIMIT 5"),
            ("a large LIMIT", MANY, "FROM a ORDER BY k LIMIT 10000000"),
            ("DISTINCT", MANY, "SELECT DISTINCT k, v FROM a ORDER BY k"),
            ("DISTINCT ON", MANY, "SELECT DISTINCT ON (v // 2) * FROM a ORDER BY v // 2, t DESC"),
            ("UNION", MANY, "SELECT k, v FROM a UNION SELECT k, v + 1 FROM a ORDER BY k"),
            ("UNION ALL and medians", FEW, f"SELECT k, v FROM a UNION ALL {_MEDIANS}"),
            ("the median of one group", FEW, "SELECT median(v) FROM a"),
            ("a quantile of one group", FEW, "SELECT quantile_cont(v, 0.9) FROM a"),
            ("the mode of one group", MANY, "SELECT mode(k) FROM a"),
            ("a list of one group", MANY, "SELECT len(list(k)) FROM a"),
        ]
    },
}
