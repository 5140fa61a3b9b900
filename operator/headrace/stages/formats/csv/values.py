"""Gives a column of CSV text its type, where that loses nothing."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from headrace.sql.text_columns import content
from headrace.stages.formats import kinds as k

# A leading zero or plus belongs to a code or a phone number, and `12E3` is more often a code too.
_WHOLE = r"-?(?:0|[1-9]\d*)"
_NUMBER = r"-?(?:(?:0|[1-9]\d*)(?:[eE][-+]\d\d?\d?)?|(?:0|[1-9]\d*)?\.\d+(?:[eE][-+]?\d\d?\d?)?)"
_NUMBER += "|nan|NaN|-?inf|-?Infinity"
_BOOLEAN = "true|True|TRUE|false|False|FALSE"
_GROUPED = {
    ",": r"-?(?:\d+|[1-9]\d{0,2}(?:[. \x{a0}\x{202f}']\d{3})+)(?:,\d+)?",
    ".": r"-?[1-9]\d{0,2}(?:[, \x{a0}\x{202f}']\d{3})+(?:\.\d+)?",
}
_VERSION = r"\s*(?:\d+(?:\.(?:0|[1-9]\d{0,2}))?)?\s*"
_ALWAYS_EXACT_LENGTH = 15
_EITHER_WAY = r"-?[1-9]\d{0,2}\.\d{3}"
_PROOF_OF_COMMA = r"-?(?:\d+,(?:\d\d?|\d{4,})|[1-9]\d{0,2}(?:(?:\.\d{3})+,\d+|(?:\.\d{3}){2,}))"
_PROOF_OF_POINT = r"-?(?:\d*\.(?:\d\d?|\d{4,})|(?:0?|\d{4,})\.\d{3})"


def bare(column: pa.Array, decimal: str | None) -> pa.Array:
    """The text as a type other than VARCHAR reads it: trimmed, NULL if blank, and numbers plain."""
    column = pc.utf8_trim_whitespace(column)
    if (blank := pc.equal(pc.binary_length(column), 0)).true_count:
        column = pc.if_else(blank, None, column)
    if decimal and (local := _matches(column, _GROUPED[decimal])).true_count:
        digits = pc.replace_substring_regex(column, rf"[^-\d{decimal}]", "")
        column = pc.if_else(local, pc.replace_substring(digits, ",", "."), column)
    return column


def typed(column: pa.Array, settled: k.Kind, decimal: str | None) -> tuple[k.Kind, pa.Array, pa.Array | None]:
    """The column's kind from now on, its values, and which of them it cannot hold, if any."""
    if settled in (k.VARCHAR, k.JSON) or isinstance(settled, dict | list):
        return settled or k.VARCHAR, column, None
    if settled == k.BIGINT and (whole := _as_plain_integers(column)) is not None:
        return settled, whole, None
    if settled == k.DOUBLE and not decimal and (plain := _as_plain_doubles(column)) is not None:
        return settled, plain, None
    values = bare(column, decimal)
    if values.null_count == len(values):
        return settled, pa.nulls(len(values), k.arrow_type(settled)), None
    if settled in (None, k.BIGINT) and (whole := _as_plain_integers(values)) is not None:
        return k.BIGINT, whole, None
    if settled in (None, k.BOOLEAN):
        fitting = _matches(values, _BOOLEAN)
        if settled or not fitting.false_count:
            return k.BOOLEAN, *_cast(values, fitting, k.BOOLEAN)
    numbers = _matches(values, _NUMBER)
    unsure = _unsure(values, numbers)
    is_text = not settled and numbers.false_count
    kind = k.VARCHAR if is_text else k.settle(settled, [*unsure, *_extremes(values.filter(numbers), settled)])
    if kind == k.VARCHAR:
        return kind, column, None
    return kind, *_cast(values, _fitting(values, numbers, unsure, kind), kind)


def looks_numeric(column: pa.Array) -> bool:
    """Whether at least half of a column of text is numbers, in one spelling or another."""
    sample = column.slice(0, 1000).drop_null()
    if not _matches(sample, r"\+?\d+").false_count:
        # Codes with leading zeros are meant as text.
        return False
    numbers = max(_matches(bare(sample, mark), _NUMBER).true_count for mark in ",.")
    return bool(numbers and numbers * 2 >= len(sample))


