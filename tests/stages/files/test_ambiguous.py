"""What a table made for people leaves open: totals, units, and how its numbers are spelt."""

import pytest

from tests.stages.files.harness import workbook

ROWS = "item,amount\na,10\nb,20.5\n"


@pytest.mark.parametrize(
    ("content", "lines"),
    [
        (ROWS + "Total,30.5\n", [4]),
        (ROWS + "\nGRAND TOTAL:,$30.50\n\n", [5]),
        (ROWS + "Total sales,30.5\nSource: the shop,\n", [4]),
        (ROWS + "Total,31\n", [4]),
        (ROWS + ",30.5\n", [4]),
        ("item,amount\nTotal,30.5\na,10\nb,20.5\n", [2]),
        ("item,amount\na,10\na Total,10\nb,20.5\nb Total,20.5\nGrand Total,30.5\n", [3, 5, 6]),
        ("id,item,amount\n1,a,10\n2,b,20.5\n,Total,30.5\n", [4]),
        ("item;amount\na;10\nb;20,5\nSumme;30,5\n", [4]),
    ],
)
def test_a_total_is_never_added_up_unasked(lake, content, lines):
    lake.put("a.csv", content)
    read, skipping = lake.read("a.csv"), lake.read("a.csv", totalRows="Skip")
    assert read.places == [f"a.csv:{line}" for line in lines]
    assert "totalRows" in read.unparsed[0].message
    assert (read.rows, skipping.unparsed) == (skipping.rows, [])
    assert [*filter(None, read.column("amount"))] == [10, 20.5]
    assert len(lake.read("a.csv", totalRows="Keep").rows) == len(read.rows) + len(lines)


@pytest.mark.parametrize("group", ["1,5\n2,-4\n", "1,5\n2,-4\nSubtotal,1\n"])
def test_totals_are_found_throughout_a_long_file(lake, small_blocks, group):
    lake.put("a.csv", "id,amount\n" + group * 40 + "Total,40\n")
    read = lake.read("a.csv", totalRows="Skip")
    assert (sum(read.column("amount")), read.unparsed) == (40, [])


@pytest.mark.parametrize(
    "content",
    [
        "company,revenue\nShell,380\nTotal,260\nBP,240\n",
        "company,revenue\nShell,380\nBP,240\nTotal,260\n",
        "company,country,revenue\nBP,UK,240\nTotal,FR,260\n",
        "film,year\nAlien,1979\nTotal Recall,1990\n",
        "film,seen\nAlien,1\nTotal Recall,1\n",
        "film,rank\nAlien,1\nHeat,2\nTotal Recall,3\n",
        "metric,value\nTotal,7\n",
        "name,score\nAl,1\nBo,2\n,4\n",
        "name,score,rank\nAl,n/a,-\nBo,2,1\nCy,3,2\n",
        "name,score\nAl,absent\nBo,2\nCy,3\n",
        "size,n\nm,\nl,2\n",
    ],
)
def test_ordinary_rows_are_records(lake, content):
    lake.put("a.csv", content)
    for options in ({}, {"totalRows": "Skip"}):
        read = lake.read("a.csv", **options)
        assert (len(read.rows), read.unparsed) == (content.count("\n") - 1, [])


@pytest.mark.parametrize("units", [",kg,", "-,[t],-", "name,EUR,", "text,Stück,Grad"])
def test_a_row_of_units_is_named_and_settles_no_type(lake, units):
    lake.put("in/a.csv", f"item,amount,n\n{units}\na,9,1\nb,10,2\n")
    lake.put("in/b.csv", "item,amount,n\nc,11,3\n")
    read, skipping = lake.read("in"), lake.read("in", unitsRow="Skip")
    assert (read.places, "unitsRow" in read.unparsed[0].message) == (["in/a.csv:2"], True)
    assert (skipping.column("amount"), skipping.unparsed) == ([9, 10, 11], [])
    assert len(lake.read("in", unitsRow="Keep").rows) == 4


def test_a_sheet_has_the_same_rules(lake):
    rows = [["id", "amount"], [None, "kg"], [1, 9], [2, "n/a"], [3, 10], ["Total", 19]]
    lake.put("a.xlsx", workbook(Sheet=rows))
    assert lake.read("a.xlsx").places == ["a.xlsx:2", "a.xlsx:6"]
    read = lake.read("a.xlsx", unitsRow="Skip", totalRows="Skip", nullValues=["n/a"])
    assert (read.column("id"), read.column("amount")) == ([1, 2, 3], [9, None, 10])


@pytest.mark.parametrize("other", ["2", "19,99", "19.99"])
@pytest.mark.parametrize("options", [{}, {"columnTypes": [{"name": "v", "type": "DOUBLE"}]}])
def test_another_column_does_not_say_what_a_point_means(lake, other, options):
    lake.put("a.csv", f"v;other\n7;{other}\n1.250;{other}\n")
    read = lake.read("a.csv", **options)
    assert (read.places, "decimalSeparator" in read.unparsed[0].message) == (["a.csv:3"], True)
    assert lake.read("a.csv", decimalSeparator=",").column("v") == [7, 1250]
    assert lake.read("a.csv", decimalSeparator=".").column("v") == [7, 1.25]


@pytest.mark.parametrize("other", ["2", "19,99", "19.99"])
@pytest.mark.parametrize(
    ("proof", "value"), [("2,5", 1250), ("1.000.000", 1250), ("2.5", 1.25), ("0.125", 1.25)]
)
def test_its_own_column_does(lake, small_blocks, other, proof, value):
    lake.put("a.csv", f"v;other\n{proof};{other}\n" + f"1.250;{other}\n" * 20)
    read = lake.read("a.csv")
    assert (read.column("v")[1:], read.unparsed) == ([value] * 20, [])
