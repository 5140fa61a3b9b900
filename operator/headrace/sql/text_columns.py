"""Columns as the text that JSON and CSV files hold, made a column at a time.

DuckDB's `to_json` costs about the same, but writes NaN bare and rounds long numbers in JSON values.
"""

import json
import re
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import count

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from headrace import sql

# What is joined to make one text for each row: columns and constants.
Pieces = list[pa.Array | str]

# The backslash comes first, so that the escapes of the others are not escaped again.
_ESCAPED = b'\\"' + bytes(range(32))
_UNESCAPED = bytes(byte for byte in range(256) if byte not in _ESCAPED)
_STRING_OR_NOT_FINITE = re.compile(r'("(?:[^"\\]|\\.)*")|-?(?:NaN|Infinity)')
_SAMPLE = 512
_TEXTS_AT_ONCE = 1 << 15
# With more, too few rows are taken at once to pay for slicing each column.
_MOST_PIECES = 128
_LAST_PLAIN_DAY = 2_932_896


class Renderer:
    @cached_property
    def _duckdb(self) -> duckdb.DuckDBPyConnection:
        return sql.connect()

    def objects(self, names: Sequence[str], columns: Sequence[pa.Array]) -> Pieces:
        pieces: Pieces = ["{"]
        for index, (name, column) in enumerate(zip(names, columns, strict=True)):
            pieces += ["," * bool(index) + json.dumps(name, ensure_ascii=False) + ":", *self._json(column)]
        return [*pieces, "}"]

    def text(self, column: pa.Array) -> pa.Array:
        """Each value as plain text, a nested one as JSON, and NULL as NULL."""
        column = plain(column)
        kind = column.type
        if types.is_nested(kind):
            return pc.if_else(column.is_valid(), joined(self._json(column), len(column)), None)
        if isinstance(kind, pa.JsonType):
            return column.storage.cast(pa.string())
        if (types.is_floating(kind) or types.is_timestamp(kind) or types.is_date(kind)) and _repeats_a_lot(
            column
        ):
            encoded = column.dictionary_encode()
            return self._spelled(encoded.dictionary).take(encoded.indices)
        return self._spelled(column)

    def _spelled(self, column: pa.Array) -> pa.Array:
        kind = column.type
        if types.is_floating(kind):
            return self._floats(column)
        if types.is_timestamp(kind):
            zone = "|| CASE WHEN isfinite(x) THEN 'Z' ELSE '' END" if kind.tz else ""
            return self._by_sql(f"replace(x::VARCHAR, ' ', 'T') {zone}", column.view(pa.timestamp(kind.unit)))
        if types.is_binary(kind) or types.is_large_binary(kind) or types.is_fixed_size_binary(kind):
            return self._by_sql("base64(x)", column)
        if kind == pa.duration("ns"):
            return self._durations(column)
        if types.is_decimal(kind) and kind.scale > 6 and kind.precision <= 38:
            # Arrow writes 0.0000001 as 1E-7, and DuckDB as .0000001 if the type has no whole digits.
            return self._by_sql(r"regexp_replace(x::VARCHAR, '^(-?)\.', '\10.')", column)
        return column.cast(pa.string()) if _arrow_spells_well(column) else self._by_sql("x::VARCHAR", column)

    def _durations(self, column: pa.Array) -> pa.Array:
        """DuckDB's INTERVAL ends at the microsecond."""
        size = "abs(x::HUGEINT)"
        seconds = f"to_seconds({size} // 1000000000)::VARCHAR"
        fraction = f"rtrim(rtrim('.' || lpad(({size} % 1000000000)::VARCHAR, 9, '0'), '0'), '.')"
        return self._by_sql(f"if(x < 0, '-', '') || {seconds} || {fraction}", column.view(pa.int64()))

    def _floats(self, column: pa.Array) -> pa.Array:
        # From here on Arrow would write an exponent.
        if not (pc.max(pc.abs(column)).as_py() or 0) < 1e10:
            return self._by_sql("x::VARCHAR", column)
        text = column.cast(pa.string())
        whole = pc.equal(pc.floor(column), column)
        if not whole.true_count:
            return text
        return pc.replace_with_mask(
            text, whole.fill_null(False), pc.binary_join_element_wise(text.filter(whole), ".0", "")
        )

    def _by_sql(self, expression: str, column: pa.Array) -> pa.Array:
        result = self._duckdb.from_arrow(pa.table({"x": column})).project(expression).to_arrow_table()
        return result.column(0).combine_chunks()

    def _json(self, column: pa.Array) -> Pieces:
        column = plain(column)
        if column.null_count == len(column):
            return ["null"]
        pieces = self._nested(column) if types.is_nested(column.type) else self._scalar(column)
        if not column.null_count:
            return pieces
        return [pc.if_else(column.is_valid(), joined(pieces, len(column)), "null")]

    def _scalar(self, column: pa.Array) -> Pieces:
        kind, text = column.type, self.text(column)
        if isinstance(kind, pa.JsonType):
            return [_strict_json(text)]
        if types.is_floating(kind) and (finite := pc.is_finite(column)).false_count:
            # JSON has no such numbers, and null would lose them.
            infinity = pc.if_else(pc.less(column, 0), '"-Infinity"', '"Infinity"')
            return [pc.if_else(finite, text, pc.if_else(pc.is_nan(column), '"NaN"', infinity))]
        if is_number(kind) or types.is_boolean(kind):
            return [text]
        return ['"', _escaped(text), '"']

    def _nested(self, column: pa.Array) -> Pieces:
        kind = column.type
        if types.is_struct(kind):
            return self.objects([field.name for field in kind], column.flatten())
        if types.is_union(kind):
            return [self._by_sql("to_json(x)::VARCHAR", column)]
        if types.is_map(kind):
            column = column.cast(pa.list_(pa.struct([kind.key_field, kind.item_field])))
            keys, values = column.flatten().flatten()
            brackets, items = "{}", ['"', _escaped(self.text(keys)), '":', *self._json(values)]
        else:
            brackets, items = "[]", self._json(column.flatten())
        lengths = pc.list_value_length(column).fill_null(0).cast(pa.int32())
        offsets = pa.concat_arrays([pa.array([0], pa.int32()), pc.cumulative_sum(lengths)])
        lists = pa.ListArray.from_arrays(offsets, joined(items, offsets[-1].as_py()))
        return [brackets[0], pc.binary_join(lists, ","), brackets[1]]


