import csv
import errno
import json
import os
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from headrace.api.errors import StageError
from headrace.plugin.context import Writer

FORMATS = ["jsonl", "json", "csv", "parquet"]


@pytest.mark.parametrize(
    ("column", "as_json", "as_csv"),
    [
        (pa.array([Decimal("640.00")]), "640.00", "640.00"),
        (pa.array([Decimal("0.0000000100")]), "0.0000000100", "0.0000000100"),
        (pa.array([640.0]), "640.0", "640.0"),
        (pa.array([12345678901.5]), "12345678901.5", "12345678901.5"),
        (pa.array([float("-inf")]), '"-Infinity"', "-inf"),
        (pa.array([float("nan")]), '"NaN"', "nan"),
        (
            pa.array([datetime(2026, 1, 2, 3, 4, 5, 6000, UTC)]),
            '"2026-01-02T03:04:05.006Z"',
            "2026-01-02T03:04:05.006Z",
        ),
        (pa.array([date(2026, 1, 2)]), '"2026-01-02"', "2026-01-02"),
        (pa.array([-(2**31) + 1], pa.date32()), '"-infinity"', "-infinity"),
        (pa.array([b"\xff"]), '"/w=="', "/w=="),
        (pa.array(['a"\\\n\0é']), r'"a\"\\\n\u0000é"', '"a""\\\n\0é"'),
        (pa.array([""]), '""', '""'),
        (pa.nulls(1), "null", ""),
        (pa.array(['{"a":\n[NaN]}'], pa.json_()), '{"a": ["NaN"]}', '"{""a"":\n[NaN]}"'),
        (pa.array([{"a": [1, None]}]), '{"a":[1,null]}', '"{""a"":[1,null]}"'),
        (pa.array([[(1, True)]], pa.map_(pa.int8(), pa.bool_())), '{"1":true}', '"{""1"":true}"'),
    ],
)
def test_values_are_written_exactly(lake, column, as_json, as_csv):
    lake.write({"k": [1], "v": column}, path="j")
    lake.write({"k": [1], "v": column}, path="c", format="csv")
    assert (lake.text("j"), lake.text("c")) == (f'{{"k":1,"v":{as_json}}}\n', f"k,v\n1,{as_csv}\n")


def test_formulas_stay_text_when_asked_and_numbers_stay_numbers(lake):
    lake.write(
        {"=h": ["=1+1", "@x", "a=b"], "n": [-1, 2, 3]}, format="csv", escapeFormulas=True, byteOrderMark=True
    )
    assert lake.text() == "\ufeff'=h,n\n'=1+1,-1\n'@x,2\na=b,3\n"


def test_metadata_is_written_only_when_asked(lake):
    lake.write({"n": [1], "_hr_source": ["a"], "_hr_op": ["c"], "_hr_row": [0]}, includeMetadata=["_hr_op"])
    assert lake.text() == '{"n":1,"_hr_op":"c"}\n'


@pytest.mark.parametrize("format_", FORMATS)
def test_a_field_that_appears_later_is_kept(lake, format_):
    lake.write({"a": [1], "b": pa.nulls(1)}, {"a": [2], "b": ["x"], "c": [True]}, {"a": [3]}, format=format_)
    read = lake.read("out")
    assert [read.column(name) for name in "abc"] == [[1, 2, 3], [None, "x", None], [None, True, None]]
    assert len(lake.files()) == (1 if "json" in format_ else 2)


@pytest.mark.parametrize("format_", FORMATS)
def test_files_are_capped_and_sort_in_write_order(lake, format_):
    lake.write({"n": range(20000)}, format=format_, maxFileSize="16Ki")
    assert len(lake.files()) > 5 and max(path.stat().st_size for path in lake.files()) < 2 * 16384
    assert lake.read("out").column("n") == list(range(20000))


def test_nothing_to_append_makes_no_file(lake):
    assert (lake.write({"n": pa.array([], pa.int64())}), lake.files()) == (None, [])


def test_staged_output_is_hidden_and_a_repeated_commit_changes_nothing(lake):
    writer = lake.destination()
    writer.write(pa.table({"n": [1]}))
    staged = writer.prepare()
    writer.write(pa.table({"n": [2]}))
    writer.close()
    assert [(path.name[0], path.suffix) for path in lake.files()] == [(".", "")]
    successor = lake.destination(context={"writer": Writer("job", epoch=2)})
    successor.commit(staged)
    writer.commit(staged)
    assert lake.text() == '{"n":1}\n'
    next(lake.root.glob("out/part-*")).unlink()
    writer.commit(staged)
    writer.forget_commits()
    assert lake.files() == []


def test_only_our_own_earlier_epochs_are_discarded(lake):
    writers = [
        Writer("job", 0, 4, 1),
        Writer("job", 2, 4, 1),
        Writer("job", 1, 4, 1),
        Writer("job", 0, 2, 9),
        Writer("other"),
    ]
    contexts = [{"writer": writer} for writer in writers] + [{"stage": "another"}]
    staged = []
    for number, context in enumerate(contexts):
        destination = lake.destination(context=context)
        destination.write(pa.table({"n": [number]}))
        staged.append(destination.prepare())
    successor = lake.destination(context={"writer": Writer("job", 0, 2, 5)})
    successor.discard_abandoned()
    for each in staged[:2]:
        with pytest.raises(StageError, match="something removed"):
            successor.commit(each)
    for each in staged[2:]:
        successor.commit(each)
    assert lake.read("out").column("n") == [2, 3, 4, 5]


