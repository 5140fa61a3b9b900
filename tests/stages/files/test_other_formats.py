"""Avro, XML, Excel and text."""

import gzip
import io
import json
import re
import struct
import zipfile
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import fastavro
import openpyxl
import pyarrow as pa
import pytest

from headrace.api.errors import StageError
from tests.support.engine import Rig


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return book


def saved(book):
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def avro(fields, records, **options):
    schema = {"type": "record", "name": "r", "fields": fields}
    fastavro.writer(buffer := io.BytesIO(), schema, records, **options)
    return buffer.getvalue()


def test_avro_comes_back_as_it_was_written(lake):
    table = pa.table(
        {
            "big": [2**63 - 1, None],
            "money": [Decimal("12345678901234567890.10"), None],
            "day": [date(2026, 12, 1), None],
            "at": pa.array(
                [datetime(2026, 12, 1, 8, 0, 0, 614, tzinfo=UTC), None], pa.timestamp("us", "UTC")
            ),
            "local": pa.array([datetime.fromisoformat("2026-12-01T08:00"), None], pa.timestamp("us")),
            "raw": [b"\x00", None],
            "who": [{"tags": ["x", None]}, None],
            "nothing": [None, None],
        }
    )
    lake.write(table, table, format="avro")
    assert lake.read("out").rows == table.to_pylist() * 2


def test_avro_from_another_writer(lake):
    fields = [
        {"name": "colour", "type": {"type": "enum", "name": "c", "symbols": ["red"]}},
        {"name": "again", "type": ["null", "c"]},
        {"name": "either", "type": ["string", "long"]},
        {"name": "pairs", "type": {"type": "map", "values": "int"}},
    ]
    lake.put("a.avro", avro(fields, [{"colour": "red", "again": None, "either": 7, "pairs": {"k": 1}}]))
    assert lake.read("a.avro").rows == [{"colour": "red", "again": None, "either": "7", "pairs": [("k", 1)]}]


NUMBERS = [{"name": "n", "type": "long"}], [{"n": n} for n in range(500)]


@pytest.mark.parametrize("codec", ["deflate", "snappy", "zstandard", "bzip2", "xz"])
def test_avro_of_each_codec_resumes_inside_a_block(lake, codec):
    content = avro(*NUMBERS, codec=codec, sync_interval=64, metadata={"mark": "QQQQ"})
    lake.put("a.avro", content.replace(b"QQQQ", b"\xd7\x51\x98\xff"))
    first = lake.read("a.avro", emissions=3, context={"batch_size": 50})
    assert (len(first.rows), first.rows + lake.read("a.avro", first).rows) == (150, NUMBERS[1])


def test_a_changed_byte_in_snappy_avro_is_noticed(lake):
    content = avro([{"name": "s", "type": "string"}], [{"s": "amount 100"}], codec="snappy")
    lake.put("a.avro", content.replace(b"100", b"900"))
    read = lake.read("a.avro")
    assert (read.rows, [each.code for each in read.unparsed]) == ([], ["UnreadableFile"])


def logical(kind, name, /, **more):
    return {"type": kind, "logicalType": name, **more}


MICROS, KEY = logical("long", "timestamp-micros"), "00000000-0000-0000-0000-000000000007"
NOON = 1772366400 * 10**6


def member(name, type_):
    return {"type": "record", "name": name, "fields": [{"name": "x", "type": type_}]}


@pytest.mark.parametrize(
    ("type_", "stored", "meant"),
    [
        (logical("long", "timestamp-nanos"), NOON * 1000 + 1, "2026-03-01T12:00:00.000000001Z"),
        (["null", MICROS], 253402300800 * 10**6, "10000-01-01T00:00:00Z"),
        (member("m", ["null", MICROS]), {"x": NOON}, {"x": "2026-03-01T12:00:00Z"}),
        (["string", MICROS], NOON, "2026-03-01T12:00:00.000000Z"),
        (["null", "string", "bytes"], b"\x00\xff", "AP8="),
        ({"type": "array", "items": logical("string", "uuid")}, [KEY], [KEY]),
        (logical("fixed", "uuid", name="u", size=16), (7).to_bytes(16), KEY),
        (logical("bytes", "big-decimal"), b"\x04\x30\x39\x04", "123.45"),
        (logical("long", "of-next-year"), 5, 5),
        (
            {
                "type": "record",
                "name": "both",
                "fields": [
                    {"name": "a", "type": member("a.Id", "long")},
                    {"name": "b", "type": member("b.Id", "string")},
                    {"name": "c", "type": "a.Id"},
                ],
            },
            *[{"a": {"x": 1}, "b": {"x": "2"}, "c": {"x": 3}}] * 2,
        ),
    ],
)
def test_an_avro_value_is_what_its_type_means(lake, type_, stored, meant):
    lake.put("a.avro", avro([{"name": "v", "type": type_}], [{"v": stored}]))
    lake.write(lake.read("a.avro").batches[0].select(["v"]))
    assert json.loads(lake.text()) == {"v": meant}


