import itertools
from decimal import Decimal

import pyarrow as pa
import pytest

from headrace.stages.formats.csv.values import typed

CLEAN = "id,name,price\n1,Åsa,19.99\n2,Bo,5\n"
ROWS = [{"id": 1, "name": "Åsa", "price": 19.99}, {"id": 2, "name": "Bo", "price": 5.0}]
SAVED = {
    "bom": CLEAN.encode("utf-8-sig"),
    "unicode-text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "cr": CLEAN.replace("\n", "\r"),
    "bars": CLEAN.replace(",", "|"),
    "decimal-commas": CLEAN.replace(",", ";").replace(".", ","),
    "sep-line": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Orders\nDecember,,\n\n" + CLEAN,
    "title-with-comma": "Orders, December\n\n" + CLEAN,
    "empty-rows": "\n" + CLEAN.replace("\n", "\n,,\n\n  \n"),
    "padded-header": CLEAN.replace("id,name,", " id ,name ,"),
    "spaces": CLEAN.replace(",", ", ").replace("Bo", '"Bo"'),
    "all-quoted": '"id","name","price"\n"1","Åsa","19.99"\n"2","Bo","5"',
    "empty-last-column": CLEAN.replace("\n", ",\n"),
    "separator-after-rows": CLEAN.replace("9\n", "9,\n"),
    "no-last-newline": CLEAN.rstrip(),
}


@pytest.mark.parametrize("way", SAVED)
def test_however_it_was_saved(lake, way):
    lake.put("a.csv", SAVED[way])
    read = lake.read("a.csv")
    assert (read.rows, read.unparsed) == (ROWS, [])


@pytest.mark.parametrize("way", ["decimal-commas", "title"])
def test_what_was_deduced_is_said(lake, way):
    lake.put("a.csv", SAVED[way])
    lake.read("a.csv")
    assert len(lake.warnings) == 1


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", ["'a.csv' is empty"]),
        ('k,v\na,"1,234.5"\nb,2\n', ["decimalSeparator"]),
        ("k,zip\na,00123\nb,10115\n", []),
    ],
)
def test_what_may_not_be_meant_so_is_said(lake, content, said):
    lake.put("a.csv", content)
    lake.read("a.csv")
    assert len(lake.warnings) == len(said)
    assert all(words in warning for words, warning in zip(said, lake.warnings, strict=True))


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["00123", "7"], ["00123", "7"]),
        (["+4670123", "0x10"], ["+4670123", "0x10"]),
        (["12E3"], ["12E3"]),
        (["03/04/2026"], ["03/04/2026"]),
        (['"1,234"'], ["1,234"]),
        (["NA", "null", '""', ""], ["NA", "null", "", None]),
        (["9007199254740993", '""'], [2**53 + 1, None]),
        (["18446744073709551617"], [Decimal(2**64 + 1)]),
        (["1234567890123456.789", "0.12345"], [Decimal("1234567890123456.789"), Decimal("0.12345")]),
        (["1.5e-3", " 2 "], [0.0015, 2.0]),
        (["1234", "-inf"], [1234.0, float("-inf")]),
        (["TRUE", "false"], [True, False]),
        (['"a\r\n""b"", c"', '5" disk'], ['a\r\n"b", c', '5" disk']),
    ],
)
def test_no_value_is_misread(lake, cells, values):
    lake.put("a.csv", "k,v\n" + "".join(f"x,{cell}\n" for cell in cells))
    read = lake.read("a.csv")
    assert read.column("v") == values
    assert list(map(type, read.column("v"))) == list(map(type, values))


def test_bad_rows_are_errors_with_their_lines(lake):
    lake.put("a.csv", 'a,b\n1,"x\ny"\n2\n\n3,z,extra\n4,"open\n5,"é"\n'.encode() + b"6,\xff\n7,w")
    read = lake.read("a.csv")
    assert read.column("a") == [1, 5, 7]
    assert read.places == ["a.csv:4", "a.csv:6", "a.csv:7", "a.csv:9"]
    assert lake.read("a.csv", shortRows="Pad").column("a") == [1, 2, 5, 7]


def test_a_column_that_changes_type_late_loses_nothing(lake, small_blocks):
    lake.put("a.csv", "k,v\n" + "x,1\n" * 40 + "x,007\nx,2.5\n")
    read = lake.read("a.csv")
    assert read.column("v") == [1] * 40 + [2.5]
    assert [(each.position, each.text) for each in read.unparsed] == [("a.csv:42", "x,007")]


