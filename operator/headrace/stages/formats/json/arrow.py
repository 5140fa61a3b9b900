"""Many JSON lines at once, by Arrow's reader, and the checks that make that exact.

The reader fails a whole block for one odd line, and rounds long numbers without a word. So when
a block is not clean, a regular expression made from the schema picks the lines that are safe for it.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import cache
from itertools import compress

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from headrace import sql
from headrace.plugin.batch import Batch
from headrace.sql.json_sql import key_pointer
from headrace.sql.text_columns import content
from headrace.stages.formats import kinds as k

# A chunk of this size stays in the processor's cache, which saves a fifth of the time.
CHUNK_BYTES = 256 << 10
# The reader refuses a longer line.
LONGEST_LINE = 1_000_000
_JSON_DEPTH = 5
_DIGITS_AS_ZEROS = bytes(ord("0") if chr(byte) in "0123456789." else ord(" ") for byte in range(256))
_LONG_RUN = b"0" * 17
_TINY = r"[:,\[]\s*-?[\d.]+[eE]-\d{3}"
_FRACTION = re.compile(rb"\d+\.\d+(?:[eE][-+]?\d+)?")

_STRING = r'"(?:[^"\\\x00-\x1f\x80-\xff]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4}|[\xc2-\xf4][\x80-\xbf]+)*"'
_NUMBER = r"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?"
_WHOLE = r"-?(?:0|[1-9]\d{0,17}|[1-8]\d{18})"
SHORT_FRACTION = r"-?(?:0|[1-9]\d{0,14}|(?:0|[1-9]\d{0,9})\.\d{1,5}|(?:0|[1-9]\d{0,2})\.\d{1,12})"
_SPELLED_AS_DUCKDB_DOES = r"(?:0|-?[1-9]\d*|-?(?:0|[1-9]\d{0,7})\.(?:0|\d{0,5}[1-9]))"
_ANY_FRACTION = r"-?(?:0|[1-9]\d{0,14})(?:\.\d+)?(?:[eE](?:-\d\d?|\+?0))?"


def as_array(data: bytes) -> pa.Array:
    """One binary value, without a copy."""
    offsets = pa.array([0, len(data)], pa.int32()).buffers()[1]
    return pa.Array.from_buffers(pa.binary(), 1, [None, offsets, pa.py_buffer(data)])


def read(data: bytes | pa.Buffer, kinds: k.Kinds, *, ignore_others: bool) -> Batch | None:
    """None if Arrow refuses any of it. A JSON field must be NULL throughout."""
    schema = pa.schema({name: k.arrow_type(None if kind == k.JSON else kind) for name, kind in kinds.items()})
    options = pa.json.ParseOptions(schema, unexpected_field_behavior="ignore" if ignore_others else "error")
    for size in (CHUNK_BYTES, len(data) + 1):
        try:
            table = pa.json.read_json(pa.BufferReader(data), pa.json.ReadOptions(False, size), options)
            table.validate()
        except pa.ArrowException as error:
            if "straddl" not in str(error):
                break
        else:
            return table.combine_chunks()
    return None


def read_safe(lines: pa.Array, quoted: pa.Array, kinds: k.Kinds) -> Batch | None:
    """The records of lines that are `safe_lines` when `with_quoted`. DuckDB cuts out the JSON fields."""
    typed = {name: kind for name, kind in kinds.items() if kind != k.JSON}
    data = pa.py_buffer(content(pc.binary_join_element_wise(quoted, b"\n", b"")))
    if (table := read(data, typed, ignore_others=True)) is None:
        return None
    columns = dict(zip(table.column_names, table.columns, strict=True))
    if names := [name for name in kinds if name not in typed]:
        pointers = ", ".join(map(key_pointer, names))
        each = ", ".join(f"nullif(v[{number}]::VARCHAR, 'null')" for number in range(1, len(names) + 1))
        query = f"SELECT {each} FROM (SELECT json_extract(line, [{pointers}]) AS v FROM batch)"
        try:
            with closing(_database().cursor()) as connection:
                values = sql.query(connection, query, pa.table({"line": lines.view(pa.string())}))
        except duckdb.Error:
            return None
        columns |= zip(names, values.columns, strict=True)
    return pa.table({name: columns[name] for name in kinds})


@cache
def _database() -> duckdb.DuckDBPyConnection:
    return sql.connect()


def read_clean(data: bytes, kinds: k.Kinds, *, ignore_others: bool) -> Batch | None:
    """The block's records, if Arrow reads every one of them exactly."""
    scalars = set(_scalars(kinds))
    # For a decimal, Arrow would take a string as well.
    if not kinds or any(k.decimal_scale(kind) is not None for kind in scalars):
        return None
    table = read(data, kinds, ignore_others=ignore_others)
    if table is None or k.DOUBLE not in scalars:
        return table
    # Arrow reads 1e-999 as 0. The first search is the quick one.
    if all(pc.match_substring_regex(as_array(data), each).true_count for each in (r"-\d{3}", _TINY)):
        return None
    largest = max(pc.max(pc.abs(column)).as_py() or 0 for column in _doubles(table.columns))
    # Ten whole digits and five more always fit, and this search is thrice as quick as the full one.
    if largest < 1e10 and not pc.match_substring_regex(as_array(data), r"\.\d{6}").true_count:
        return table
    return None if largest >= 2**53 or has_long_decimal(data) else table


