"""JSON lines that all look alike, as programs write them, in half the time of a JSON parser.

One regular expression proves that each line has the same flat fields in the same order, with no
escape and no number that could be rounded. The quotes then stand at fixed counts, so Arrow's CSV
reader can cut the lines at them.
"""

import json
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from headrace.plugin.batch import Batch
from headrace.stages.formats import kinds as k
from headrace.stages.formats.json.arrow import CHUNK_BYTES, SHORT_FRACTION, as_array, literally

# Past this, the expression outgrows the memory that RE2 has for its fast way of matching.
_MOST_FIELDS = 50
_VALUES = {
    k.VARCHAR: r'"[^"\\\x00-\x1f]*"',
    k.BIGINT: r"-?(?:0|[1-9]\d{0,17})|null",
    k.DOUBLE: f"{SHORT_FRACTION}|null",
    k.BOOLEAN: "true|false|null",
}


@dataclass(frozen=True)
class _Spelling:
    """How the first line is written."""

    fields: dict[str, str]
    # What follows each colon and comma.
    space: str

    def pattern(self) -> str:
        members = (
            f'"{literally(name.encode())}":{self.space}(?:{_VALUES[kind]})'
            for name, kind in self.fields.items()
        )
        return rf"\A(?:\{{{f',{self.space}'.join(members)}\}}(?:\r?\n|\z))+\z"

    def pieces(self) -> dict[str, str]:
        """The name that the CSV reader gives to the piece with each field's value."""
        pieces, quotes = {}, 0
        for name, kind in self.fields.items():
            is_quoted = kind == k.VARCHAR
            pieces[name] = f"f{quotes + 2 + is_quoted}"
            quotes += 2 + 2 * is_quoted
        return pieces


def read_uniform(data: bytes, kinds: k.Kinds) -> Batch | None:
    """The block's records, if its lines are all alike."""
    spelling = _spelling(data[: data.find(b"\n") + 1], kinds)
    if spelling is None or not pc.match_substring_regex(as_array(data), spelling.pattern()).true_count:
        return None
    pieces = spelling.pieces()
    try:
        table = pa.csv.read_csv(
            pa.BufferReader(data),
            pa.csv.ReadOptions(use_threads=False, block_size=CHUNK_BYTES, autogenerate_column_names=True),
            pa.csv.ParseOptions(delimiter='"', quote_char=False),
            pa.csv.ConvertOptions(
                check_utf8=not data.isascii(),
                include_columns=list(pieces.values()),
                column_types=dict.fromkeys(pieces.values(), pa.string()),
            ),
        )
    except pa.ArrowInvalid:
        return None
    return pa.table({name: _values(table[pieces[name]].combine_chunks(), name, spelling) for name in kinds})


def _spelling(line: bytes, kinds: k.Kinds) -> _Spelling | None:
    flat = {name: kind for name, kind in kinds.items() if isinstance(kind, str) and kind in _VALUES}
    if not 0 < len(flat) == len(kinds) <= _MOST_FIELDS or b"\\" in line:
        return None
    try:
        record = json.loads(line.decode())
    except (ValueError, RecursionError):
        return None
    if not isinstance(record, dict) or record.keys() != flat.keys():
        return None
    after_first_key = line.split(b'"', 2)[2]
    return _Spelling({name: flat[name] for name in record}, " " * after_first_key.startswith(b": "))


def _values(piece: pa.Array, name: str, spelling: _Spelling) -> pa.Array:
    kind = spelling.fields[name]
    if kind == k.VARCHAR:
        return piece
    # Such a piece runs from the colon to the next key, or to the closing brace.
    margin = 1 + len(spelling.space)
    is_last = name == next(reversed(spelling.fields))
    text = pc.binary_slice(piece.view(pa.binary()), margin, -1 if is_last else -margin).view(pa.string())
    if (absent := pc.equal(text, "null")).true_count:
        text = pc.if_else(absent, None, text)
    return text.cast(k.arrow_type(kind))