def test_repeated_and_missing_names_are_made_distinct(lake):
    lake.put("a.csv", ",a,A,a_2\n1,2,3,4\n")
    assert lake.read("a.csv").rows == [{"column1": 1, "a": 2, "A_3": 3, "a_2": 4}]


def test_files_are_matched_by_header_not_by_position_or_case(lake):
    lake.put("1.csv", "a,b\n1,2\n")
    lake.put("2.csv", "C,B\n3,4\n")
    assert lake.read(".").rows == [{"a": 1, "b": 2}, {"a": None, "b": 4, "C": 3}]


def test_options_settle_what_is_ambiguous(lake):
    lake.put("a.csv", "x:y\n1.234:n/a\n")
    options = {"delimiter": ":", "skipRows": 1, "header": False, "nullValues": ["n/a"]}
    assert lake.read("a.csv", decimalSeparator=",", **options).rows == [{"column1": 1234, "column2": None}]


def test_a_single_column_of_decimal_commas_is_not_split_under_a_title(lake):
    lake.put("a.csv", "price\n1,5\n2,5\n")
    assert len(lake.read("a.csv").unparsed) == 2
    assert lake.read("a.csv", delimiter=";").column("price") == [1.5, 2.5]


@pytest.mark.parametrize("content", ["", "\n\n", "a,b", "a,b\n", "\ufeff"])
def test_a_file_without_rows_is_no_error(lake, content):
    lake.put("a.csv", content)
    read = lake.read("a.csv")
    assert (read.rows, read.unparsed) == ([], [])


@pytest.mark.parametrize("row", ["1,Bo", "Bo,bo@example.com"])
def test_a_lone_row_is_not_taken_for_a_header(lake, row):
    lake.put("a.csv", row)
    assert lake.read("a.csv").places == ["a.csv:1"]
    assert len(lake.read("a.csv", header=False).rows) == 1


@pytest.mark.parametrize(("row", "places"), [("Bo,Oslo", ["in/2.csv:1"]), ("name,2026", [])])
def test_a_lone_row_is_compared_with_earlier_headers(lake, row, places):
    lake.put("in/1.csv", "name,city\nAl,Rome\n")
    lake.put("in/2.csv", row)
    assert lake.read("in").places == places


def test_exports_that_were_joined_are_read_as_one_if_their_headers_agree(lake):
    lake.put("a.csv", CLEAN + "\ufeff" + CLEAN)
    read = lake.read("a.csv")
    assert (read.rows, read.unparsed) == (ROWS * 2, [])
    lake.put("a.csv", CLEAN + "price,name,id\n7,Cy,3\n")
    read = lake.read("a.csv")
    assert (read.rows, "second header" in read.unparsed[0].message) == ([], True)


def test_a_value_may_be_the_name_of_a_column(lake):
    lake.put("a.csv", "name,type\nid,number\nname,text\ntype,text\n")
    assert lake.read("a.csv").column("name") == ["id", "name", "type"]


def test_a_workbook_named_csv_is_refused_for_what_it_is(lake):
    lake.put("a.csv", b"PK\x03\x04\x14\x00\n\x00,")
    assert "Excel" in lake.read("a.csv").unparsed[0].message


@pytest.mark.parametrize("kind", ["BIGINT", "DOUBLE"])
def test_a_value_is_typed_alike_among_plain_numbers_and_among_others(kind):
    def first(*texts):
        _, values, misfits = typed(pa.array(texts), kind, None)
        return repr(values[0]), misfits is not None and misfits[0].as_py()

    for length in range(1, 5):
        for text in map("".join, itertools.product("-.07", repeat=length)):
            assert first(text, "1", None) == first(text, "other"), text


def test_a_whole_number_is_taken_only_in_its_plain_spelling():
    texts = ["".join(each) for n in (1, 2, 3) for each in itertools.product("01_+-x", repeat=n)]
    _, values, _ = zip(*(typed(pa.array(["5", text]), "BIGINT", None) for text in texts), strict=True)
    taken = {text: each[1].as_py() for text, each in zip(texts, values, strict=True) if each[1].is_valid}
    plain = [0, 1, -1, 10, 11, -10, -11, 100, 101, 110, 111]
    assert taken == {"-0": 0, **{str(number): number for number in plain}}
