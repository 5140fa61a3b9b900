"""Files as programs other than the usual ones write them."""

import bz2
import io
import json
import lzma
import re
import zipfile
from decimal import Decimal

import duckdb
import fastavro
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest


def workbook(rows, *, number_format=0):
    """With these rows below the header `id, v`. The style 1 has that built-in format."""
    book = openpyxl.Workbook()
    book.active.append(["id", "v"])
    book.active["A1"].number_format = "0.00"
    book.save(saved := io.BytesIO())
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(result := io.BytesIO(), "w") as target:
        for name in source.namelist():
            text = source.read(name).decode().replace("</sheetData>", f"{rows}</sheetData>")
            target.writestr(name, text.replace('numFmtId="2"', f'numFmtId="{number_format}"'))
    return result.getvalue()


def cell(place, value):
    return f'<c r="{place}"><v>{value}</v></c>'


@pytest.mark.parametrize(
    "rows",
    [
        f'<row r="2">{cell("B2", 10)}{cell("A2", 1)}</row>',
        f'<row r="2">{cell("A2", 1)}</row><row r="2">{cell("B2", 10)}</row>',
        "<row><c><v>1</v></c><c><v>10</v></c></row>",
    ],
)
def test_each_cell_finds_its_place(lake, rows):
    lake.put("a.xlsx", workbook(rows))
    assert lake.read("a.xlsx").rows == [{"id": 1, "v": 10}]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (f'<row r="3">{cell("A3", 2)}</row><row r="2">{cell("A2", 1)}</row>', "row 2 comes after row 3"),
        ("<row><c><v>1</v></c>\n<c> <f>A2*10</f> <v>0</v> </c></row>", "formula in B2 has no saved result"),
    ],
)
def test_a_sheet_that_cannot_be_read_right_is_refused(lake, rows, cause):
    lake.put("a.xlsx", workbook(rows))
    read = lake.read("a.xlsx")
    assert not read.rows
    assert cause in read.unparsed[0].message


@pytest.mark.parametrize(
    ("content", "number_format", "value"),
    [
        *(('<c s="1"><v>45000</v></c>', each, "2023-03-15") for each in (27, 31, 55, 58)),
        ('<c s="1"><v>3000000</v></c>', 14, 3000000),
        ('<c t="b"><v>false</v></c>', 0, False),
        ('<c t="inlineStr"><v>hello</v></c>', 0, "hello"),
        ("<c><is><t>hello</t></is></c>", 0, "hello"),
        ('<c t="d"><v>2026-01-02T03:04:05+02:00</v></c>', 0, "2026-01-02T03:04:05+02:00"),
    ],
)
@pytest.mark.filterwarnings("ignore:Cell None is marked as a date")
def test_an_odd_cell_keeps_its_value(lake, content, number_format, value):
    lake.put("a.xlsx", workbook(f"<row><c><v>1</v></c>{content}</row>", number_format=number_format))
    assert lake.read("a.xlsx").column("v") == [value]


@pytest.mark.parametrize("packer", [lzma, bz2])
@pytest.mark.parametrize(("between", "values", "errors"), [(bytes(4), [1, 2], 0), (b"junk" * 9, [1], 1)])
def test_a_later_compressed_stream_is_read_or_reported(lake, packer, between, values, errors):
    lake.put("a.csv", packer.compress(b"n\n1\n") + between + packer.compress(b"2\n") + bytes(4))
    read = lake.read("a.csv")
    assert (read.column("n"), len(read.unparsed)) == (values, errors)


def test_xml_attributes_of_one_name_are_all_kept(lake):
    lake.put("a.xml", '<r xmlns:a="urn:a"><p id="1" a:id="2"/><p id="3"/></r>')
    assert lake.read("a.xml").column("@id") == [["1", "2"], ["3"]]


@pytest.mark.parametrize(
    ("declared", "actual"), [("Shift_JIS", "sjis"), ("GBK", "gbk"), ("utf-16", "utf-8"), ("UTF-16", "utf-16")]
)
def test_xml_is_read_in_its_encoding(lake, declared, actual):
    records = "<p><a>東京</a></p>" * 3000
    lake.put("a.xml", f'<?xml version="1.0" encoding="{declared}"?><r>{records}</r>'.encode(actual))
    assert lake.read("a.xml").column("a") == ["東京"] * 3000


