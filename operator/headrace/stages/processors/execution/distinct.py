"""Remembers the key of each record that passed, with its time and its place among those that passed.

Whether a record passes depends on which passed before it, which no single query can tell. That matters
only where a key may be forgotten between two of its records. Those are decided in turn, and all others
in bulk.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import chain
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from headrace import sql
from headrace.api.plan import MAIN
from headrace.plugin.batch import METADATA, ROW, Batch, Rejected
from headrace.plugin.context import PieceStore
from headrace.plugin.processor import BatchProcessor, Output
from headrace.plugin.snapshots import Snapshot, in_pieces
from headrace.plugin.tables import Fields, table_of
from headrace.sql.casts import as_lasting_text
from headrace.sql.fields import find_field
from headrace.sql.relational import DUPLICATES, Distinct
from headrace.sql.steps import Attempt, Failure, Step
from headrace.sql.times import BEGINNING, END, TIME, microseconds
from headrace.sql.typed_text import TRAILING_ZEROS, numbers_in
from headrace.stages.processors.execution.index import HashIndex, taken
from headrace.stages.processors.execution.spool import Spool, stored_pieces

_LATE = (
    "the record is late: this stage has forgotten the keys that it may repeat. "
    "To judge it, remove the Job's output and reset it"
)
_SCHEMA = pa.schema({"key": pa.int64(), "time": pa.int64(), "place": pa.int64()})
# Fewer are found sooner by a scan than through an index.
MOST_SCANNED = 2**15
_LONGEST_PLAIN = 40
# No UTF-8 text starts with this byte, so no digest equals a plain key.
_DIGEST = "unhex('ff' || left(sha256(text), 32))"
_IDENTITY = f"CASE WHEN strlen(text) <= {_LONGEST_PLAIN} THEN encode(text) ELSE {_DIGEST} END"


class Deduplicator(BatchProcessor):
    def __init__(self, distinct: Distinct, scratch: Path, store: PieceStore | None = None) -> None:
        self._store = store
        self._named: list[str] = []
        self._scratch = scratch
        self._distinct = distinct
        self._connection = sql.connect()
        # Without `within`, every record has the time 0.
        self._within = microseconds(distinct.within) if distinct.within else 0
        self._count = distinct.count or END
        self._seen = SeenKeys(scratch, self._connection)
        # Keys before this time are to be forgotten. That goes over all, so it waits until they have doubled.
        self._expired = BEGINNING
        self._kept = 0
        self._passed = 0
        # A record before this time may repeat a key that is forgotten. A raised lateness lets one come.
        self._sure_from = BEGINNING
        # The memory for loads, and the load of each table that is in it.
        self._of_loads: Deduplicator | None = None
        self._loads: dict[str, str] = {}

    def steps(self, fields: Fields) -> list[Step]:
        # This is what tells of a key that no record has.
        absent = (sql.identifier(name) for name in self._distinct.keys if not find_field(name, fields))
        return [Attempt(name, Failure.of_expression(name)) for name in absent]

    def process(self, batch: Batch) -> Output:
        table = table_of(batch)
        if table and table.load:
            return self._memory_for(table.name, table.load)._sift(batch)
        if self._within and batch.num_rows:
            moments = batch[TIME].cast(pa.int64())
            if pc.any(pc.less(moments, self._expired + self._within)).as_py():
                self._forget()
            is_late = pc.less(moments, self._sure_from).fill_null(False)
            if pc.any(is_late).as_py():
                lanes = self._sift(batch.filter(pc.invert(is_late))).lanes
                return Output(lanes, [Rejected(batch.filter(is_late), "Late", _LATE)])
        return self._sift(batch)

    def _memory_for(self, table: str, load: str) -> "Deduplicator":
        """A load replaces its target, so it must not lose the rows that an earlier one had too."""
        if self._of_loads and self._loads.get(table, load) != load:
            self._of_loads.close()
            self._of_loads, self._loads = None, {}
        self._loads[table] = load
        self._of_loads = self._of_loads or Deduplicator(self._distinct, self._scratch)
        return self._of_loads

    def _sift(self, batch: Batch) -> Output:
        if not batch.num_rows:
            return Output({MAIN: batch})
        # As in a unique index, a key with a NULL in it equals no other.
        named = (find_field(name, batch.column_names) for name in self._distinct.keys)
        parts = [batch[name] if name else pa.nulls(batch.num_rows) for name in named]
        if gaps := [each.is_null() for each in parts if each.null_count and not self._distinct.nulls_match]:
            keyed = pc.indices_nonzero(pc.invert(reduce(pc.or_, gaps))).cast(pa.int64())
            repeats = keyed.take(self._remember(batch.take(keyed))) if keyed else keyed
        else:
            repeats = self._remember(batch)
        passed = batch.filter(_all_but(repeats, batch.num_rows)) if repeats else batch
        return Output({MAIN: passed, DUPLICATES: batch.take(repeats)})

    def _remember(self, batch: Batch) -> pa.Array:
        """Notes the records that pass, and gives the positions of the others."""
        keys = identities(batch, self._distinct.keys, self._connection)
        if pa.types.is_binary(self._seen.table()["key"].type):
            keys = as_text(keys)
        elif pa.types.is_binary(keys.type):
            self._seen.rewrite(lambda rows: rows.set_column(0, "key", as_text(rows["key"])))
        if (
            keys.type == pa.binary()
            and (shortest := without_trailing_zeros(batch, self._distinct.keys, self._connection))
            is not batch
        ):
            # Release 0.1.0 remembered a number as it was spelt.
            is_known = pc.is_in(keys, self._known(keys)["key"])
            keys = pc.if_else(
                is_known, keys, as_text(identities(shortest, self._distinct.keys, self._connection))
            )
        moments = batch[TIME].cast(pa.int64()) if self._within else pa.repeat(0, batch.num_rows)
        arrivals = pa.table({"key": keys, "time": moments})
        repeats = self._repeats(arrivals)
        passed = arrivals.filter(_all_but(repeats, batch.num_rows)) if repeats else arrivals
        places = pa.arange(self._passed, self._passed + passed.num_rows)
        self._seen.add(passed.append_column("place", places))
        self._passed += passed.num_rows
        if len(self._seen) > 2 * self._count:
            self._forget()
        return repeats

    def _repeats(self, arrivals: pa.Table) -> pa.Array:
        """The positions of the duplicates."""
        known = self._known(arrivals["key"])
        if self._within and known.num_rows:
            span = pc.min_max(arrivals["time"]).as_py()
            known = known.filter(pc.greater_equal(known["time"], span["min"] - self._within))
            known = known.filter(pc.less_equal(known["time"], span["max"] + self._within))
        keys = pa.chunked_array([*known["key"].chunks, *arrivals["key"].chunks]).combine_chunks()
        times = pa.chunked_array([*known["time"].chunks, *arrivals["time"].chunks]).combine_chunks()
        # Keys are numbered in the order in which they first occur, so a repeat is no new highest number.
        codes = keys.dictionary_encode(null_encoding="encode").indices
        highest = pa.concat_arrays([pa.array([-1], codes.type), pc.cumulative_max(codes)[:-1]])
        is_repeat = pc.less_equal(codes, highest)
        later = pc.indices_nonzero(is_repeat)
        first = pc.indices_nonzero(pc.invert(is_repeat)).take(codes.take(later))
        is_far = pc.greater(pc.abs(pc.subtract(times.take(later), times.take(first))), self._within)
        in_doubt = codes.take(later) if self._distinct.count else codes.take(later.filter(is_far))
        positions = pc.subtract(later.cast(pa.int64()), known.num_rows)
        certain = positions.filter(pc.invert(pc.is_in(codes.take(later), in_doubt)))
        certain = certain.filter(pc.greater_equal(certain, 0))
        if not in_doubt:
            return certain
        contested = pc.indices_nonzero(pc.is_in(codes[known.num_rows :], in_doubt))
        decided = pa.array(self._in_turn(known, arrivals, contested), pa.int64())
        return pa.concat_arrays([certain, decided]).sort()

    def _known(self, keys: pa.ChunkedArray) -> pa.Table:
        return self._counted(self._seen.among(keys))

    def _counted(self, rows: pa.Table) -> pa.Table:
        return rows.filter(pc.greater_equal(rows["place"], self._passed - self._count))

    def _in_turn(self, known: pa.Table, arrivals: pa.Table, positions: pa.Array) -> Iterator[int]:
        # Of the records with one key that still count, at most one falls in each span of this width.
        width = self._within + 1
        passed = {(key, time // width): (time, place) for key, time, place in _rows(known)}
        refused = 0
        for position, (key, time) in zip(positions.to_pylist(), _rows(arrivals.take(positions)), strict=True):
            span, place = time // width, self._passed + position - refused
            near = filter(None, (passed.get((key, span + step)) for step in (0, -1, 1)))
            if any(abs(time - then) <= self._within and place - at <= self._count for then, at in near):
                refused += 1
                yield position
            else:
                passed[key, span] = (time, place)

    def advance(self, watermark: int) -> Iterator[Output]:
        # The end of a run is no reason to forget: the next one may bring a duplicate.
        if self._within and watermark != END:
            self._expired = max(self._expired, watermark - self._within)
            if len(self._seen) >= 2 * self._kept:
                self._forget()
        yield from ()

    def withdraw_watermark(self, beyond: int) -> None:
        if self._sure_from > beyond:
            self._sure_from = BEGINNING

    def _forget(self) -> None:
        below, self._expired = self._expired, BEGINNING
        has_any = len(self._seen) > self._count
        for piece in self._seen.pieces() if below > BEGINNING else ():
            if (last := pc.max(piece["time"].filter(pc.less(piece["time"], below))).as_py()) is not None:
                self._sure_from, has_any = max(self._sure_from, last + self._within + 1), True
        if has_any:
            self._seen.rewrite(lambda rows: self._counted(rows.filter(pc.greater_equal(rows["time"], below))))
        self._kept = len(self._seen)

    def snapshot(self) -> bytes | None:
        self._forget()
        self._named, rest = self._seen.store(self._store)
        if not self._seen and self._sure_from == BEGINNING:
            return None
        facts = {"passed": self._passed, "sure": self._sure_from, "pieces": self._named}
        return Snapshot(facts, {"seen": rest}).encode()

    def pieces(self) -> list[str]:
        return self._named

    def restore(self, snapshot: bytes) -> None:
        facts, _, pieces = in_pieces(snapshot)
        stored = stored_pieces(self._store, facts.get("pieces", ()))
        self._seen.restore(chain(stored, ((rows, None) for _, rows in pieces)))
        self._passed, self._sure_from = facts["passed"], facts.get("sure", BEGINNING)

    def close(self) -> None:
        self._connection.close()
        if self._of_loads:
            self._of_loads.close()


def _all_but(positions: pa.Array, count: int) -> pa.Array:
    return pc.invert(pc.is_in(pa.arange(0, count), positions))


def _rows(table: pa.Table) -> Iterator[tuple[Any, ...]]:
    return zip(*(column.to_pylist() for column in table.columns), strict=True)


class SeenKeys:
    def __init__(self, folder: Path, connection: duckdb.DuckDBPyConnection) -> None:
        self._folder = folder
        self._connection = connection
        self._spool = Spool(folder, contiguous=True)
        self._spool.append(_SCHEMA.empty_table())
        self._index, self._indexed = HashIndex(folder), 0
        # Of integer keys. Ids mostly rise, and then none has to be looked up.
        self._highest = BEGINNING

    def __len__(self) -> int:
        return len(self._spool)

    def table(self) -> pa.Table:
        return self._spool.table()

    def pieces(self) -> Iterator[pa.Table]:
        table = self.table()
        return (table.slice(start, MOST_SCANNED) for start in range(0, max(len(table), 1), MOST_SCANNED))

    def add(self, rows: pa.Table, name: str | None = None) -> None:
        self._spool.append(rows, name)
        if pa.types.is_integer(rows["key"].type):
            self._highest = max(self._highest, pc.max(rows["key"]).as_py() or 0)

    def store(self, store: PieceStore | None) -> tuple[list[str], pa.Table]:
        return self._spool.store(store)

    def restore(self, pieces: Iterable[tuple[pa.Table, str | None]]) -> None:
        self._spool = Spool(self._folder, contiguous=True)
        for piece in pieces:
            self.add(*piece)

    def rewrite(self, change: Callable[[pa.Table], pa.Table]) -> None:
        self._index, self._indexed = HashIndex(self._folder), 0
        self._spool.rewrite(change)

    def among(self, keys: pa.ChunkedArray) -> pa.Table:
        table = self.table()
        lowest = pc.min(keys).as_py() if pa.types.is_integer(keys.type) and not keys.null_count else None
        if not table.num_rows or (lowest is not None and lowest > self._highest):
            return table.slice(0, 0)
        keys = pa.chunked_array([keys.unique()])
        while len(table) - self._indexed >= MOST_SCANNED:
            start, self._indexed = self._indexed, self._indexed + MOST_SCANNED
            self._index.add(
                self._hashes(table["key"][start : self._indexed]), pa.arange(start, self._indexed)
            )
        near = table.slice(self._indexed)
        if lowest is not None:
            near = near.filter(pc.greater_equal(near["key"], lowest))
        if self._indexed:
            near = pa.concat_tables([taken(table, self._index.candidates(self._hashes(keys))), near])
        return near.filter(pc.is_in(near["key"], keys))

    def _hashes(self, keys: pa.ChunkedArray) -> pa.ChunkedArray:
        return sql.query(self._connection, "SELECT hash(key) FROM batch", pa.table({"key": keys})).column(0)


def identities(batch: Batch, keys: Sequence[str], connection: duckdb.DuckDBPyConnection) -> pa.ChunkedArray:
    """Of int64 or binary. Without keys, all fields count."""
    present = [name for name in batch.column_names if name not in METADATA]
    if keys:
        present = list({found for name in keys if (found := find_field(name, present))})
    if len(keys) == 1:
        column = batch[present[0]] if present else pa.chunked_array([pa.nulls(batch.num_rows)])
        if pa.types.is_signed_integer(column.type) or pa.types.is_null(column.type):
            return column.cast(pa.int64())
        if (
            pa.types.is_string(column.type)
            and (pc.max(pc.binary_length(column)).as_py() or 0) <= _LONGEST_PLAIN
        ):
            return column.cast(pa.binary())
    names = sorted(present, key=lambda name: (name.lower(), name))
    columns = {f"c{index}": batch[name] for index, name in enumerate(names)} | {ROW: batch[ROW]}
    texts = [as_lasting_text(f"c{index}", _family(batch[name].type)) for index, name in enumerate(names)]
    text = texts[0] if len(keys) == 1 else _labelled(names, texts)
    query = f"SELECT {_IDENTITY} FROM (SELECT {text} AS text FROM batch)"
    return sql.query(connection, query, pa.table(columns)).column(0).cast(pa.binary())


def without_trailing_zeros(batch: Batch, keys: Sequence[str], connection: duckdb.DuckDBPyConnection) -> Batch:
    """Of decimals, and of a source's numbers that travel as text, since 9.50 is 9.5 and 1.00 is 1."""
    for name in numbers_in(batch.schema):
        shortest = pc.replace_substring_regex(batch[name], *TRAILING_ZEROS)
        batch = batch.set_column(batch.column_names.index(name), name, shortest)
    for index, field in enumerate(batch.schema):
        if (
            pa.types.is_decimal(field.type)
            and field.type.scale > 0
            and (not keys or find_field(field.name, keys))
        ):
            values = pa.table({"value": batch.column(index), ROW: batch[ROW]})
            pattern = ", ".join(map(sql.literal, TRAILING_ZEROS))
            query = f"SELECT regexp_replace(CAST(value AS VARCHAR), {pattern}) FROM batch"
            batch = batch.set_column(index, field.name, sql.query(connection, query, values).column(0))
    return batch


def _family(kind: pa.DataType) -> str:
    return "STRUCT()" if pa.types.is_struct(kind) else "DOUBLE" if pa.types.is_floating(kind) else "VARCHAR"


def _labelled(names: list[str], texts: list[str]) -> str:
    """A NULL adds nothing to the text, so a field that appears later leaves earlier identities valid."""
    parts = [
        f"{sql.literal(sql.identifier(name.lower()))} || strlen({text}) || ':' || {text}"
        for name, text in zip(names, texts, strict=True)
    ]
    return f"concat({', '.join([sql.literal(''), *parts])})"


def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return column.cast(pa.string()).cast(pa.binary()) if pa.types.is_integer(column.type) else column
