"""The fields that an origin met long ago neither block nor bloat what it reads today."""

import json

import pytest

from headrace.stages.formats.fields import Declared
from headrace.stages.messages.bodies import JsonBodies


def wide(day, count=499):
    return {"id": 0.5} | {f"k{day}_{number}": 1 for number in range(count)}


@pytest.mark.parametrize("format_", ["jsonl", "json", "csv", "parquet"])
def test_a_small_file_after_many_wide_ones_has_its_own_fields(lake, format_):
    read = None
    for record in [*map(wide, range(5)), {"id": 7, "new": "x"}]:
        lake.write({name: [value] for name, value in record.items()}, format=format_)
        read = lake.read("out", read)
        assert (read.rows, read.unparsed) == ([record], [])
    assert repr(read.column("id")) == "[7.0]"
    assert len(read.position.memory["fields"]) <= 2000


def test_messages_after_many_wide_ones_have_their_own_fields():
    bodies = JsonBodies(Declared())
    for record in [*map(wide, range(5)), {"id": 7, "new": "x"}]:
        parsed = bodies.parse([json.dumps(record).encode()])
        assert (parsed.records.to_pylist(), parsed.refused) == ([record], {})
    assert len(bodies.kinds) == 2000


def test_a_field_keeps_its_type_while_it_is_left_out_however_it_is_spelt(lake):
    lake.put("1.jsonl", json.dumps(wide(1) | {"é": 0.5}))
    lake.put("2.jsonl", '{"other": 1}')
    lake.put("3.jsonl", json.dumps({"id": 1, "é": 2}))
    assert repr(lake.read(".").rows[1:]) == "[{'other': 1}, {'id': 1.0, 'é': 2.0}]"


def test_only_a_single_record_can_have_too_many_fields(lake):
    records = [wide(0, 1500), wide(1, 2500), wide(2, 1500), {"id": 1.5}]
    lake.put("a.jsonl", "".join(json.dumps(each) + "\n" for each in records))
    read = lake.read(".")
    values = [{name: value for name, value in row.items() if value is not None} for row in read.rows]
    assert (values, read.places) == ([records[0], *records[2:]], ["a.jsonl:2"])