def has_long_decimal(data: bytes) -> bool:
    """Whether the text holds a fraction with more digits than a double keeps."""
    mask, start = data.translate(_DIGITS_AS_ZEROS), len(data)
    # Backwards, as that search skips further.
    while (last := mask.rfind(_LONG_RUN, 0, start)) >= 0:
        start = mask.rfind(b" ", 0, last) + 1
        number = _FRACTION.match(data, start)
        if number and data[start - 1] != ord('"') and not k.Number(number[0].decode()).fits(k.DOUBLE):
            return True
    return False


def safe_lines(lines: pa.Array, kinds: k.Kinds, others: Iterable[str], *, long_decimals: bool) -> pa.Array:
    """Whether each line holds just values of these kinds, and anything in the `others` fields."""
    ignored = [(name, _any_value(_NUMBER)) for name in others]
    pattern = _object_pattern([*_members(kinds, long_decimals), *ignored])
    try:
        return pc.match_substring_regex(lines, rf"^\s*{pattern}\s*$")
    except pa.ArrowInvalid:
        # The schema is too large for a regular expression.
        return pa.repeat(False, len(lines))


def with_quoted(lines: pa.Array, fields: Iterable[str]) -> pa.Array:
    """The lines with the numbers of these fields in quotes."""
    keys = "|".join(map(_key, fields))
    if not keys:
        return lines
    return pc.replace_substring_regex(lines, rf"([{{,]\s*(?:{keys})\s*:\s*)({_NUMBER}|true|false)", r'\1"\2"')


def null_keys(data: bytes, names: Iterable[str]) -> list[str]:
    """Those of these keys that have the value null somewhere in the text."""
    text = as_array(data)
    return [name for name in names if pc.match_substring_regex(text, rf"{_key(name)}\s*:\s*null").true_count]


def quoted_in(data: bytes, names: Iterable[str]) -> set[str]:
    """Those of these names that stand between two quotes in the text, as a key does."""
    given = list(names)
    spelled = pa.array([name.encode(errors="surrogatepass") for name in given], pa.binary())
    found = pc.is_in(spelled, pc.split_pattern(as_array(data), '"').values)
    return set(compress(given, found.to_pylist()))


def _members(kinds: k.Kinds, long_decimals: bool) -> list[tuple[str, str]]:
    return [(name, _value_pattern(kind, long_decimals)) for name, kind in kinds.items()]


def _object_pattern(members: list[tuple[str, str]]) -> str:
    choice = "|".join(rf"{_key(name)}\s*:\s*(?:null|{value})" for name, value in members)
    # Looser about commas than JSON is, as the exact form would double in size at each level.
    return rf"\{{\s*(?:(?:{choice})\s*,?\s*)*\}}"


def _value_pattern(kind: k.Kind, long_decimals: bool) -> str:
    if isinstance(kind, dict):
        return _object_pattern(_members(kind, long_decimals))
    if isinstance(kind, list):
        return rf"\[\s*\]|\[(?:\s*(?:null|{_value_pattern(kind[0], long_decimals)})\s*[,\]])+"
    if kind == k.JSON:
        return _any_value(_SPELLED_AS_DUCKDB_DOES)
    if (scale := k.decimal_scale(kind)) is not None:
        return rf"-?(?:0|[1-9]\d{{0,{max(0, 37 - scale)}}})" + (rf"(?:\.\d{{1,{scale}}})?" if scale else "")
    fraction = SHORT_FRACTION if long_decimals else _ANY_FRACTION
    patterns = {k.BIGINT: _WHOLE, k.DOUBLE: fraction, k.BOOLEAN: "true|false", k.VARCHAR: _STRING}
    return patterns.get(kind or "", "null")


def _any_value(number: str) -> str:
    word = f"{_STRING}|true|false|null"
    nested = word
    for _ in range(_JSON_DEPTH):
        nested = rf"{word}|[\[{{](?:[\s,:]|{number}[\s,]|{nested})*(?:{number})?[\]}}]"
    return f"{number}|{nested}"


def _key(name: str) -> str:
    spellings = {json.dumps(name).encode(), json.dumps(name, ensure_ascii=False).encode()}
    return "(?:" + "|".join(map(literally, spellings)) + ")"


def literally(text: bytes) -> str:
    """A pattern for just these bytes."""
    return "".join(rf"\x{byte:02x}" for byte in text)


def _scalars(kind: k.Kind) -> Iterator[str | None]:
    if isinstance(kind, dict | list):
        for each in kind.values() if isinstance(kind, dict) else kind:
            yield from _scalars(each)
    else:
        yield kind


def _doubles(columns: Iterable[pa.ChunkedArray]) -> Iterator[pa.ChunkedArray]:
    for column in columns:
        if pa.types.is_struct(column.type):
            yield from _doubles(column.flatten())
        elif pa.types.is_list(column.type):
            yield from _doubles([pc.list_flatten(column)])
        elif column.type == pa.float64():
            yield column
