"""A long value costs no more than its length."""

import json

import pytest

from headrace.stages.formats.json import arrow as json_arrow
from headrace.stages.formats.notation import is_plain_number
from tests.stages.files.harness import Lake


def test_records_too_long_for_arrow_are_not_offered_to_it(tmp_path, monkeypatch):
    rows = [{"id": n, "price": 0.5, "text": letter * 1_200_000} for n, letter in enumerate("abc")]
    offered, lake = [], Lake(tmp_path)
    monkeypatch.setattr(json_arrow, "read", lambda data, *_, **__: offered.append(len(data)))
    lake.put("a.jsonl", "".join(json.dumps(row) + "\n" for row in rows).encode())
    read = lake.read("a.jsonl")
    assert [read.column(name) for name in rows[0]] == [[row[name] for row in rows] for name in rows[0]]
    assert not offered


@pytest.mark.parametrize("ending", ["x", ".5x", "e"])
def test_a_long_run_of_digits_is_gone_over_once(tmp_path, ending):
    """A pattern that could split the digits in two took hours over this."""
    value, lake = "1" * 900_000 + ending, Lake(tmp_path)
    lake.put("a.jsonl", json.dumps({"bits": value}).encode())
    assert lake.read("a.jsonl").column("bits") == [value]
    assert not is_plain_number(value)
