"""Remembers the key of each record that passed, with its time and its place among those that passed.

Whether a record passes depends on which passed before it, which no single query can tell. That matters
only where a key may be forgotten between two of its records. Those are decided in turn, and all others
in bulk.
"""

from collections.abc import Iterator
from functools import reduce
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from headrace import sql
from headrace.api.plan import MAIN
from headrace.plugin.batch import Batch, Rejected
from headrace.plugin.context import PieceStore
from headrace.plugin.processor import BatchProcessor, Output
from headrace.plugin.snapshots import Snapshot, in_pieces
from headrace.plugin.tables import Fields, table_of
from headrace.sql.fields import find_field
from headrace.sql.relational import DUPLICATES, Distinct
from headrace.sql.steps import Attempt, Failure, Step
from headrace.sql.times import BEGINNING, END, TIME, microseconds
from headrace.stages.processors.dedupe.identities import as_text, identities, without_trailing_zeros
from headrace.stages.processors.dedupe.seen import SeenKeys
from headrace.stages.processors.sql.run.spool import stored_pieces

_LATE = (
    "the record is late: this stage has forgotten the keys that it may repeat. "
    "To judge it, remove the Job's output and reset it"
)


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