def to_json(batch: pa.Table) -> pa.Array:
    """One JSON object for each record."""
    return joined(Renderer().objects(batch.column_names, arrays(batch)), batch.num_rows)


def arrays(batch: pa.Table) -> list[pa.Array]:
    return [
        column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in batch.columns
    ]


def plain(column: pa.Array) -> pa.Array:
    """Without the encodings that change no value."""
    if types.is_dictionary(column.type):
        return plain(column.dictionary_decode())
    if types.is_large_string(column.type) or types.is_string_view(column.type):
        return column.cast(pa.string())
    return column.cast(pa.float32()) if types.is_float16(column.type) else column


def is_number(kind: pa.DataType) -> bool:
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind))


def joined(pieces: Pieces, length: int) -> pa.Array:
    merged = _merged(pieces)
    if len(merged) == 1:
        return pa.repeat(merged[0], length) if isinstance(merged[0], str) else merged[0]
    return pc.binary_join_element_wise(*merged, "")


def end_to_end(pieces: Pieces, length: int) -> Iterator[memoryview]:
    """The `content` of what is `joined`, in parts, for pieces that hold no NULL.

    Taking the texts in turn from one array needs under half the time of joining them.
    """
    merged = _merged(pieces)
    columns = [piece for piece in merged if not isinstance(piece, str)]
    constants = pa.array([piece for piece in merged if isinstance(piece, str)], pa.string())
    rows = max(1, _TEXTS_AT_ONCE // len(merged))
    rest = length % rows if len(merged) <= _MOST_PIECES else length
    for start in range(0, length - rest, rows):
        texts = pa.concat_arrays([constants, *(column.slice(start, rows) for column in columns)])
        yield content(texts.take(_turns(tuple(isinstance(piece, str) for piece in merged), rows)))
    if rest:
        yield content(joined([each if isinstance(each, str) else each[-rest:] for each in merged], rest))


@lru_cache(maxsize=16)
def _turns(is_constant: tuple[bool, ...], rows: int) -> pa.Array:
    """Where each row's texts stand, in an array that holds the constants and then each column."""
    constants, columns = count(), count(sum(is_constant), rows)
    firsts = [(next(constants), 0) if each else (next(columns), 1) for each in is_constant]
    return pa.array([first + row * step for row in range(rows) for first, step in firsts], pa.int32())


def _merged(pieces: Pieces) -> Pieces:
    merged: Pieces = []
    for piece in pieces:
        if merged and isinstance(piece, str) and isinstance(merged[-1], str):
            merged[-1] += piece
        else:
            merged.append(piece)
    return merged


def content(texts: pa.Array) -> memoryview:
    """All the texts end to end, without a copy."""
    _, offsets, data = texts.buffers()
    if not len(texts) or data is None:
        return memoryview(b"")
    bounds = memoryview(offsets).cast("B").cast("i")
    return memoryview(data).cast("B")[bounds[texts.offset] : bounds[texts.offset + len(texts)]]


def _repeats_a_lot(column: pa.Array) -> bool:
    """Spelling a double or a time takes several times as long as looking it up."""
    return len(column) > 4 * _SAMPLE and len(column.slice(0, _SAMPLE).unique()) < _SAMPLE // 2


def _arrow_spells_well(column: pa.Array) -> bool:
    kind = column.type
    if types.is_date32(kind):
        return bool((pc.max(pc.abs(column.view(pa.int32()))).as_py() or 0) <= _LAST_PLAIN_DAY)
    return is_number(kind) or kind in (pa.string(), pa.bool_(), pa.null())


def _escaped(texts: pa.Array) -> pa.Array:
    data = bytes(content(texts))
    # These three searches take a fifth of the time of the one below.
    if b'"' not in data and b"\\" not in data and not _has_control_byte(data):
        return texts
    present = data.translate(None, _UNESCAPED)
    for character in (chr(byte) for byte in _ESCAPED if byte in present):
        texts = pc.replace_substring(texts, character, json.dumps(character)[1:-1])
    return texts


def _has_control_byte(data: bytes) -> bool:
    values = pa.Array.from_buffers(pa.uint8(), len(data), [None, pa.py_buffer(data)])
    return bool(data and pc.min(values).as_py() < ord(" "))


def _strict_json(texts: pa.Array) -> pa.Array:
    """JSON values on one line each, with quotes around the NaN that DuckDB lets them hold."""
    data = bytes(content(texts))
    if b"\n" in data or b"\r" in data:
        texts = pc.replace_substring_regex(texts, r"[\r\n]", " ")
    if b"NaN" not in data and b"Infinity" not in data:
        return texts
    mended = (
        text and _STRING_OR_NOT_FINITE.sub(lambda found: found[1] or f'"{found[0]}"', text)
        for text in texts.to_pylist()
    )
    return pa.array(mended, pa.string())