def test_an_avro_duration_keeps_its_months(lake):
    fields = [{"name": "v", "type": {"type": "fixed", "name": "d", "size": 12, "logicalType": "durXtion"}}]
    lake.put("a.avro", avro(fields, [{"v": struct.pack("<III", 1, 2, 3)}]).replace(b"durXtion", b"duration"))
    assert lake.read("a.avro").column("v") == [pa.MonthDayNano([1, 2, 3_000_000])]


ORDERS = """<?xml version="1.0" encoding="ISO-8859-1"?>
<export xmlns="urn:shop"><head>ignored</head><orders>
  <order id="007"><who>Chloé &amp; Bo</who></order><order id="8"><who/></order>
</orders></export>""".encode("latin-1")


@pytest.mark.parametrize(("name", "content"), [("a.xml", ORDERS), ("a.xml.gz", gzip.compress(ORDERS))])
def test_xml_records_are_found_by_name_and_stay_text(lake, name, content):
    lake.put(name, content)
    assert lake.read(name, recordsField="order").rows == [
        {"@id": "007", "who": "Chloé & Bo"},
        {"@id": "8", "who": None},
    ]


def orders(*contents):
    return "<all>" + "".join(f"<order>{each}</order>" for each in contents) + "</all>"


ONE, TWO = "<l><s>a</s></l>", "<l><s>b</s></l><l><s>c</s><s>d</s></l>"


@pytest.mark.parametrize(
    ("files", "values"),
    [
        ([[ONE, TWO]], [[{"s": ["a"]}], [{"s": ["b"]}, {"s": ["c", "d"]}]]),
        ([[TWO], [ONE]], [[{"s": ["b"]}, {"s": ["c", "d"]}], [{"s": ["a"]}]]),
        ([[ONE], [TWO], [ONE]], [{"s": "a"}, [{"s": ["b"]}, {"s": ["c", "d"]}], [{"s": ["a"]}]]),
        ([["<l>1</l>", '<l in="kg">2</l>']], [{"#text": "1", "@in": None}, {"#text": "2", "@in": "kg"}]),
        ([["<l>\n</l>", ONE]], [None, {"s": "a"}]),
    ],
)
def test_an_xml_element_has_one_shape_whether_or_not_it_repeats(lake, files, values):
    for number, contents in enumerate(files):
        lake.put(f"{number}.xml", orders(*contents))
    read = lake.read(".")
    assert (read.column("l"), read.unparsed) == (values, [])


def test_a_lone_xml_element_fills_a_declared_list(tmp_path):
    (tmp_path / "a.xml").write_text(orders(ONE))
    stages = """stages:
    - name: in
      type: files.read
      config: {path: a.xml, columnTypes: [{name: l, type: "STRUCT(s VARCHAR[])[]"}]}
    - {name: out, type: files.write, inputs: [in], config: {path: out}}"""
    assert [list(each.values()) for each in Rig(tmp_path, stages).run().lines("out")] == [[[{"s": ["a"]}]]]


def test_xml_keeps_text_as_text(lake):
    lake.write({"a": ["<b>&\r"], "odd name": [1], "tags": [["x", "y"]], "gone": [None]}, format="xml")
    assert lake.read("out").rows == [
        {"a": "<b>&\r", "field": {"@name": "odd name", "#text": "1"}, "tags": ["x", "y"]}
    ]


def test_a_workbook_as_people_make_it(lake):
    rows = [
        ["Orders in December"],
        [],
        ["id", "zip", "note", "total", "day"],
        [1, 1234, 'a;"b"\nc', 19.99, date(2026, 12, 1)],
    ]
    book = workbook(Cover=[], Orders=[*rows, [], [2, "00123", None, 640, None]], Notes=[["x"]])
    book["Orders"]["B4"].number_format = "00000"
    lake.put("a.xlsx", saved(book))
    read = lake.read("a.xlsx")
    assert [{**row, "day": row["day"] and str(row["day"])} for row in read.rows] == [
        {"id": 1, "zip": "01234", "note": 'a;"b"\nc', "total": 19.99, "day": "2026-12-01"},
        {"id": 2, "zip": "00123", "note": None, "total": 640, "day": None},
    ]
    assert "did you mean 'Notes'" in lake.read("a.xlsx", sheet="Note").unparsed[0].message


def test_a_cover_sheet_is_passed_over(lake):
    lake.put("a.xlsx", saved(workbook(Cover=[["Export"], ["Made on", "Monday"]], Data=[["a", "b"], [1, 2]])))
    assert lake.read("a.xlsx").rows == [{"a": 1, "b": 2}]


