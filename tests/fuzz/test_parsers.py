"""The fuzzers' checks, on seeded edits of their samples. `make fuzz` searches further."""

import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.api.errors import StageError
from headrace.stages.connectors.postgres.read import pgoutput
from tests.fuzz.targets import TARGETS


@st.composite
def edited(draw, target):
    data = draw(st.sampled_from(target.samples))
    for _ in range(draw(st.integers(0, 4))):
        start = draw(st.integers(0, len(data)))
        end = start + draw(st.sampled_from([0, 1, 5, len(data)]))
        data = data[:start] + draw(st.sampled_from(target.pieces) | st.binary(max_size=3)) + data[end:]
    return data


@pytest.mark.parametrize("name", TARGETS)
@settings(max_examples=max(150, settings().max_examples))
@given(st.data())
def test_a_parser_gives_a_result_or_a_clear_error(name, data):
    TARGETS[name].check(data.draw(edited(TARGETS[name])))


def test_a_row_that_is_cut_off_is_not_taken_for_a_shorter_value():
    whole = b"I\0\0\0\7N\0\1t" + struct.pack(">I", 5) + b"12345"
    assert pgoutput.rows(whole) == (None, [b"12345"])
    for length in range(len(whole)):
        with pytest.raises(StageError, match="malformed"):
            pgoutput.rows(whole[:length])
