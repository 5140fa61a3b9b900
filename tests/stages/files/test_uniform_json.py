"""The quick way with uniform lines gives what the JSON parser gives, or declines."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.stages.formats.json import arrow as json_arrow
from headrace.stages.formats.json.uniform import read_uniform

KINDS = {"n": "BIGINT", "x": "DOUBLE", "å.*": "VARCHAR", "ok": "BOOLEAN"}
LINE = '{"n":1,"x":2.5,"å.*":"a","ok":true}\n'.encode()
rows = st.fixed_dictionaries(
    {
        "n": st.none() | st.integers(-(10**18) + 1, 10**18 - 1),
        "x": st.none() | st.integers(-(10**12), 10**12).map(lambda cents: cents / 100) | st.integers(-9, 9),
        "å.*": st.text("a ,:{}'é😀\ufeff\u2028", max_size=5) | st.just("null"),
        "ok": st.none() | st.booleans(),
    }
)


@settings(max_examples=60)
@given(
    rows=st.lists(rows, min_size=2, max_size=5),
    order=st.permutations(list(KINDS)),
    separators=st.sampled_from([(",", ":"), (", ", ": ")]),
    end=st.sampled_from(["\n", "\r\n"]),
    has_last_end=st.booleans(),
)
def test_uniform_lines_are_read_as_written(rows, order, separators, end, has_last_end):
    ordered = [{name: row[name] for name in order} for row in rows]
    text = end.join(json.dumps(row, separators=separators, ensure_ascii=False) for row in ordered)
    data = (text + end * has_last_end).encode()
    table = read_uniform(data, KINDS)
    assert table.to_pylist() == rows
    assert table == json_arrow.read(data, KINDS, ignore_others=False)


def test_a_value_that_begins_with_a_colon_is_no_separator():
    assert read_uniform(LINE.replace(b'"a"', b'": "') * 2, KINDS)["å.*"].to_pylist() == [": ", ": "]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b":1,", b":01,"),
        (b":1,", b":1.5,"),
        (b":1,", b':"1",'),
        (b":1,", b":9223372036854775808,"),
        (b"2.5", b"0.10000000000000000001"),
        (b"2.5", b"1e-999"),
        (b'"a"', b'"\\n"'),
        (b'"a"', b'"\xff"'),
        (b'"a"', b"null"),
        (b"true", b'true,"n":2'),
        (b'"n":1,"x":2.5', b'"x":2,"n":1'),
        (b"}\n", b"\n"),
        (b"}\n", b"}\n\n"),
    ],
)
def test_one_line_that_differs_is_left_to_the_parser(old, new):
    assert read_uniform(LINE * 3, KINDS).num_rows == 3
    assert read_uniform(LINE + LINE.replace(old, new) + LINE, KINDS) is None
