"""Ordinary files that look odd, and damaged ones that look ordinary."""

import gzip
import io
import json
from zlib import crc32

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from headrace.api.errors import StageError
from headrace.stages.connectors.files.read.offsets import Entry
from headrace.stages.storage.disk import Disk
from tests.stages.files.harness import workbook

MASKED = {"covered": frozenset({"name"})}
PEOPLE = "id,name,city\n1,Ann,Rome\n"
UUID = "0a1b2c3d-1111-2222-3333-444455556666"


@pytest.mark.parametrize("row", ['2,Bob,"Oslo\n3,Cy,Ulm"', "2;Bob;Oslo,,", "2\tBob\tOslo"])
def test_hidden_values_do_not_ride_in_another_field(lake, row):
    lake.put("a.csv", f"{PEOPLE}{row}\n4,Di,Kiel\n")
    read = lake.read("a.csv", context=MASKED, shortRows="Pad")
    assert (read.column("city"), read.places) == (["Rome", "Kiel"], ["a.csv:3"])


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("id,street,name,city\n1,High St,Ann,Rome\n2,Main St\nFlat B,SECRET,Oslo\n", 4),
        ("id,street,name,city\n1,High St,Ann,Rome\n2,Main St\n\nc/o\nFlat B,SECRET\n", 6),
        ('id,street,name,city\n1,High St,Ann,Rome\n2,Main St\n"B, left",SECRET,Oslo\n', 4),
        ("id,city,name\n1,Rome,Ann\n2,Oslo,Bob\nSECRET\n", 4),
        ("id,street,name\n1,High St,a@b.c\n2,Flat\n12,SECRET@b.c\n", 4),
    ],
)
def test_the_rest_of_a_cut_row_is_not_padded_before_a_mask(lake, text, line):
    lake.put("a.csv", text)
    read = lake.read("a.csv", context=MASKED, shortRows="Pad")
    assert "SECRET" not in str(read.rows)
    assert f"a.csv:{line}" in read.places


def test_the_rest_of_a_row_is_known_without_its_first_half(lake):
    lake.put("a.csv", text := "id,street,name\n1,High St,Ann\n2,Main St\n")
    first = lake.read("a.csv", context=MASKED, shortRows="Pad")
    lake.put("a.csv", text + "Flat B,SECRET\n")
    read = lake.read("a.csv", first, context=MASKED, shortRows="Pad")
    assert (read.rows, read.places) == ([], ["a.csv:4"])


@pytest.mark.parametrize(
    "text",
    [
        "id,city,name\n1,Rome\n2,Oslo\n3\n4,Ulm,Di\n",
        "city,zip,name\nRome,1,a@b.c\nOslo,2\nUlm,3\nKiel,4\n",
        "name,city,zip\nAnn,Rome\nBob,Oslo\nCy\nDi,Ulm,1\n",
    ],
)
def test_short_rows_are_padded_before_a_mask(lake, text):
    lake.put("a.csv", text)
    read = lake.read("a.csv", context=MASKED, shortRows="Pad")
    assert (len(read.rows), read.places) == (4, [])


@pytest.mark.parametrize(
    ("values", "is_text"),
    [
        (["1.1", "1.10", "2"], True),
        (["3.9", "3.10", "3.11"], True),
        (["1.2", "1.20"], True),
        (["1.10", "2.50", "1.90"], False),
        (["1.1", "1.10", "1.05"], False),
        (["4.5", "3.20"], False),
    ],
)
def test_versions_stay_apart_under_any_name(lake, values, is_text):
    lake.put("a.csv", "id,firmware\n" + "".join(f"{n},{each}\n" for n, each in enumerate(values)))
    assert lake.read("a.csv").column("firmware") == (values if is_text else list(map(float, values)))


@pytest.mark.parametrize("city", ["Main St\nOslo", "Main St\n2, 3, Oslo", "Main St\nOslo,0150,NO"])
def test_an_address_of_two_lines_passes_a_mask(lake, city):
    lake.put("a.csv", f'{PEOPLE}2,Bob,"{city}"\n3,,\n')
    assert lake.read("a.csv", context=MASKED).column("city") == ["Rome", city, None]