def test_replace_removes_only_the_data_that_was_there_at_prepare(lake):
    kept = {lake.put(f"out/{name}", "x") for name in ("notes.txt", "_SUCCESS", "archive/old.csv")}
    lake.put("out/by-hand.csv", "n\n0\n")
    lake.write({"n": [1]}, format="parquet")
    first = lake.write({"n": [2]}, format="csv", mode="Replace")
    assert lake.read("out/*").column("n") == [2]
    lake.write({"n": [3]}, format="csv", mode="Replace")
    os.utime(lake.put("out/by-hand.csv", "n\n4\n"), (1, 1))
    lake.destination().commit(first)
    assert lake.read("out/*").column("n") == [4, 3] and kept < set(lake.files())


def test_replace_by_nothing_leaves_just_the_header(lake):
    lake.write({"n": [1]}, format="csv", mode="Replace")
    lake.write({"n": pa.array([], pa.int64())}, format="csv", mode="Replace")
    assert lake.text() == "n\n"


def test_replace_partitions_leaves_the_others(lake):
    options = {"partitionBy": ["day"], "mode": "ReplacePartitions"}
    lake.write({"day": [1, 10, 1], "n": [1, 2, 3]}, **options)
    lake.write({"day": [1], "n": [4]}, **options)
    assert lake.read("out").rows == [{"n": 4, "day": "1"}, {"n": 2, "day": "10"}]


def test_partition_values_stay_text_and_inside(lake):
    values = ["../../x", "007", "", None, "__HIVE_DEFAULT_PARTITION__", "a=b%20é\n", ".."]
    lake.write({"_k": values, "n": range(7)}, partitionBy=["_k"], format="parquet")
    assert {path.parent.parent for path in lake.files(".")} == {lake.root / "out"}
    assert {row["n"]: row["_k"] for row in lake.read("out").rows} == dict(enumerate(values))
    (rejected,) = lake.destination(partitionBy=["k"]).write(pa.table({"k": ["x" * 300], "n": [1]}))
    assert rejected.code == "PartitionTooLong"


def test_a_commit_of_many_files_is_described_briefly(lake):
    staged = lake.write({"k": range(120), "n": range(120)}, partitionBy=["k"])
    lake.destination().commit(staged)
    assert len(json.dumps(staged)) < 250 and len(lake.files()) == 120


@pytest.mark.parametrize("format_", ["jsonl", "parquet"])
def test_a_full_disk_is_retryable_and_leaves_nothing_behind(lake, monkeypatch, format_):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    lake.write({"n": [1]}, format=format_)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(StageError, match="the disk is full") as caught:
        lake.write({"n": [2]}, format=format_)
    assert caught.value.retryable and len(lake.files()) == 1


def test_parquet_keeps_json_and_null_types(lake):
    table = pa.table({"j": pa.array(["{}"], pa.json_()), "z": pa.nulls(1)})
    lake.write(table, format="parquet", compression="zstd")
    assert pq.ParquetFile(lake.files()[0]).read() == table


def test_values_that_repeat_are_spelled_as_single_ones_are(lake):
    values = {"at": [datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC), None], "x": [2.0, None]}
    lake.write({name: each * 1500 for name, each in values.items()})
    assert lake.text() == '{"at":"2026-01-02T03:04:05Z","x":2.0}\n{"at":null,"x":null}\n' * 1500


@pytest.mark.parametrize("format_", ["jsonl", "json", "csv"])
@pytest.mark.parametrize(("rows", "groups"), [(1, 1), (2 * 3640, 1), (9001, 1), (2 * 4096, 1), (700, 40)])
def test_long_and_wide_batches_keep_each_value_in_its_place(lake, format_, rows, groups):
    def record(n):
        day, note = (date(2026, 1, 1 + n % 9), None if n % 7 == 0 else f'é"\t{n}' if n % 997 == 1 else "x")
        values = {"n": n, "price": n / 4, "day": day, "note": note}
        return {f"{name}{group}": value for group in range(groups) for name, value in values.items()}

    records = [record(n) for n in range(1, rows + 1)]
    # A slice, as its columns then start inside their buffers.
    lake.write(pa.Table.from_pylist([record(0), *records]).slice(1), format=format_)
    text = lake.text()
    if format_ == "csv":
        expected = [{name: str("" if v is None else v) for name, v in each.items()} for each in records]
        assert list(csv.DictReader(text.splitlines())) == expected
    else:
        found = json.loads(text) if format_ == "json" else list(map(json.loads, text.splitlines()))
        assert found == json.loads(json.dumps(records, default=str))


@pytest.mark.parametrize("odd", ['"', "\\", "\x1f", "\0"])
def test_one_odd_character_among_plain_texts_is_escaped(lake, odd):
    lake.write({"v": ["plain é", f"a{odd}b"]})
    assert [json.loads(line)["v"] for line in lake.text().split("\n")[:-1]] == ["plain é", f"a{odd}b"]
