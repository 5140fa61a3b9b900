"""What must hold of any data."""

import gzip
import json
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from headrace.stages.formats.json import records as json_records
from tests.stages.files.harness import Lake

seeded = settings(
    max_examples=40, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
texts = st.text('ab1 ,;"\\\n\r\té😀', max_size=6)
numbers = st.one_of(
    st.integers(-9, 9), st.integers(-(2**70), 2**70), st.floats(allow_nan=False, allow_infinity=False)
)
values = st.recursive(
    st.one_of(st.none(), st.booleans(), numbers, texts),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("abc"), inner, max_size=2),
    max_leaves=3,
)
records = st.dictionaries(st.sampled_from("abcd"), values, max_size=3)
json_rows = st.lists(records.map(json.dumps) | st.sampled_from(["", '{"a": ', "7"]), min_size=8, max_size=30)
cells = st.sampled_from(["", "1", "007", "2.5", "x", '"a\nb"', '"open', "true", "9007199254740993", "1,2"])
csv_rows = st.lists(st.tuples(cells, cells).map(",".join), min_size=8, max_size=40)
files = st.one_of(
    json_rows.map(lambda rows: ("a.jsonl", "\n".join(rows).encode())),
    json_rows.map(lambda rows: ("a.jsonl.gz", gzip.compress("\n".join(rows).encode("utf-16")))),
    st.lists(records, min_size=8).map(lambda rows: ("a.json", json.dumps(rows, indent=1).encode())),
    csv_rows.map(lambda rows: ("a.csv", "\n".join(["a,b", *rows]).encode())),
)


@seeded
@given(file=files, batch_size=st.integers(1, 5), stride=st.integers(1, 3))
def test_any_batch_size_and_any_resume_point_give_the_same_records(
    tmp_path_factory, small_blocks, file, batch_size, stride
):
    lake = Lake(tmp_path_factory.mktemp("lake"))
    lake.put(*file)
    whole = lake.read(".")
    parts = [lake.read("none/*")]
    while len(parts) < 2 or parts[-1].position != parts[-2].position:
        parts.append(lake.read(".", parts[-1], emissions=stride, context={"batch_size": batch_size}))
    assert repr([row for part in parts for row in part.rows]) == repr(whole.rows)
    assert [line for part in parts for line in part.unparsed] == whole.unparsed
    assert all(batch.num_rows <= batch_size for part in parts for batch in part.batches)


def holds(read, written):
    if read is None or written is None:
        return read is written
    if isinstance(read, dict):
        return all(holds(read.get(key), written.get(key)) for key in read | written)
    if isinstance(read, list):
        return len(read) == len(written) and all(map(holds, read, written))
    if isinstance(read, str):
        return read == written or json.loads(read) == written
    return read == (Decimal(repr(written)) if isinstance(read, Decimal) else written)


@seeded
@given(rows=st.lists(records, min_size=8, max_size=30))
def test_each_json_record_arrives_intact_or_is_an_error(tmp_path_factory, small_blocks, monkeypatch, rows):
    monkeypatch.setattr(json_records, "_SAMPLE_LINES", 1)
    lake = Lake(tmp_path_factory.mktemp("lake"))
    lake.put("a.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    read = lake.read(".")
    expected = [row for line, row in enumerate(rows, 1) if f"a.jsonl:{line}" not in read.places]
    assert holds(read.rows, expected)


TYPED = pa.schema({"id": pa.int64(), "x": pa.float64(), "s": pa.string(), "b": pa.bool_()})
typed_rows = st.fixed_dictionaries(
    {
        "id": st.integers(-(2**63), 2**63 - 1),
        "x": st.none() | st.floats(allow_nan=False, allow_infinity=False),
        "s": st.none() | texts.map("t{}".format),
        "b": st.none() | st.booleans(),
    }
)


@pytest.mark.parametrize("format_", ["jsonl", "json", "csv", "parquet"])
@seeded
@given(
    rows=st.lists(typed_rows, min_size=1),
    cut=st.integers(0, 3),
    compression=st.sampled_from(["none", "gzip"]),
)
def test_what_is_written_is_read_back(tmp_path_factory, format_, rows, cut, compression):
    lake = Lake(tmp_path_factory.mktemp("lake"))
    table = pa.Table.from_pylist(rows, TYPED)
    lake.write(table[:cut], table[cut:], format=format_, compression=compression)
    read = lake.read("out")
    assert (read.rows, read.unparsed) == (rows, [])
