"""PostgreSQL's text as Arrow columns: a query's rows through COPY, and then each column in its type.

COPY and the log write values alike, so both are decoded here and cannot disagree. A row with a value that its
column's Arrow type cannot hold, such as NaN in a numeric(10,2) or a date before Christ, has that one field as
text. The table's source types still say what it is.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import groupby, islice

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, types

from headrace.plugin.batch import Batch
from headrace.sql.text_columns import content
from headrace.stages.connectors.postgres import money
from headrace.stages.connectors.postgres.session import Session
from headrace.stages.database.read.source import with_odd_fields

LARGEST_BATCH_BYTES = 8 * 2**20
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", "v": "\v"}

_ARROW = {
    "boolean": pa.bool_(),
    "smallint": pa.int16(),
    "integer": pa.int32(),
    "bigint": pa.int64(),
    "oid": pa.int64(),
    "real": pa.float32(),
    "double precision": pa.float64(),
    "date": pa.date32(),
    "time without time zone": pa.time64("us"),
    "timestamp without time zone": pa.timestamp("us"),
    "timestamp with time zone": pa.timestamp("us", "UTC"),
    "bytea": pa.binary(),
    "json": pa.json_(),
    "jsonb": pa.json_(),
}
_DIGITS = 38
_ELEMENT = re.compile(r'"((?:[^"\\]|\\.)*)"|([^,]+)', re.DOTALL)
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)


def copy_out(session: Session, query: str, names: Sequence[str], most_rows: int) -> Iterator[Batch]:
    session.start_copy(f"COPY ({query}) TO STDOUT")
    rows = filter(None, session.receive(patience=60))
    while True:
        # The parser skips this first line. It would otherwise take a row's leading U+FEFF for a mark.
        block = bytearray(b"\n")
        for row in islice(rows, most_rows):
            block += row
            if len(block) > LARGEST_BATCH_BYTES:
                break
        if len(block) == 1:
            return
        yield _parse(block, names)


def _parse(block: bytearray, names: Sequence[str]) -> Batch:
    table = csv.read_csv(
        pa.py_buffer(block),
        csv.ReadOptions(column_names=names, skip_rows=1, use_threads=False, block_size=len(block) + 1),
        csv.ParseOptions(delimiter="\t", quote_char=False, ignore_empty_lines=False),
        csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[r"\N"],
            strings_can_be_null=True,
            check_utf8=False,
        ),
    )
    return pa.table([_unescaped(column.chunk(0)) for column in table.combine_chunks().columns], names)


def _unescaped(texts: pa.Array) -> pa.Array:
    data = bytes(content(texts))
    if b"\\" not in data:
        return texts
    # No text in PostgreSQL has a NUL, so that can stand for a backslash meanwhile.
    texts = pc.replace_substring(texts, "\\\\", "\0")
    for letter, character in _ESCAPES.items():
        if f"\\{letter}".encode() in data:
            texts = pc.replace_substring(texts, f"\\{letter}", character)
    return pc.replace_substring(texts, "\0", "\\")


@lru_cache(maxsize=1024)
def arrow_type(name: str) -> pa.DataType:
    """Text for all that Arrow has no exact type for, such as a numeric without bounds."""
    if name.endswith("[]"):
        element = arrow_type(name[:-2])
        # Boxes are set apart by semicolons, and a list cannot say that it holds JSON.
        return pa.string() if name == "box[]" or element == pa.json_() else pa.list_(element)
    if (found := re.fullmatch(r"numeric\((\d+),(\d+)\)", name)) and int(found[2]) <= int(found[1]) <= _DIGITS:
        return pa.decimal128(int(found[1]), int(found[2]))
    if (scale := money.scale_of(name)) is not None:
        return pa.decimal128(money.DIGITS, scale)
    return _ARROW.get(re.sub(r"\(\d+\)", "", name), pa.string())


def decode(texts: Batch, source_types: Mapping[str, str]) -> list[Batch]:
    """The rows in order, in as few batches as their odd values allow. Other columns pass unchanged."""
    typed, odd = {}, {}
    for name in texts.column_names:
        column = texts[name].combine_chunks()
        typed[name], misfits = convert(column, source_types.get(name, "text"))
        if misfits is not None and misfits.true_count:
            odd[name] = misfits.to_pylist()
    whole = pa.table(typed)
    if not odd:
        return [whole]
    batches, start = [], 0
    for flags, run in groupby(zip(*odd.values(), strict=True)):
        length = len(list(run))
        as_text = {name: texts[name] for name, flag in zip(odd, flags, strict=True) if flag}
        batches.append(with_odd_fields(pa.table(typed | as_text).slice(start, length), as_text))
        start += length
    return batches


def convert(texts: pa.Array, type_: str) -> tuple[pa.Array, pa.Array | None]:
    """The values, and which of them are NULL only because they do not fit."""
    kind = arrow_type(type_)
    if types.is_boolean(kind):
        return pc.equal(texts, "t"), None
    if types.is_binary(kind):
        return pa.array([text and bytes.fromhex(text[2:]) for text in texts.to_pylist()], kind), None
    if types.is_list(kind):
        return _lists(texts, type_.removesuffix("[]"))
    if types.is_decimal(kind) and money.scale_of(type_) is not None:
        return money.numerals(texts, kind.scale).cast(kind), None
    if types.is_time(kind):
        odd = pc.starts_with(texts, "24").fill_null(False)
        moments = pc.binary_join_element_wise("1970-01-01 ", _without(texts, odd), "")
        return moments.cast(pa.timestamp("us")).cast(kind), odd
    try:
        return texts.cast(kind), None
    except pa.ArrowInvalid:
        if types.is_decimal(kind):
            odd = pc.equal(texts, "NaN").fill_null(False)
            return _without(texts, odd).cast(kind), odd
        return _moments(texts, kind)


def _without(texts: pa.Array, unwanted: pa.Array) -> pa.Array:
    return pc.if_else(unwanted, None, texts)


def _moments(texts: pa.Array, kind: pa.DataType) -> tuple[pa.Array, pa.Array]:
    """The largest number stands for infinity, as it does in DuckDB."""
    number = pa.int32() if types.is_date(kind) else pa.int64()
    largest = 2 ** (number.bit_width - 1) - 1
    unusual = pc.invert(pc.match_substring_regex(texts, r"^\d{4}-[^B]*$")).fill_null(False)
    values = _without(texts, unusual).cast(kind).view(number)
    for text, value in (("infinity", largest), ("-infinity", -largest)):
        values = pc.if_else(pc.equal(texts, text), pa.scalar(value, number), values)
    return values.view(kind), pc.and_(values.is_null(), texts.is_valid())


def _lists(texts: pa.Array, element: str) -> tuple[pa.Array, pa.Array]:
    """An array of several dimensions, or one that does not count from 1, is no list."""
    odd = pc.match_substring_regex(texts, r"^(\[|\{\{)").fill_null(False)
    parsed = [text and _elements(text) for text in _without(texts, odd).to_pylist()]
    lists = pa.array(parsed, pa.list_(pa.string()))
    values, misfits = convert(lists.values, element)
    if misfits is not None and misfits.true_count:
        spoilt = pc.list_parent_indices(lists).filter(misfits)
        odd = pc.or_(odd, pc.is_in(pa.arange(0, len(texts)), spoilt))
    return pa.ListArray.from_arrays(lists.offsets, values, mask=lists.is_null()), odd


def _elements(text: str) -> list[str | None]:
    found = _ELEMENT.findall(text[1:-1])
    return [
        (None if bare == "NULL" else bare) if bare else _ESCAPE.sub(r"\1", quoted) for quoted, bare in found
    ]
