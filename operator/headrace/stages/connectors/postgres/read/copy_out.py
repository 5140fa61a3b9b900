"""A query's rows as batches of text, through COPY."""

from collections.abc import Iterator, Sequence
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from headrace.plugin.batch import Batch
from headrace.sql.text_columns import content
from headrace.stages.connectors.postgres.session import Session

LARGEST_BATCH_BYTES = 8 * 2**20
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", "v": "\v"}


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