@pytest.mark.parametrize(
    "text",
    [
        "id,name,city2,Bob,Oslo\n",
        "id,name,city2,Bob,Oslo\n3,Cy,Ulm\n",
        'id,name,"city\n2,Bob,Oslo"\n3,Cy,Ulm\n',
    ],
)
def test_a_record_does_not_become_part_of_the_header(lake, text):
    lake.put("in/a.csv", PEOPLE)
    lake.put("in/b.csv", text)
    read = lake.read("in", shortRows="Pad")
    assert (read.rows, read.places) == ([{"id": 1, "name": "Ann", "city": "Rome"}], ["in/b.csv:1"])


@pytest.mark.parametrize(
    "values", [["ok", "fine", "late; sorry"], ["a/x", "b/y;s=1", "c", "d"], ["Ann", "a|b"]]
)
def test_the_rows_of_one_column_are_no_title(lake, values):
    lake.put("a.csv", "\n".join(["note", *values, ""]))
    assert lake.read("a.csv").column("note") == values


def test_a_narrow_table_above_a_wider_one_is_no_title(lake):
    lake.put("a.csv", "id,name\n1,Ann\n2,Bob\n\nsku,qty,price\nx,1,2\n")
    read = lake.read("a.csv")
    assert (read.column("id"), read.places) == ([1, 2], ["a.csv:5", "a.csv:6"])


def test_tabs_win_over_as_regular_commas(lake):
    lake.put("a.tsv", "name\tstreet, city, zip\nAnn\tx, Rome, 1\n")
    assert lake.read("a.tsv").rows == [{"name": "Ann", "street, city, zip": "x, Rome, 1"}]


def test_versions_keep_their_zeros(lake):
    lake.put("a.csv", "appVersion,conversion,version\n3.10,3.10,1\n")
    assert lake.read("a.csv").rows == [{"appVersion": "3.10", "conversion": 3.1, "version": 1}]


@pytest.mark.parametrize(
    "text",
    [
        "customer,qty,price\nShell,1,10\nTotal,1,12\nBP,2,11\n",
        "item,size\nshirt,M\nshoe,42\nboot,43\n",
        "grade,votes\nGood,10\nPoor,3\nAverage,25\n",
    ],
)
def test_records_that_resemble_a_summary_stay(lake, text):
    lake.put("a.csv", text)
    assert len(lake.read("a.csv").rows) == text.count("\n") - 1


@pytest.mark.parametrize("foot", ["Average,2.33", "Total,7\nMean,2.3", "Average,2.333333333\nTotal,7"])
def test_an_average_is_no_record(lake, foot):
    lake.put("a.csv", f"shop,n\na,1\nb,2\nc,4\n{foot}\n")
    assert len(lake.read("a.csv").unparsed) == foot.count("\n") + 1
    assert lake.read("a.csv", totalRows="Skip").column("n") == [1, 2, 4]


def test_a_short_list_is_not_passed_over_for_a_sheet_of_notes(lake):
    names, notes = [["name"], ["Ann"], ["Bob"]], [["Author", "Cy"], ["Made", "Monday"]]
    lake.put("a.xlsx", workbook(README=notes, Names=names))
    assert lake.read("a.xlsx").column("name") == ["Ann", "Bob"]
    lake.put("b.xlsx", workbook(Other=notes, Names=names))
    assert "name one in sheet" in lake.read("b.xlsx").unparsed[0].message


def test_xml_may_be_one_record(lake):
    lake.put("a.xml", '<order id="7">\n <to>Ann</to>\n <sum>5</sum>\n</order>')
    assert lake.read("a.xml").rows == [{"@id": "7", "to": "Ann", "sum": "5"}]
    lake.put("b.xml", "<ids><id>1</id><id>2</id></ids>")
    assert lake.read("b.xml").column("id") == ["1", "2"]


