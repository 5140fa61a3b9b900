from datetime import datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from headrace.stages.connectors.files.read import parquet_file
from tests.support.engine import Rig


@pytest.mark.parametrize(
    ("first", "second", "values"),
    [
        (pa.array([1], pa.int32()), pa.array([2**40]), [1, 2**40]),
        (pa.array([1]), pa.array([2.5]), [1, 2.5]),
        (pa.array([2.5]), pa.array([2**53 + 1]), [2.5, 2**53 + 1]),
        (pa.array([-1]), pa.array([2**64 - 1], pa.uint64()), [-1, 2**64 - 1]),
        (
            pa.array([0.5]),
            pa.array([Decimal("0.10000000000000000001")]),
            [0.5, Decimal("0.10000000000000000001")],
        ),
        (pa.array([Decimal("100.5")]), pa.array([Decimal("0.125")]), [Decimal("100.5"), Decimal("0.125")]),
        (pa.array(["a"]).dictionary_encode(), pa.array([7]), ["a", "7"]),
        (pa.nulls(1), pa.array(["a"]), [None, "a"]),
        (pa.array([{"a": 1}]), pa.array([{"b": 2}]), [{"a": 1}, {"a": None, "b": 2}]),
        (
            pa.array([{"a": 0.5}]),
            pa.array([{"a": Decimal("0.10000000000000000001")}]),
            [{"a": 0.5}, '{"a":0.10000000000000000001}'],
        ),
    ],
)
def test_files_whose_types_differ_lose_nothing(lake, first, second, values):
    pq.write_table(pa.table({"v": first, "old": [1]}), lake.root / "1.parquet")
    earlier = lake.read(".")
    pq.write_table(pa.table({"new": [2], "v": second}), lake.root / "2.parquet")
    later = lake.read(".", earlier)
    assert earlier.column("v") + later.column("v") == values
    assert list(later.rows[0].items())[1:] == [("old", None), ("new", 2)]


def test_doubles_and_decimals_are_compared_as_numbers(tmp_path):
    (tmp_path / "in").mkdir()
    for name, values in enumerate([[Decimal("100.10")], [9.5, 20.0], [Decimal("3.00")]]):
        pq.write_table(pa.table({"v": values}), tmp_path / f"in/{name}.parquet")
    stages = """stages:
    - {name: files, type: files.read, config: {path: in, read: All}}
    - {name: top, type: sql, inputs: [files], config: {query: "SELECT max(v) AS v FROM files"}}
    - {name: out, type: files.write, inputs: [top], config: {path: out, mode: Replace}}"""
    assert Rig(tmp_path, stages).run().lines("out") == [{"v": 100.1}]


def test_a_cut_off_file_is_one_error_and_is_read_once_whole(lake):
    pq.write_table(pa.table({"n": range(100)}), lake.root / "a.parquet")
    whole = (lake.root / "a.parquet").read_bytes()
    lake.put("a.parquet", whole[:-20])
    first = lake.read(".")
    assert "cut off" in first.unparsed[0].message
    assert not lake.read(".", first).unparsed
    lake.put("a.parquet", whole)
    assert lake.read(".", first).column("n") == list(range(100))


def test_it_resumes_inside_a_row_group(lake):
    pq.write_table(pa.table({"n": range(100)}), lake.root / "a.parquet", row_group_size=30)
    first = lake.read(".", emissions=4, context={"batch_size": 10})
    assert (first.column("n"), lake.read(".", first).column("n")) == (list(range(40)), list(range(40, 100)))


def test_it_resumes_inside_a_block_that_an_earlier_engine_cut_larger(lake, monkeypatch):
    pq.write_table(pa.table({"n": range(5000)}), lake.root / "a.parquet")
    first = lake.read(".", emissions=3, context={"batch_size": 1000})
    monkeypatch.setattr(parquet_file, "_MOST_BLOCK_ROWS", 10)
    assert first.column("n") + lake.read(".", first).column("n") == list(range(5000))


def test_a_text_that_repeats_is_unpacked_a_little_at_a_time(lake):
    texts = pa.DictionaryArray.from_arrays(pa.array([0] * 6000), ["x" * 20_000])
    pq.write_table(pa.table({"s": texts}), lake.root / "a.parquet", store_schema=False)
    (batch,) = lake.read(".", emissions=1, context={"batch_size": 10}).batches
    assert batch.get_total_buffer_size() < 32 << 20


def int96(lake, name, values):
    pq.write_table(
        pa.table({"t": values}), lake.root / name, use_deprecated_int96_timestamps=True, store_schema=False
    )


def test_int96_keeps_nanoseconds_and_far_years(lake):
    far = [
        datetime.fromisoformat(each) for each in ("9999-12-31", "0001-01-01", "2026-03-01T12:00:00.000001")
    ]
    int96(lake, "1.parquet", pa.array([1_000_000_001], pa.timestamp("ns")))
    int96(lake, "2.parquet", pa.array(far))
    fine, coarse = lake.read(".").batches
    assert (fine["t"][0].value, coarse["t"].to_pylist()) == (1_000_000_001, far)
    int96(lake, "nested.parquet", pa.array([[{"at": each} for each in far]]))
    assert lake.read("nested.parquet").column("t") == [[{"at": each} for each in far]]


def test_a_changed_byte_in_what_was_written_is_noticed(lake):
    lake.write({"n": [1, 0x4242424242, 2**60]}, format="parquet", compression="none")
    (file,) = lake.files()
    file.write_bytes(file.read_bytes().replace(b"BBBBB", b"BBCBB", 1))
    read = lake.read("out")
    assert (read.rows, [each.code for each in read.unparsed]) == ([], ["UnreadableFile"])