def test_an_entity_of_an_outer_dtd_is_not_dropped(lake):
    lake.put("in/a.xml", '<!DOCTYPE r PUBLIC "-//R" "r.dtd"><r><p k="M&uuml;ller"/></r>')
    lake.put("in/b.xml", '<!DOCTYPE r SYSTEM "r.dtd"><r><p k="A&amp;B"/></r>')
    read = lake.read("in")
    assert read.column("@k") == ["A&B"]
    assert "entity" in read.unparsed[0].message


@pytest.mark.parametrize(
    ("content", "is_refused"),
    [("<Order>1</Order>", True), ("<sale>1</sale><sale>2</sale>", True), ("<head/><orders/>", False)],
)
def test_xml_records_under_another_name_are_no_empty_file(lake, content, is_refused):
    lake.put("a.xml", f"<r>{content}</r>")
    assert ["recordsField" in each.message for each in lake.read("a.xml", recordsField="order").unparsed] == [
        True
    ] * is_refused


def test_a_long_parquet_decimal_is_text(lake):
    long, kind = Decimal("1234567890" * 4 + ".5"), pa.decimal256(50, 1)
    columns = {
        "long": pa.array([long], kind),
        "nested": pa.array([{"l": [long]}], pa.struct({"l": pa.list_(kind)})),
        "short": pa.array([Decimal("1.5")], pa.decimal256(9, 1)),
    }
    pq.write_table(pa.table(columns), lake.root / "a.parquet")
    read = lake.read("a.parquet")
    assert read.rows == [{"long": str(long), "nested": {"l": [str(long)]}, "short": Decimal("1.5")}]
    assert read.batches[0]["short"].type == pa.decimal128(9, 1)


def test_a_parquet_interval_is_one(lake):
    duckdb.sql("SELECT INTERVAL '1 month 2 days 3 seconds' AS i").to_parquet(str(lake.root / "a.parquet"))
    assert lake.read("a.parquet").column("i") == [pa.MonthDayNano([1, 2, 3 * 10**9])]


def test_parquet_text_that_is_not_utf8_is_refused(lake):
    pq.write_table(pa.table({"v": pa.array([b"\xff"]).view(pa.string())}), lake.root / "a.parquet")
    read = lake.read("a.parquet")
    assert not read.batches
    assert re.search("'v' is not UTF-8", read.unparsed[0].message)


def avro(lake, type_, values):
    schema = {"type": "record", "name": "r", "fields": [{"name": "v", "type": type_}]}
    fastavro.writer(buffer := io.BytesIO(), schema, [{"v": each} for each in values])
    lake.put("a.avro", buffer.getvalue())
    return lake.read("a.avro").column("v")


def test_a_long_avro_decimal_is_text(lake):
    type_ = {"type": "bytes", "logicalType": "decimal", "precision": 77, "scale": 2}
    assert avro(lake, type_, [Decimal("-1.5")]) == ["-1.50"]


CREDIT, DEBIT = (
    {"type": "record", "name": name, "fields": [{"name": "x", "type": "int"}]} for name in ("Credit", "Debit")
)


def test_an_avro_union_of_records_says_which_it_is(lake):
    values = avro(lake, [CREDIT, DEBIT], [("Debit", {"x": 1})])
    assert list(map(json.loads, values)) == [{"#type": "Debit", "x": 1}]


def test_an_avro_record_that_may_be_null_stays_a_struct(lake):
    kind = {"type": "enum", "name": "Kind", "symbols": ["A"]}
    types = {"a": ["null", CREDIT], "b": ["null", "Credit"], "c": kind, "d": ["null", "Kind"]}
    both = {"type": "record", "name": "Both", "fields": [{"name": n, "type": t} for n, t in types.items()]}
    value = {"a": {"x": 1}, "b": {"x": 2}, "c": "A", "d": "A"}
    assert avro(lake, both, [value]) == [value]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", '{"price": "1"}\n{"PRICE": "2"}\n{"Price": "3"}\n'),
        ("a.json", '[{"price": "1"}, {"price": "2"}, {"price": "3"}]'),
        ("a.xml", "<r>" + "".join(f"<p><price>{n}</price></p>" for n in "123") + "</r>"),
    ],
)
def test_a_declared_field_matches_in_any_case(lake, name, content):
    lake.put(name, content)
    read = lake.read(name, columnTypes=[{"name": "Price", "type": "VARCHAR"}])
    assert read.rows == [{"Price": each} for each in "123"]


def test_xml_keeps_inner_lists_apart(lake):
    lake.write({"v": [[[1, 2], [3]]]}, format="xml")
    assert lake.read("out").column("v") == [[{"item": ["1", "2"]}, {"item": ["3"]}]]
