"""A run that stopped inside a block goes on at the same row, whichever rows are records by then."""

import pytest

from headrace.plugin.origin import Position
from tests.stages.files.harness import Read

SMALL = {"batch_size": 4}
ROWS = [f"{n};x;{n}" for n in range(10, 22)]


def csv(*rows):
    return "\n".join(["n;k;v", *rows, ""])


def stopped(lake, path, **options):
    """After the first batch."""
    for emissions in range(1, 5):
        if (read := lake.read(path, emissions=emissions, context=SMALL, **options)).rows:
            return read
    raise AssertionError


def as_first_release(read, records_out):
    """It stored only the number of records."""
    splits = {
        bucket: [[*each[:7], [*each[7][:2], records_out]] for each in entries]
        for bucket, entries in read.position.splits.items()
    }
    return Read(Position(splits, read.position.memory))


def numbers(*reads):
    return [int(n) for read in reads for n in read.column("n") if str(n).isdigit()]


@pytest.mark.parametrize(
    ("text", "before", "after"),
    [
        (csv("[id];;[kg]", *ROWS), {"unitsRow": "Keep"}, {"unitsRow": "Skip"}),
        (csv("[id];;[kg]", *ROWS), {}, {"unitsRow": "Keep"}),
        (csv("-;-;-", *ROWS), {"unitsRow": "Keep"}, {"unitsRow": "Keep", "nullValues": ["-"]}),
        (csv("short", *ROWS), {}, {"shortRows": "Pad", "columnTypes": [{"name": "n", "type": "VARCHAR"}]}),
    ],
    ids=["skip-units", "keep-units", "null-values", "short-rows"],
)
def test_an_edit_neither_skips_nor_repeats(lake, text, before, after):
    lake.put("a.csv", text)
    first = stopped(lake, "a.csv", **before)
    assert 0 < len(first.rows) < 12
    assert numbers(first, lake.read("a.csv", first, **after)) == list(range(10, 22))


def test_a_row_that_an_edit_refuses_is_reported(lake):
    lake.put("a.csv", csv(*ROWS, "short"))
    first = stopped(lake, "a.csv", shortRows="Pad")
    assert lake.read("a.csv", first).places == ["a.csv:14"]


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
def test_each_problem_is_reported_once(lake, name):
    line = '{"n": %d}' if name == "a.jsonl" else "%d"
    rows = [line % n + ("\n,,x\n" if n % 3 == 0 else "") for n in range(12)]
    lake.put(name, "\n".join(["n"] * (name == "a.csv") + rows) + "\n")
    first = stopped(lake, name, **({"skipRows": 0} if name == "a.csv" else {}))
    rest = lake.read(name, first, **({"skipRows": 0} if name == "a.csv" else {}))
    assert numbers(first, rest) == list(range(12))
    assert len(set(first.places + rest.places)) == len(first.places + rest.places) == 4


@pytest.mark.parametrize(
    "row", [b"[id];;[kg]", b"9;x;1.250", b"9;caf\xe9;1"], ids=["units", "point", "cp1252"]
)
def test_the_first_release_counted_rows_that_are_now_refused(lake, row):
    lake.put("a.csv", csv("@", *ROWS[:6], "short", *ROWS[6:]).encode().replace(b"@", row))
    options = {"columnTypes": [{"name": "n", "type": "VARCHAR"}, {"name": "v", "type": "DOUBLE"}]}
    rest = lake.read("a.csv", as_first_release(stopped(lake, "a.csv", **options), 4), **options)
    assert (numbers(rest), rest.places) == (list(range(13, 22)), [])


def test_a_total_that_the_first_release_had_not_reached_is_reported(lake):
    lake.put("a.csv", csv(*ROWS, "Total;;186"))
    options = {"columnTypes": [{"name": "n", "type": "VARCHAR"}]}
    rest = lake.read("a.csv", as_first_release(stopped(lake, "a.csv", **options), 4), **options)
    assert (numbers(rest), rest.places) == (list(range(14, 22)), ["a.csv:14"])