def test_a_record_of_only_nulls_is_not_lost(lake):
    records = {"a": [None, "x", None], "b": [None, "y", None]}
    lake.write(records, format="xml")
    assert lake.read("out").rows == pa.table(records).to_pylist()
    lake.write({"a": pa.nulls(2, pa.string())}, format="xml", path="nulls")
    assert lake.read("nulls").column("a") == [None, None]
    with pytest.raises(StageError, match="only NULLs"):
        lake.write(records, format="xlsx", path="sheet")


def test_a_spark_stream_is_the_files_that_it_has_committed(lake):
    names = [f"k=a/part-0000{n}-{UUID}.c000.json" for n in range(3)]
    entries = [json.dumps({"path": f"hdfs://elsewhere/t/{name}", "action": "add"}) for name in names]
    for n, name in enumerate(names):
        lake.put(f"all/t/{name}", f'{{"n": {n}}}\n')
    lake.put("all/t/_spark_metadata/0", f"v1\n{entries[0]}")
    first = lake.read("all")
    lake.put("all/t/_spark_metadata/1.compact", f"v1\n{entries[0]}\n{entries[2]}")
    assert (first.column("n"), lake.read("all", first).column("n")) == ([0], [2])
    assert lake.read("all/t/k=a").column("n") == [0, 2]


@pytest.mark.parametrize(
    ("kind", "name", "log"),
    [
        ("Iceberg", f"data/k=a/00000-0-{UUID}.parquet", "metadata/v1.metadata.json"),
        ("Hudi", f"2026/01/{UUID}-0_0-21-22_20260101120000.parquet", ".hoodie/hoodie.properties"),
    ],
)
def test_a_table_whose_log_is_not_understood_is_refused(lake, kind, name, log):
    lake.write({"n": [1]}, format="parquet")
    lake.put(f"t/{name}", lake.files()[0].read_bytes())
    assert lake.read("t").column("n") == [1]
    lake.put(f"t/{log}", "{}")
    for path in ("t", "t/**/*.parquet", f"t/{name.partition('/')[0]}"):
        with pytest.raises(StageError, match=f"'t' is a table of {kind}"):
            lake.read(path)


def test_xml_that_the_first_release_converted_otherwise_is_not_read_again(lake):
    path = lake.put("a.xml", "<r><o><id>1</id></o><o/></r>")
    text, stat = b'{"id": "1"}\n{"o": null}\n', path.stat()
    version = Disk(lake.root, confined=True).stat("a.xml").version
    first = lake.read("a.xml")
    for entries in first.position.splits.values():
        old = {"size": stat.st_size, "version": version, "offset": len(text), "crc": crc32(text), "stored": 0}
        entries[:] = [list(Entry(*each)._replace(**old)) for each in entries]
    assert (len(first.rows), lake.read("a.xml", first).rows) == (2, [])


def parquet(*values, **options):
    pq.write_table(pa.table({"v": values}), saved := io.BytesIO(), **options)
    return saved.getvalue()


@pytest.mark.parametrize("options", [{}, {"write_page_index": True}, {"row_group_size": 1}])
@pytest.mark.parametrize("first", [("a",), ("a", "b"), tuple("abcdefgh")])
def test_joined_parquet_files_do_not_pass_for_one(lake, first, options):
    lake.put("a.parquet", parquet(*first, **options) + parquet("y", "z", **options))
    read = lake.read("a.parquet")
    assert read.rows == []
    assert "joined end to end" in read.unparsed[0].message


def test_a_value_is_no_seam_between_parquet_files(lake):
    lake.put("a.parquet", parquet("PAR1PAR1", "b", compression="none", write_page_index=True))
    assert lake.read("a.parquet").column("v") == ["PAR1PAR1", "b"]


def test_parquet_in_gzip_is_not_called_damaged(lake):
    lake.put("a.parquet.gz", gzip.compress(parquet("a")))
    assert "must be unpacked first" in lake.read("a.parquet.gz").unparsed[0].message
