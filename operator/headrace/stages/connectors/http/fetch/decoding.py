"""Turns fetched JSON into records, with the types that `http.poll` would give them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from headrace import sql
from headrace.plugin.batch import LINE, METADATA, Batch, absent_in, with_absent
from headrace.plugin.binding import Binder
from headrace.plugin.tables import Fields
from headrace.sql.fields import ALL_FIELDS
from headrace.stages.connectors.http.fetch.requests import Fetched
from headrace.stages.formats.fields import Declared, conversion, distinct_names
from headrace.stages.formats.json.records import TooSparseError
from headrace.stages.messages.bodies import JsonBodies, Refusal

BLOCK_BYTES = 4 << 20


@dataclass(frozen=True)
class Block:
    # For each record, the row of the input that it came for.
    rows: list[int]
    records: Batch | None
    # By row of the input.
    refused: dict[int, Refusal]
    # Each record's text, for the guard of masks.
    lines: pa.ChunkedArray | None = None


class Decoder:
    def __init__(self, declared: Declared, repeats: set[str], *, is_redacting: bool) -> None:
        self._declared = declared
        self._repeats = repeats
        self._gives_lines = is_redacting and not declared.exclusive
        self.json = JsonBodies(declared, ALL_FIELDS if is_redacting else ())

    def blocks(self, group: Sequence[Fetched], *, pads: bool) -> Iterator[Block]:
        """With `pads`, a resource without records gives one that has no values."""
        rows, lines, size = list[int](), list[bytes](), 0
        for each in (each for each in group if not each.refusal):
            if each.lines:
                each.lines.seek(0)
            for line in each.lines if each.lines and each.size else [b"{}"] * pads:
                rows.append(each.row)
                lines.append(line)
                if (size := size + len(line)) >= BLOCK_BYTES:
                    yield from self._decoded(rows, lines)
                    rows, lines, size = [], [], 0
        if rows:
            yield from self._decoded(rows, lines)

    def _decoded(self, rows: list[int], lines: list[bytes]) -> Iterator[Block]:
        try:
            records, problems = self.json.parse(lines)
        except TooSparseError:
            middle = len(rows) // 2
            yield from self._decoded(rows[:middle], lines[:middle])
            yield from self._decoded(rows[middle:], lines[middle:])
            return
        refused = {rows[place]: why for place, why in problems.items()}
        rows = [row for place, row in enumerate(rows) if place not in problems]
        if records is None or not rows:
            yield Block([], None, refused)
            return
        absent = absent_in(records)
        texts = records[LINE] if self._gives_lines and LINE in records.column_names else None
        records = records.drop_columns([LINE]) if LINE in records.column_names else records
        # An answer must not pass for the record's metadata.
        names = distinct_names([*METADATA, *records.column_names], self._repeats)[len(METADATA) :]
        columns = self._declared.applied_to(dict(zip(names, records.columns, strict=True)), len(rows))
        records = self._converted(pa.table(columns), rows, refused)
        yield Block(rows, with_absent(records, absent & columns.keys()), refused, texts)

    def _converted(self, records: Batch, rows: list[int], refused: dict[int, Refusal]) -> Batch:
        for column in self._declared.columns:
            step = conversion(column, Fields(Binder(self._duckdb).fields_of(records.schema)))
            given = records.select([step.name])
            converted = sql.query(self._duckdb, f"SELECT TRY({step.sql}) FROM batch", given).column(0)
            is_lost = pc.and_(given.column(0).is_valid(), converted.is_null())
            for row in compress(rows, is_lost.to_pylist()):
                refused.setdefault(row, Refusal(step.failure.code, step.failure.message))
            records = records.set_column(records.column_names.index(step.name), step.name, converted)
        return records

    @cached_property
    def _duckdb(self) -> duckdb.DuckDBPyConnection:
        return sql.connect()
