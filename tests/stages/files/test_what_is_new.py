"""No delivery is skipped because it looks like an earlier one, and none is read twice for being away."""

import gzip
import json
import os
import shutil
import zlib
from dataclasses import replace

import pytest

from headrace.plugin.origin import Position
from headrace.stages.connectors.files.read import source, tracker
from headrace.stages.connectors.files.read.rotation import is_rotated_name
from headrace.stages.storage import disk
from tests.stages.files.harness import ROWS, large_parquet, lines


def deliver(lake, name, content, *, in_place=False):
    """With one fixed time, as archives and reproducible builds give."""
    path = lake.put(name if in_place else ".incoming", content)
    os.utime(path, (1e9, 1e9))
    return path.rename(lake.root / name)


def numbers_in(read):
    return [n for batch in read.batches for n in batch["n"].to_pylist()]


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("a.csv", "n\n0\n%d\n"),
        ("a.json", '[{"n": 0}, {"n": %d}]'),
        ("a.xml", "<a><r><n>0</n></r><r><n>%d</n></r></a>"),
    ],
)
def test_new_content_of_the_same_size_and_time_is_read(lake, name, template, in_place):
    read = None
    for number in (1, 2, 1):
        deliver(lake, name, template % number, in_place=in_place)
        read = lake.read(".", read)
        assert list(map(int, read.column("n"))) == [0, number]


@pytest.mark.parametrize(
    ("name", "broken", "mended"),
    [
        ("a.json", '[{"n": 1}, {"n"; 2}]', '[{"n": 1}, {"n": 2}]'),
        ("a.jsonl", '{"n": 1}\n{"n": 2]', '{"n": 1}\n{"n": 2}'),
        ("a.xml", "<a><r><n>2</n></r></b>", "<a><r><n>2</n></r></a>"),
    ],
)
def test_a_mended_end_of_the_same_size_is_read_and_a_touched_one_is_not(lake, name, broken, mended):
    lake.put(name, broken)
    first = lake.read(".")
    deliver(lake, name, broken)
    touched = lake.read(".", first)
    deliver(lake, name, mended)
    assert (len(first.unparsed), touched.unparsed) == (1, [])
    assert list(map(int, lake.read(".", touched).column("n"))) == [2]


def test_parquet_corrected_in_its_middle_is_read_anew(lake):
    deliver(lake, "a.parquet", large_parquet(1))
    first = lake.read(".")
    lake.put("a.parquet", large_parquet(1))
    touched = lake.read(".", first)
    deliver(lake, "a.parquet", large_parquet(2))
    numbers = numbers_in(lake.read(".", touched))
    assert (touched.batches, len(numbers), numbers[ROWS // 2]) == ([], ROWS, 2)


def test_an_idle_run_opens_no_file_and_moves_no_offset(lake, monkeypatch):
    monkeypatch.setattr(disk, "_CLOCK_TICK_NS", 0)
    lake.put("a.jsonl", lines(1))
    lake.write({"n": [2]}, format="parquet")
    first = lake.read(".")
    monkeypatch.delattr(source.FileSource, "open")
    assert lake.read(".", first).position == first.position


@pytest.mark.parametrize("large_bytes", [tracker.LARGE_BYTES, 0])
def test_a_followed_file_that_grew_and_changed_in_its_middle_is_read_anew(lake, monkeypatch, large_bytes):
    monkeypatch.setattr(tracker, "LARGE_BYTES", large_bytes)
    monkeypatch.setattr(tracker, "CHECKED_BYTES_A_SECOND", 30_000)
    path = lake.put("a.jsonl", lines(*[1] * 1000))
    with lake.following("a.jsonl") as until:
        until(lambda read: read.rows)
        lake.append("a.jsonl", lines(3))
        until(lambda read: 3 in read.column("n"))
        with path.open("r+b", buffering=0) as file:
            file.write(lines(*[1] * 500, 2, *[1] * 499, 3, 4).encode())
        read = until(lambda read: 2 in read.column("n"))
    assert read.column("n")[-1002:] == [*[1] * 500, 2, *[1] * 499, 3, 4]


def test_a_followed_file_that_goes_back_to_earlier_content_is_read_anew(lake):
    with lake.following("a.jsonl") as until:
        for count, number in enumerate([1, 2, 1], 1):
            deliver(lake, "a.jsonl", lines(number))
            read = until(lambda read, count=count: len(read.rows) == count)
    assert read.column("n") == [1, 2, 1]


@pytest.mark.parametrize("second", [(1,), (1, 2), (1, 2, 3)])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("stock.2026-01-01.jsonl", "stock.2026-01-02.jsonl"),
        ("stock.jsonl", "stock-2026-01-02.jsonl"),
        ("stock.jsonl.20260101", "stock.jsonl.20260102"),
        ("stock.1.jsonl", "stock.2.jsonl"),
        ("monday.jsonl", "tuesday.jsonl"),
    ],
)
def test_a_delivery_that_begins_like_a_removed_one_is_read_whole(lake, old, new, second):
    path = deliver(lake, old, lines(1, 2))
    first = lake.read(".")
    path.unlink()
    deliver(lake, new, lines(*second))
    assert lake.read(".", first).column("n") == list(second)
    with lake.following(".", first) as until:
        assert until(lambda read: read.rows).column("n") == list(second)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("app.log", "app.log.1"),
        ("app.log", "app.log-20260131.gz"),
        ("app.log", "app-2026-01-31.2.log.gz"),
        ("app.log.9", "app.log.10.gz"),
        ("app.1.log", "app.2.log"),
        ("app", "app.1"),
        ("day1.csv", "day1.csv.gz"),
    ],
)
def test_the_names_that_rotation_gives(old, new):
    assert is_rotated_name(f"d/{old}", f"d/{new}") and not is_rotated_name(f"d/{old}", f"e/{new}")