def are_versions(column: pa.Array) -> bool:
    """Whether it has 1.10 beside 1.1 or 1.9, and nothing that only a number would have, such as 1.05."""
    if not all(_matches(part, _VERSION).false_count == 0 for part in (column[:100], column)):
        return False
    values = pc.utf8_trim_whitespace(column).unique()
    padded = values.filter(_matches(values, r".*\.[1-9]\d*0"))
    tenths = padded.filter(pc.ends_with(padded, ".10"))
    neighbours = [pc.utf8_rtrim(padded, "0"), pc.replace_substring(tenths, ".10", ".9")]
    return bool(pc.is_in(pa.concat_arrays(neighbours), values).true_count)


def either_way(column: pa.Array) -> pa.Array | None:
    """Which values are like 1.250, if any, in a column of numbers."""
    if b"." not in bytes(content(column)):
        return None
    found = _matches(pc.utf8_trim_whitespace(column), _EITHER_WAY).fill_null(False)
    return found if found.true_count and looks_numeric(column) else None


def proven_mark(column: pa.Array) -> str | None:
    """The decimal mark, if its values allow only one."""
    column = pc.utf8_trim_whitespace(column)
    comma, point = (bool(_matches(column, proof).true_count) for proof in (_PROOF_OF_COMMA, _PROOF_OF_POINT))
    return None if comma == point else "," if comma else "."


def without(column: pa.Array, null_values: list[str]) -> pa.Array:
    """Where no text is expected, these mean NULL also between quotes, as a workbook has them, or spaces."""
    if not null_values:
        return column
    return pc.if_else(pc.is_in(pc.utf8_trim_whitespace(column), pa.array(null_values)), None, column)


def _matches(column: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(column, f"^(?:{pattern})$")


def _as_plain_integers(values: pa.Array) -> pa.Array | None:
    if not len(values) or not re.fullmatch(_WHOLE, values[0].as_py() or "0"):
        return None
    try:
        whole = values.cast(pa.int64())
    except pa.ArrowInvalid:
        return None
    # Arrow takes `007`, `+7` and `0x7` too. All such spellings sort before `1`.
    doubtful = pc.less(values, "1")
    respelled = whole.filter(doubtful).cast(pa.string())
    return None if pc.equal(respelled, values.filter(doubtful)).false_count else whole


def _as_plain_doubles(values: pa.Array) -> pa.Array | None:
    longest = pc.max(pc.binary_length(values)).as_py() or 0
    if longest > _ALWAYS_EXACT_LENGTH or bytes(content(values)).translate(None, b"-.0123456789"):
        return None
    # Arrow would take `007` and `7.` for numbers too.
    zero = pc.or_(pc.starts_with(values, "0"), pc.starts_with(values, "-0"))
    if _matches(values.filter(pc.or_(zero, pc.ends_with(values, "."))), _NUMBER).false_count:
        return None
    try:
        return values.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def _unsure(values: pa.Array, numbers: pa.Array) -> list[k.Number]:
    """The numbers that only a closer look can give a kind."""
    long = pc.greater(pc.binary_length(values), _ALWAYS_EXACT_LENGTH)
    if bytes(content(values)).translate(None, b"-.0123456789"):
        long = pc.or_(long, pc.match_substring_regex(values, "[a-zA-Z]"))
    return [k.Number(text) for text in values.filter(pc.and_(numbers, long)).unique().to_pylist()]


def _extremes(numbers: pa.Array, settled: k.Kind) -> list[k.Number]:
    """Those with the most digits before and after the point, which speak for the others."""
    if settled not in (None, k.BIGINT) or not len(numbers):
        return []
    length, point = pc.binary_length(numbers), pc.find_substring(numbers, ".")
    before = pc.if_else(pc.less(point, 0), length, point)
    counts = (before, pc.subtract(length, before))
    return [k.Number(numbers[pc.index(count, pc.max(count)).as_py()].as_py()) for count in counts]


def _fitting(values: pa.Array, numbers: pa.Array, unsure: list[k.Number], kind: k.Kind) -> pa.Array:
    if k.decimal_scale(kind) is not None:
        unsure = [k.Number(text) for text in values.filter(numbers).unique().to_pylist()]
    refused = pa.array([str(number) for number in unsure if not number.fits(kind)], pa.string())
    fitting = _matches(values, _WHOLE) if kind == k.BIGINT else numbers
    return pc.and_not(fitting, pc.is_in(values, refused)) if len(refused) else fitting


def _cast(values: pa.Array, fitting: pa.Array, kind: k.Kind) -> tuple[pa.Array, pa.Array | None]:
    if not fitting.false_count:
        return values.cast(k.arrow_type(kind)), None
    return pc.if_else(fitting, values, None).cast(k.arrow_type(kind)), pc.invert(fitting).fill_null(False)
