"""Arrow columns as the text that the server reads, in a file for LOAD DATA or in a statement."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from headrace.sql.text_columns import Pieces, joined, plain
from headrace.stages.connectors.mysql.columns import DATES, Column
from headrace.stages.connectors.mysql.write.types import is_binary
from headrace.stages.database.write.encoding import TextEncoder, escaped

# Both forms read these alike.
_ESCAPES = {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "'": "\\'", "\0": "\\0"}
# A double keeps any number of up to 15 digits, unless its exponent is extreme.
_LONG_NUMBER = r"(^|[\[:,])\s*-?((\d\.?){16}|[\d.]+[eE][+-]?\d{3})"


@dataclass(frozen=True)
class EncodedColumn:
    texts: pa.Array
    # The SQL before and after a text that makes the value of it. Most columns take the text as it is.
    around: tuple[str, str] | None = None


class MySqlEncoder(TextEncoder):
    def encode(self, column: pa.Array, type_: str) -> EncodedColumn:
        """For a column of that type."""
        column, kind = plain(column), Column.parsed("", type_).kind
        if is_binary(column.type):
            return EncodedColumn(self._by_sql("hex(x)", column), ("UNHEX(", ")"))
        # As text, '5' would be the bits of that character, and '0' the year 2000.
        around = ("CAST(", " AS DECIMAL(20))") if kind in ("bit", "year") else None
        return EncodedColumn(self._text(column, kind), around)

    def _text(self, column: pa.Array, kind: str) -> pa.Array:
        given = column.type
        if types.is_boolean(given) and "text" not in kind and "char" not in kind and kind != "json":
            return column.cast(pa.int8()).cast(pa.string())
        if types.is_floating(given) and kind in ("float", "double"):
            return column.cast(pa.float64()).cast(pa.string())
        if types.is_timestamp(given) and kind in DATES:
            return self._by_sql("x::VARCHAR", column.view(pa.timestamp(given.unit)))
        if types.is_duration(given) and kind == "time":
            return _clock(column.cast(pa.duration("us"), safe=False).view(pa.int64()))
        return self._renderer.text(column)


def rounded_documents(texts: pa.Array) -> list[int]:
    """The rows with a number that MySQL's JSON can hold neither as a 64-bit integer nor as a double."""
    rows = pc.indices_nonzero(pc.match_substring_regex(texts, _LONG_NUMBER))
    documents = zip(rows.to_pylist(), texts.take(rows).to_pylist(), strict=True)
    return [row for row, text in documents if not all(map(_is_kept, _numbers(text)))]


def _numbers(document: str) -> list[str]:
    found: list[str] = []
    # The server judges what cannot be read here.
    with suppress(ValueError, RecursionError):
        json.loads(document, parse_int=found.append, parse_float=found.append)
    return found


def _is_kept(number: str) -> bool:
    try:
        exact = Decimal(number)
    except InvalidOperation:
        return False
    is_integer = number.removeprefix("-").isdigit() and -(2**63) <= exact < 2**64
    return is_integer or exact == Decimal(repr(float(number)))


def as_lines(columns: Sequence[EncodedColumn]) -> pa.Array:
    """A line for each row, in the default format of LOAD DATA."""
    pieces: Pieces = []
    for column in columns:
        pieces += [escaped(column.texts, _ESCAPES).fill_null("\\N"), "\t"]
    return joined([*pieces[:-1], "\n"], len(columns[0].texts))


def as_tuples(columns: Sequence[EncodedColumn]) -> pa.Array:
    """A `(...),` for each row."""
    pieces: Pieces = ["("]
    for column in columns:
        pieces += [as_literals(column), ","]
    return joined([*pieces[:-1], "),"], len(columns[0].texts))


def as_literals(column: EncodedColumn) -> pa.Array:
    before, after = column.around or ("", "")
    return pc.binary_join_element_wise(
        f"{before}'", escaped(column.texts, _ESCAPES), f"'{after}", ""
    ).fill_null("NULL")


def _clock(microseconds: pa.Array) -> pa.Array:
    pieces, rest = [pc.if_else(pc.less(microseconds, 0), "-", "")], pc.abs(microseconds)
    for unit, width, mark in ((3600 * 10**6, 2, ":"), (60 * 10**6, 2, ":"), (10**6, 2, "."), (1, 6, "")):
        whole = pc.divide(rest, unit)
        rest = pc.subtract(rest, pc.multiply(whole, unit))
        pieces += [pc.utf8_lpad(whole.cast(pa.string()), width, "0"), mark]
    return pc.binary_join_element_wise(*pieces, "")