@pytest.mark.parametrize("second", [[["a", "b"], [3, 4]], [["a"], *[[n] for n in range(20)]]])
def test_a_second_sheet_of_data_is_not_passed_over(lake, second):
    lake.put("a.xlsx", saved(workbook(May=[["a", "b"], [1, 2]], June=second)))
    read = lake.read("a.xlsx")
    assert (read.rows, "'May' and 'June'; name one in sheet" in read.unparsed[0].message) == ([], True)
    assert lake.read("a.xlsx", read, sheet="May").rows == [{"a": 1, "b": 2}]


def test_skipped_rows_may_have_line_breaks(lake):
    lake.put("a.xlsx", saved(workbook(S=[["Report", "made on\nMonday"], ["id", "name"], [1, "a\nb"]])))
    assert lake.read("a.xlsx", skipRows=1).rows == [{"id": 1, "name": "a\nb"}]


@pytest.mark.parametrize(
    ("cell", "meant"),
    [
        ("a_x000D_\nb", "a\r\nb"),
        ("_x005F_x000D_ and max005F_", "_x000D_ and max005F_"),
        ("_xD83D__xDE00_", "\U0001f600"),
        (timedelta(hours=26, minutes=30), "26:30:00"),
        (-timedelta(minutes=90, milliseconds=500), "-01:30:00.500000"),
        (time(8, 15), "08:15:00"),
        ("#N/A", "#N/A"),
    ],
)
def test_a_cell_is_what_excel_shows(lake, cell, meant):
    lake.put("a.xlsx", saved(workbook(S=[["id", "v"], [1, cell]])))
    assert lake.read("a.xlsx").column("v") == [meant]


def edited(content, old, new):
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(out := io.BytesIO(), "w") as target:
        for name in source.namelist():
            target.writestr(name, re.sub(old, new, source.read(name)))
    return out.getvalue()


def test_a_formula_that_was_never_calculated_is_not_taken_for_empty_or_zero(lake):
    content = saved(workbook(S=[["id", "v"], [1, "=A2+1"]]))
    zero = edited(content, rb"<v ?/>|<v></v>", b"<v>0</v>")
    for name, each in {
        "empty": content,
        "zero": zero,
        "real": edited(zero, b'fullCalcOnLoad="1"', b""),
    }.items():
        lake.put(f"{name}.xlsx", each)
    read = lake.read(".")
    assert read.rows == [{"id": 1, "v": 0}]
    assert ["formula in B2 has no saved result" in each.message for each in read.unparsed] == [True, True]


def test_text_comes_back_from_a_workbook_as_it_was_written(lake):
    lake.write({"id": [1, 2], "v": ["a\r\nb", "_x000D_"]}, format="xlsx")
    assert lake.read("out").column("v") == ["a\r\nb", "_x000D_"]


def test_a_written_workbook_has_no_formula_and_loses_no_digit(lake):
    lake.write(
        {"text": ["=1+1"], "small": [19.99], "long": [2**62 + 1], "yes": [False], "no": [None]}, format="xlsx"
    )
    _, row = openpyxl.load_workbook(lake.files()[0]).active.iter_rows()
    assert [(cell.value, cell.data_type) for cell in row[:4]] == [
        ("=1+1", "s"),
        (19.99, "n"),
        (str(2**62 + 1), "s"),
        (False, "b"),
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_is_read_by_the_line(lake, encoding):
    lake.put("a.log", "één\r\n\r\nlast".encode(encoding))
    assert lake.read("a.log", format="text").column("text") == ["één", "", "last"]


def test_text_is_written_from_one_field(lake):
    lake.write({"line": ["a", None]}, format="text")
    assert (lake.files()[0].suffix, lake.text()) == (".txt", "a\n\n")
    with pytest.raises(StageError, match="one field"):
        lake.write({"a": [1], "b": [2]}, format="text")


THREE = {
    "a.xml": b"<r>" + b"".join(b"<x><n>%d</n></x>" % n for n in range(3)) + b"</r>",
    "a.xlsx": saved(workbook(Sheet=[["n"], [0], [1], [2]])),
    "a.avro": avro([{"name": "n", "type": "long"}], [{"n": n} for n in range(3)]),
}


@pytest.mark.parametrize("name", THREE)
def test_a_half_written_file_is_one_error_and_is_read_once_when_it_is_whole(lake, name):
    lake.put(name, THREE[name][:-9])
    cut = lake.read(name)
    assert (cut.rows, [each.code for each in cut.unparsed]) == ([], ["UnreadableFile"])
    lake.put(name, THREE[name])
    begun = lake.read(name, cut, emissions=1, context={"batch_size": 1})
    rest = lake.read(name, begun)
    assert [int(n) for n in begun.column("n") + rest.column("n")] == [0, 1, 2]
    lake.put(name, THREE[name])
    assert lake.read(name, rest).rows == []
