"""The one key field of a full outer join, whose inputs have keys of different types."""

import duckdb
import pytest

from headrace.stages.processors.execution.matching import comparable


def shared(value, type_, other):
    keys = comparable([(f"{value}::{type_}", type_), (f"NULL::{other}", other)], folds=False)
    return duckdb.execute(f"SELECT coalesce({', '.join(keys)})").fetchone()[0]


def test_a_key_that_a_float_holds_is_given():
    assert shared(2**53, "BIGINT", "DOUBLE") == 2**53
    assert shared(19.99, "DECIMAL(10,2)", "DOUBLE") == 19.99
    assert shared("NULL", "BIGINT", "DOUBLE") is None


@pytest.mark.parametrize(
    ("value", "other"), [(2**53 + 1, "DOUBLE"), (2**63 - 1, "DOUBLE"), (2**24 + 1, "FLOAT")]
)
def test_a_key_is_not_rounded(value, other):
    with pytest.raises(duckdb.Error, match="convert that one to BIGINT"):
        shared(value, "BIGINT", other)