def test_a_renamed_file_that_grew_continues(lake):
    path = lake.put("current.jsonl", lines(1))
    first = lake.read(".")
    lake.append("current.jsonl", lines(2))
    path.rename(lake.root / "2026-01-01.jsonl")
    assert lake.read(".", first).column("n") == [2]


def test_a_shorter_rotation_that_only_begins_alike_is_read(lake):
    path = lake.put("app.jsonl", lines(0, 1, 2, 3))
    with lake.following("app.jsonl") as until:
        before = until(lambda read: read.rows)
    path.with_name("app.jsonl.2.gz").write_bytes(gzip.compress(path.read_bytes()))
    lake.put("app.jsonl.1", lines(0, 4))
    lake.put("app.jsonl", lines(0, 5))
    with lake.following("app.jsonl", before) as until:
        assert sorted(until(lambda read: {4, 5} <= set(read.column("n"))).column("n")) == [0, 0, 4, 5]


def test_files_that_are_away_for_some_runs_are_not_read_again(lake, tmp_path, monkeypatch):
    monkeypatch.setattr(tracker, "MOST_MISSING", 2)
    for number in range(6):
        lake.put(f"in/away/{number}.jsonl", lines(number))
    lake.write({"n": [6]}, path="in/away", format="parquet")
    read = lake.read("in")
    shutil.move(lake.root / "in/away", tmp_path)
    for number in (7, 8):
        lake.put(f"in/{number}.jsonl", lines(number))
        read = lake.read("in", read)
    shutil.copytree(tmp_path / "away", lake.root / "in/away")
    lake.append("in/away/0.jsonl", lines(9))
    lake.put("in/away/1.jsonl", lines(10))
    assert lake.read("in", read).column("n") == [9, 10]


def test_files_that_come_and_go_do_not_fill_the_checkpoint(lake, monkeypatch):
    monkeypatch.setattr(tracker, "MOST_MISSING", 3)
    read = None
    for day in range(10, 20):
        path = lake.put(f"{day}.jsonl", lines(day))
        read = lake.read(".", read)
        path.unlink()
    assert read.tracked == [f"{day}.jsonl" for day in range(16, 20)]
    monkeypatch.setattr(tracker, "MISSING_SECONDS", 0)
    lake.put("20.jsonl", lines(20))
    assert lake.read(".", read).tracked == ["20.jsonl"]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_touched_file_is_not_read_again_for_a_new_encoding(lake, pack):
    path = lake.put("a.csv", pack("city\nŁódź\n".encode("cp1250")))
    first = lake.read(".")
    os.utime(path, (1, 1))
    assert lake.read(".", first, encoding="cp1250").rows == []


def test_a_file_that_was_refused_whole_is_tried_again_with_new_options(lake):
    lake.put("a.json", '{"rows": [{"n": 1}]}')
    lake.put("b.jsonl", lines(2))
    first = lake.read(".", recordsField="data")
    again = lake.read(".", first, recordsField="data")
    assert (first.places, again.unparsed) == (["a.json:1"], [])
    assert lake.read(".", again, recordsField="rows").column("n") == [1]


@pytest.mark.parametrize(("more", "found"), [("5\n3,30\n", [25, 30]), ("\r\n3,30\n", [30])])
def test_a_row_that_was_read_before_it_was_whole_is_read_again(lake, more, found):
    lake.put("a.csv", "id,n\n1,10\n2,2")
    first = lake.read(".")
    lake.append("a.csv", more)
    second = lake.read(".", first)
    assert (second.column("n"), second.unparsed, lake.read(".", second).rows) == (found, [], [])


@pytest.mark.parametrize(("name", "is_missing"), [("a.parquet", True), ("a.json", True), ("a.jsonl", False)])
def test_a_file_that_is_yet_to_be_written_is_no_empty_source(lake, name, is_missing):
    lake.put(name, "")
    for options, expected in [({}, is_missing), ({"allowNoFiles": True}, False)]:
        origin = lake.origin(".", **options)
        list(origin.read(Position()))
        assert bool(origin.missing) == expected


def as_stored_by_0_1_0(lake, read):
    """Seven values to an entry, with the file's time as its version, and only the ends of Parquet checked."""
    splits = json.loads(json.dumps(read.position.splits))
    for entry in (entry for entries in splits.values() for entry in entries):
        path = lake.root / entry[0]
        entry[6:] = [f"{path.stat().st_mtime_ns:x}"]
        if path.suffix == ".parquet":
            data = path.read_bytes()
            entry[3] = zlib.crc32(data[: 512 << 10] + data[-512 << 10 :], len(data))
    return replace(read, position=Position(splits, {"fields": read.position.memory["fields"]}))


def test_offsets_of_the_first_release_go_on(lake):
    large = lake.put("a.parquet", large_parquet(1))
    lake.put("cut.jsonl", lines(1) + "{cut")
    log = lake.put("app.jsonl", lines(2))
    stored = as_stored_by_0_1_0(lake, lake.read("."))
    lake.append("app.jsonl", lines(3))
    log.rename(f"{log}.1")
    upgraded = lake.read(".", stored)
    assert (upgraded.column("n"), upgraded.unparsed) == ([3], [])
    os.utime(large, (1, 1))
    assert lake.read(".", upgraded).batches == []
    lake.put("a.parquet", large_parquet(2))
    assert numbers_in(lake.read("*.parquet", stored))[-ROWS // 2] == 2
