"""Many tables into one files.write."""

import duckdb
import pyarrow as pa
import pyarrow.dataset
import pytest

from headrace.api.errors import StageError
from headrace.plugin.tables import TableInfo, with_table
from headrace.stages.connectors.files.config import FilesWrite
from headrace.stages.storage.volume import Volume


def table(name, **columns):
    records = pa.table({field: pa.array(values, pa.int64()) for field, values in columns.items()})
    return with_table(
        records.append_column("_hr_table", pa.repeat(name, len(records))), TableInfo(name=name, load="1")
    )


def folders(lake):
    return sorted({str(path.parent.relative_to(lake.root / "out")) for path in lake.files()})


@pytest.mark.parametrize("format_", ["jsonl", "csv", "parquet"])
@pytest.mark.parametrize("options", [{}, {"perTable": True}, {"partitionBy": ["_hr_table"]}])
def test_each_table_keeps_its_own_columns(lake, format_, options):
    lake.write(table("s.a", x=[1]), table("s.b", y=[2]), table("s.a", x=[3]), format=format_, **options)
    assert len(lake.files()) == (1 if (format_, options) == ("jsonl", {}) else 2)
    if len(lake.files()) == 1:
        assert lake.text() == '{"x":1}\n{"y":2}\n{"x":3}\n'
    else:
        found = [lake.read(str(path.relative_to(lake.root))).rows for path in lake.files()]
        assert found == [[{"x": 1}, {"x": 3}], [{"y": 2}]]


def test_other_readers_understand_the_folder_of_a_table(lake):
    lake.write(table("s.a", x=[1]), format="parquet", partitionBy=["_hr_table"])
    expected, out = [{"x": 1, "hr_table": "s.a"}], lake.root / "out"
    assert pa.dataset.dataset(out, partitioning="hive").to_table().to_pylist() == expected
    assert duckdb.sql(f"FROM '{out}/*/*.parquet'").to_arrow_table().to_pylist() == expected
    read = lake.read("out")
    assert (read.rows, read.batches[0]["_hr_table"].to_pylist()) == (expected, ["s.a"])


def test_a_partition_is_replaced_by_an_empty_table_and_under_its_first_name(lake):
    options = {"partitionBy": ["_hr_table"], "mode": "ReplacePartitions"}
    lake.write(*(table(name, x=[1]) for name in ("s.a", "s.b", "s.c")), **options)
    (lake.root / "out/hr_table=s.a").rename(lake.root / "out/%5Fhr_table=s.a")
    lake.write(table("s.a", x=[2]), table("s.b", x=[]), **options)
    assert (folders(lake), lake.read("out").column("x")) == (["hr_table=s.a", "hr_table=s.c"], [2, 1])


def test_replace_takes_the_tables_of_the_run_even_if_they_are_empty(lake):
    options = {"perTable": True, "mode": "Replace", "format": "csv"}
    lake.write(*(table(name, x=[1]) for name in ("s.a", "s.b", "s.c")), **options)
    lake.write(table("s.a", x=[2]), table("s.b", y=[]), **options)
    assert [lake.text(f"out/s.{name}") for name in "abc"] == ["x\n2\n", "y\n", "x\n1\n"]


@pytest.mark.parametrize(
    ("mode", "left"), [("Append", [1, 3, 2, 4]), ("ReplacePartitions", [3, 2, 4]), ("Replace", [3, 4])]
)
def test_partitions_lie_within_each_table(lake, mode, left):
    options = {"perTable": True, "partitionBy": ["k"], "mode": mode}
    lake.write(table("s.a", k=[1, 2], x=[1, 2]), table("s.b", k=[1], x=[4]), **options)
    lake.write(table("s.a", k=[1], x=[3]), **options)
    assert (lake.read("out").column("x"), folders(lake)[0]) == (left, "s.a/k=1")


def test_any_name_gives_one_visible_folder_inside_the_path(lake):
    names = ["..", "../x.y", "_s._t", "s.a=b", "s.a%3Db", "s.*", "s.é\n", "/s.t", "s.t."]
    lake.write(*(table(name, x=[x]) for x, name in enumerate(names)), perTable=True)
    assert {path.parent.parent for path in lake.files(".")} == {lake.root / "out"}
    assert len(folders(lake)) == len(names)
    assert sorted(lake.read("out").rows, key=str) == [{"x": x} for x in range(len(names))]


def test_records_of_no_table_stop_the_run(lake):
    with pytest.raises(StageError, match="leave perTable out"):
        lake.write({"x": [1]}, perTable=True)


def test_each_table_is_a_dataset():
    config = FilesWrite(connection="lake", path="out", per_table=True)
    found = config.datasets_fed({"lake": Volume(claim_name="lake")}, ["s.a", "_s.b", None])
    assert [(each.id, each.table) for each in found] == [
        ("volume://lake/out/s.a", "s.a"),
        ("volume://lake/out/%5Fs.b", "_s.b"),
        ("volume://lake/out", None),
    ]
