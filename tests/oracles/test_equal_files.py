"""Files are delivered over several runs, into files and into a table. See `equality` for what must hold."""

import os
from copy import deepcopy
from dataclasses import dataclass, field

import pytest
from psycopg.types.json import Jsonb

from tests.oracles.deployment import seeds, stage, write_records
from tests.oracles.equality import Case

pytestmark = pytest.mark.server("oracles")


@dataclass
class Landing:
    """The input folder, and all that was ever put there."""

    case: Case
    suffix: str
    present: dict[str, list[dict]] = field(default_factory=dict)
    delivered: list[dict] = field(default_factory=list)
    away: dict[str, list[dict]] = field(default_factory=dict)
    files: int = 0

    def path(self, name):
        return self.case.deployment.folder / "in" / name

    def records(self, *, price=None):
        dice, first = self.case.dice, len(self.delivered) + 100
        made = [
            {
                "id": number,
                "shop": dice.choice("abc"),
                "status": dice.choice(["paid", "paid", "void"]),
                "qty": dice.choice(["1", "2", "3", "4", "?"]) if number > first else "1",
                "price": price or dice.choice([9, 19, 100]),
            }
            for number in range(first, first + dice.randint(2, 5))
        ]
        self.delivered += made
        return made

    def put(self, records, name=None):
        self.files += 1
        name = name or f"stock.2026-01-{self.files:02}{self.suffix}"
        self.present[name] = records
        write_records(self.path(name), records)

    def remove(self, name):
        self.path(name).unlink()
        return self.present.pop(name)


def a_new_file(landing):
    landing.put(landing.records())


def nothing(_):
    pass


def a_fraction(landing):
    landing.put([*landing.records(price=19.0), *landing.records(price=9.5)])


def more_lines(landing):
    if landing.suffix != ".parquet":
        name = max(landing.present)
        landing.put(landing.present[name] + landing.records(), name)


def a_touch(landing):
    os.utime(landing.path(min(landing.present)))


def a_file_is_absent_for_one_run(landing):
    if len(landing.present) > 1:
        name = min(landing.present)
        landing.away[name] = landing.remove(name)


def the_next_day_begins_alike(landing):
    repeated = deepcopy(landing.remove(max(landing.present)))
    landing.delivered += repeated
    landing.put(repeated + landing.records())


def a_correction_of_the_same_size_and_time(landing):
    name = max(landing.present)
    before, records = landing.path(name).stat(), landing.present[name]
    records[0]["qty"] = str(int(records[0]["qty"]) % 4 + 1)
    landing.put(records, name)
    os.utime(landing.path(name), ns=(before.st_atime_ns, before.st_mtime_ns))


def a_file_is_withdrawn(landing):
    if len(landing.present) > 1:
        landing.remove(min(landing.present))


def build(case):
    """Gives the query over the table `source` that the pipeline stands for."""
    deployment = case.deployment
    deployment.stages.append(
        stage("stock", "files.read", path=deployment.path("in"), **case.some(read=[None, None, "All"]))
    )
    case.add("typed", "convert", fields=[{"name": "qty", "type": "INTEGER"}])
    query = "SELECT id, shop, status, qty::int, price FROM source WHERE qty <> '?'"
    if case.chance(0.6):
        case.add("paid", "filter", where="status = 'paid'")
        query += " AND status = 'paid'"
    if case.chance(0.3):
        sums = [{"name": "n", "expr": "count(*)"}, {"name": "total", "expr": "sum(qty * price)"}]
        case.add("sums", "aggregate", groupBy=["shop"], fields=sums)
        case.columns = ["shop", "n", "total"]
        return f"SELECT shop, count(*), sum(qty * price) FROM ({query}) q GROUP BY shop"
    case.columns = ["id", "shop", "status", "qty", "price"]
    return query


def finish(case):
    deployment, sums = case.deployment, "total" in case.columns
    if case.chance(0.4):
        key = case.columns[:1]
        options = case.dice.choice([{"keys": key}, {"mode": "Replace"}, *([] if sums else [{}])])
        case.add("out", "postgres.write", connection="warehouse", table="out", **options)
        case.actual = lambda: case.in_table("out")
    else:
        mode = case.dice.choice(["Replace", "ReplacePartitions", *([] if sums else [None, None])])
        options = case.some(mode=[mode], format=["jsonl", "csv", "parquet"])
        if mode == "ReplacePartitions" or case.chance(0.3):
            options["partitionBy"] = ["shop" if sums else case.dice.choice(["shop", "price"])]
        case.add("out", "files.write", path=deployment.path("out"), **options)
        case.actual = lambda: case.in_files(deployment.path("out"))
    deployment.stages.append(stage("rejects", "files.write", "*.errors", path=deployment.path("rejects")))


def deliveries(case):
    """Those after which it is plain what the target should hold."""
    reads_all = case.deployment["stock"]["config"].get("read") == "All"
    out = case.deployment["out"]["config"]
    kinds = [a_new_file, a_new_file, nothing, a_fraction, more_lines, a_touch]
    if "keys" in out or reads_all:
        kinds.append(a_correction_of_the_same_size_and_time)
    if reads_all and out.get("mode") == "Replace":
        kinds.append(a_file_is_withdrawn)
    if not reads_all and "mode" not in out and "keys" not in out:
        kinds += [a_file_is_absent_for_one_run, the_next_day_begins_alike]
    return kinds


def over_the_source(case, landing, query):
    reads_all = case.deployment["stock"]["config"].get("read") == "All"
    rows = [each for file in landing.present.values() for each in file] if reads_all else landing.delivered
    source = "jsonb_to_recordset(%s) AS t(id int, shop text, status text, qty text, price numeric)"
    return case.databases.run("truth", f"WITH source AS (SELECT * FROM {source}) {query}", [Jsonb(rows)])


def misspell(case):
    if "paid" in (each["name"] for each in case.deployment.stages):
        case.setting("paid", where="stauts = 'paid'")()
        case.note("the filter is misspelt")


@pytest.mark.parametrize("seed", seeds(0.4))
def test_the_target_equals_a_query_over_the_files(seed, tmp_path, databases):
    case = Case.of(seed, tmp_path, databases)
    landing, query = Landing(case, case.dice.choice([".jsonl", ".csv", ".parquet"])), build(case)
    finish(case)
    if case.chance(0.5):
        case.deployment.schedule()
    case.expected = lambda: over_the_source(case, landing, query)
    case.edits = {
        "stauts": case.setting("paid", where="status = 'paid'"),
        "mode: Replace": case.setting("out", mode="Replace"),
        "read: All": case.setting("stock", read="All"),
    }
    first = landing.records()
    # Text from the start, as a column of digits alone would settle on a number.
    first[-1]["qty"] = "?"
    landing.put(first)
    case.run()
    for _ in range(3):
        for name in list(landing.away):
            landing.put(landing.away.pop(name), name)
        delivery = case.dice.choice(deliveries(case))
        delivery(landing)
        case.note(delivery.__name__)
        if delivery is a_new_file and case.chance(0.3):
            misspell(case)
        case.run()
