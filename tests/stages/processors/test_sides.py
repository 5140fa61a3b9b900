"""What a join or a lookup makes of a side without records, and of keys of two numeric types."""

import json

import pytest

from tests.support.engine import Rig

SIDES = [{"name": "orders", "keys": ["id"]}, {"name": "side", "keys": ["id"], "required": False}]
JOIN = {"type": "join", "config": {"inputs": SIDES}}
TIMED = {"type": "join", "config": {"inputs": SIDES, "within": "1h"}}
QUERY = {"type": "sql", "config": {"query": "SELECT * FROM orders LEFT JOIN side USING (id)"}}
LOOKUP = {"type": "lookup", "config": {"file": {"path": "names.csv"}, "keys": [{"field": "id"}]}}
PASSING = {"type": "filter", "config": {"where": "true"}}


def joined(folder, orders, names, stage, side=PASSING):
    (folder / "orders.csv").write_text(orders)
    (folder / "names.csv").write_text(names)
    options = {"eventTime": {}} if stage is TIMED else {}
    stages = [{"name": "orders", "type": "files.read", "config": {"path": "orders.csv", **options}}]
    if stage is not LOOKUP:
        stages.append({"name": "names", "type": "files.read", "config": {"path": "names.csv", **options}})
        stages.append({"name": "side", "inputs": ["names"], **side})
    stages.append({"name": "both", "inputs": ["orders", *["side"] * (stage is not LOOKUP)], **stage})
    stages.append({"name": "out", "type": "files.write", "inputs": ["both"], "config": {"path": "out"}})
    return Rig(folder, {"stages": stages}).run().lines("out")


@pytest.mark.parametrize("stage", [JOIN, TIMED, QUERY, LOOKUP])
@pytest.mark.parametrize("names", ["id,name\n", "id,name"])
def test_a_file_with_only_a_header_gives_its_columns(tmp_path, stage, names):
    assert joined(tmp_path, "id,n\n1,2\n", names, stage) == [{"id": 1, "n": 2, "name": None}]


def test_a_side_whose_records_are_all_filtered_out_gives_its_columns(tmp_path):
    side = {"type": "sql", "config": {"query": "SELECT id, name AS n FROM names WHERE id > 5"}}
    found = joined(tmp_path, "id,n\n1,2\n", "id,name,other\n1,a,b\n", JOIN, side)
    assert found == [{"id": 1, "n": 2, "side_n": None}]


def test_a_side_without_records_gives_no_column_that_is_dropped(tmp_path):
    side = {"type": "select", "config": {"drop": ["email"]}}
    assert joined(tmp_path, "id\n1\n", "id,name,email\n", JOIN, side) == [{"id": 1, "name": None}]


def test_a_lone_row_that_a_mask_would_miss_names_no_column(tmp_path):
    side = {"type": "mask", "config": {"fields": [{"name": "name", "method": "Hash"}]}}
    assert "Anna" not in json.dumps(joined(tmp_path, "id\n1\n", "Anna,Berg\n", JOIN, side))


@pytest.mark.parametrize("stage", [JOIN, LOOKUP])
def test_a_long_integer_matches_only_the_double_that_equals_it(tmp_path, stage):
    orders = f"id\n{2**53}\n{2**53 + 1}\n2\n3\n"
    found = joined(tmp_path, orders, "id,name\n9.007199254740992e15,big\n2.0,two\n2.5,half\n", stage)
    expected = {2**53: "big", 2**53 + 1: None, 2: "two", 3: None}
    assert {each["id"]: each["name"] for each in found} == expected
