"""Finds the values that a column of someone else's table would round, cut off or guess at.

A database does that without a word. What it cannot read at all, it refuses by itself.
"""

from decimal import Decimal, InvalidOperation
from typing import Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from headrace.sql.text_columns import Renderer, plain

_FRACTION_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}
# How many digits each size of floating-point number always keeps.
_SURE_DIGITS = {32: 6, 64: 15}
_NUMBER = r"^\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,4})?\s*$"
_TIME_OF_DAY = r"\d[ T][0:.]*[1-9]"
# An offset other than zero, or a zone's name other than UTC and GMT.
_OFFSET = r":[\d.]+\s*([+-]0*:?0*[1-9]|[A-FH-TV-Z][A-Za-z]{2})"
_DATE = r"^\s*\d+[-/]\d+[-/]\d"
# Such as 03/04/05, whose order is a guess, and words whose meaning changes by the day.
_GUESSED = r"(?i)^\s*(\d\d?[-/.]\d+[-/.]|now|today|tomorrow|yesterday)"


class Limit(NamedTuple):
    """What a column keeps of a value."""

    kind: Literal[
        "Decimal", "Float", "Text", "Date", "Time", "Timestamp", "Instant", "Interval", "Year", "Label"
    ]
    # Digits after the point, bits, characters, or digits of a second.
    size: int = 0
    # The labels that are numbers. MySQL takes any other number for a place in the list.
    labels: tuple[str, ...] = ()


class PrecisionCheck:
    def __init__(self) -> None:
        self._renderer = Renderer()

    def rows_beyond(self, column: pa.Array, limit: Limit) -> list[int]:
        column = plain(column)
        if types.is_list(column.type) or types.is_large_list(column.type):
            lengths = pc.list_value_length(column).fill_null(0).to_pylist()
            items = self.rows_beyond(column.flatten(), limit)
            rows = [row for row, length in enumerate(lengths) for _ in range(length)] if items else []
            return sorted({rows[each] for each in items})
        if column.null_count == len(column) or _always_fits(column.type, limit):
            return []
        texts = self._renderer.text(column)
        if limit.kind == "Text":
            return _rows(pc.greater(pc.utf8_length(texts), limit.size))
        if limit.kind == "Label":
            is_label = pc.is_in(texts, pa.array(limit.labels, texts.type))
            return _rows(pc.and_not(pc.match_substring_regex(texts, r"^\s*[+-]?\d+\s*$"), is_label))
        if limit.kind == "Year":
            # MySQL guesses the century of these.
            short = _rows(pc.match_substring_regex(texts, r"^\s*\+?0*[1-9]\d?(\.0*)?\s*$"))
            return sorted({*short, *_rounded(texts, 0)})
        if limit.kind == "Decimal":
            return _rounded(texts, limit.size)
        if limit.kind == "Float":
            return _approximated(texts, limit.size)
        return _rows(pc.match_substring_regex(texts, _loss_of_time(limit)))


def _always_fits(kind: pa.DataType, limit: Limit) -> bool:
    if types.is_binary(kind) or types.is_large_binary(kind) or types.is_boolean(kind):
        return True
    match limit.kind:
        case "Decimal":
            return bool(
                kind.scale <= limit.size
                if types.is_decimal(kind)
                else types.is_integer(kind) and limit.size >= 0
            )
        case "Float":
            room = limit.size if types.is_floating(kind) else limit.size // 2
            return bool((types.is_floating(kind) or types.is_integer(kind)) and kind.bit_width <= room)
        case "Date":
            return bool(types.is_date(kind))
        case "Timestamp" | "Instant":
            return bool(
                types.is_date(kind)
                or (types.is_timestamp(kind) and _FRACTION_DIGITS[kind.unit] <= limit.size)
            )
    return False


def _rows(mask: pa.Array) -> list[int]:
    rows: list[int] = pc.indices_nonzero(mask).to_pylist()
    return rows


def _rounded(texts: pa.Array, scale: int) -> list[int]:
    def is_rounded(text: str) -> bool:
        try:
            _, digits, exponent = Decimal(text.replace("$", "").replace(",", "")).as_tuple()
        except InvalidOperation:
            return False
        return isinstance(exponent, int) and -exponent > scale and any(digits[exponent + scale :])

    suspect = rf"\.\d{{{scale}}}0*[1-9]|\d\.?[eE]" if 0 <= scale < 1000 else r"\d"
    return [row for row in _rows(pc.match_substring_regex(texts, suspect)) if is_rounded(texts[row].as_py())]


def _approximated(texts: pa.Array, bits: int) -> list[int]:
    """A number fits if it is the one that the column holds, or the one that it gives back as text."""
    is_long = pc.match_substring_regex(texts, rf"[1-9](\.?\d){{{_SURE_DIGITS[bits]}}}|[eE]")
    rows = _rows(pc.and_(is_long, pc.match_substring_regex(texts, _NUMBER)))
    given = pc.utf8_trim_whitespace(texts.take(pa.array(rows, pa.int64())))
    held = given.cast(pa.float32() if bits == 32 else pa.float64())

    def fits(text: str, value: float, shown: str) -> bool:
        # A double's own text is only the shortest that leads back to it.
        return Decimal(text) in (Decimal(value), Decimal(shown), Decimal(repr(value)))

    each = zip(given.to_pylist(), held.to_pylist(), held.cast(pa.string()).to_pylist(), strict=True)
    return [row for row, values in zip(rows, each, strict=True) if not fits(*values)]


def _loss_of_time(limit: Limit) -> str:
    """A pattern for the texts of which the column would drop a part."""
    too_fine = rf":\d\d\.\d{{{limit.size}}}0*[1-9]"
    losses = {
        "Date": [_TIME_OF_DAY, _GUESSED],
        "Time": [too_fine, _DATE, _OFFSET],
        "Timestamp": [too_fine, _OFFSET, _GUESSED],
        "Instant": [too_fine, _GUESSED],
        "Interval": [rf"\.\d{{{limit.size}}}0*[1-9]"],
    }
    return "|".join(f"(?:{each})" for each in losses[limit.kind])
