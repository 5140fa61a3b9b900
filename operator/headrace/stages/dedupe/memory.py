"""Remembers the key of each record that passed, with its time and its place among those that passed.

Whether a record passes depends on which passed before it, which no single query can tell. That matters
only where a key may be forgotten between two of its records. Those are decided in turn, and all others
in bulk.
"""

from collections.abc import Iterator
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from headrace.api.plan import MAIN
from headrace.plugin import sql
from headrace.plugin.batch import Batch, Rejected
from headrace.plugin.fields import find_field
from headrace.plugin.processor import BatchProcessor, Output
from headrace.plugin.snapshots import Snapshot
from headrace.plugin.steps import Attempt, Failure, Fields, Step
from headrace.plugin.tables import table_of
from headrace.plugin.times import BEGINNING, END, TIME, microseconds
from headrace.stages.dedupe.config import DUPLICATES, Dedupe
from headrace.stages.dedupe.identities import as_text, identities, without_trailing_zeros

_SCHEMA = pa.schema({"key": pa.int64(), "time": pa.int64(), "place": pa.int64()})
_MOST_CHUNKS = 64
_LATE = (
    "the record is late: this stage has forgotten the keys that it may repeat. "
    "To judge it, remove the Job's output and reset it"
)


class Deduplicator(BatchProcessor):
    def __init__(self, config: Dedupe) -> None:
        self._config = config
        self._connection = sql.connect()
        # Without `within`, every record has the time 0.
        self._within = microseconds(config.within) if config.within else 0
        self._count = config.count or END
        self._seen = _SCHEMA.empty_table()
        self._passed = 0
        # A record before this time may repeat a key that is forgotten. A raised lateness lets one come.
        self._sure_from = BEGINNING
        # The memory for loads, and the load of each table that is in it.
        self._of_loads: Deduplicator | None = None
        self._loads: dict[str, str] = {}

    def steps(self, fields: Fields) -> list[Step]:
        # This is what tells of a key that no record has.
        absent = (sql.identifier(name) for name in self._config.compared if not find_field(name, fields))
        return [Attempt(name, Failure.of_expression(name)) for name in absent]

    def process(self, batch: Batch) -> Output:
        table = table_of(batch)
        if table and table.load:
            return self._memory_for(table.name, table.load)._sift(batch)
        if self._within and batch.num_rows:
            is_late = pc.less(batch[TIME].cast(pa.int64()), self._sure_from).fill_null(False)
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
        self._of_loads = self._of_loads or Deduplicator(self._config)
        return self._of_loads

    def _sift(self, batch: Batch) -> Output:
        if not batch.num_rows:
            return Output({MAIN: batch})
        # As in a unique index, a key with a NULL in it equals no other.
        named = (find_field(name, batch.column_names) for name in self._config.compared)
        parts = [batch[name] if name else pa.nulls(batch.num_rows) for name in named]
        if gaps := [each.is_null() for each in parts if each.null_count and not self._config.nulls_match]:
            keyed = pc.indices_nonzero(pc.invert(reduce(pc.or_, gaps))).cast(pa.int64())
            repeats = keyed.take(self._remember(batch.take(keyed))) if keyed else keyed
        else:
            repeats = self._remember(batch)
        passed = batch.filter(_all_but(repeats, batch.num_rows)) if repeats else batch
        return Output({MAIN: passed, DUPLICATES: batch.take(repeats)})

    def _remember(self, batch: Batch) -> pa.Array:
        """Notes the records that pass, and gives the positions of the others."""
        keys = identities(batch, self._config.compared, self._connection)
        if keys.type != self._seen["key"].type:
            keys, self._seen = as_text(keys), self._seen.set_column(0, "key", as_text(self._seen["key"]))
        if (
            keys.type == pa.binary()
            and (shortest := without_trailing_zeros(batch, self._config.compared, self._connection))
            is not batch
        ):
            # Release 0.1.0 remembered a number as it was spelt.
            is_known = pc.is_in(keys, self._known(keys)["key"])
            keys = pc.if_else(
                is_known, keys, as_text(identities(shortest, self._config.compared, self._connection))
            )
        moments = batch[TIME].cast(pa.int64()) if self._within else pa.repeat(0, batch.num_rows)
        arrivals = pa.table({"key": keys, "time": moments})
        repeats = self._repeats(arrivals)
        passed = arrivals.filter(_all_but(repeats, batch.num_rows)) if repeats else arrivals
        places = pa.arange(self._passed, self._passed + passed.num_rows)
        self._seen = pa.concat_tables([self._seen, passed.append_column("place", places)])
        self._passed += passed.num_rows
        self._forget("place", self._passed - self._count)
        return repeats

    def _repeats(self, arrivals: pa.Table) -> pa.Array:
        """The positions of the duplicates."""
        known = self._known(arrivals["key"])
        keys = pa.chunked_array([*known["key"].chunks, *arrivals["key"].chunks]).combine_chunks()
        times = pa.chunked_array([*known["time"].chunks, *arrivals["time"].chunks]).combine_chunks()
        # Keys are numbered in the order in which they first occur, so a repeat is no new highest number.
        codes = keys.dictionary_encode(null_encoding="encode").indices
        highest = pa.concat_arrays([pa.array([-1], codes.type), pc.cumulative_max(codes)[:-1]])
        is_repeat = pc.less_equal(codes, highest)
        later = pc.indices_nonzero(is_repeat)
        first = pc.indices_nonzero(pc.invert(is_repeat)).take(codes.take(later))
        is_far = pc.greater(pc.abs(pc.subtract(times.take(later), times.take(first))), self._within)
        in_doubt = codes.take(later) if self._config.count else codes.take(later.filter(is_far))
        positions = pc.subtract(later.cast(pa.int64()), known.num_rows)
        certain = positions.filter(pc.invert(pc.is_in(codes.take(later), in_doubt)))
        certain = certain.filter(pc.greater_equal(certain, 0))
        if not in_doubt:
            return certain
        contested = pc.indices_nonzero(pc.is_in(codes[known.num_rows :], in_doubt))
        decided = pa.array(self._in_turn(known, arrivals, contested), pa.int64())
        return pa.concat_arrays([certain, decided]).sort()

    def _known(self, keys: pa.ChunkedArray) -> pa.Table:
        seen = self._seen
        if pa.types.is_integer(keys.type) and not keys.null_count:
            # Ids mostly rise, so this leaves few to look up.
            seen = seen.filter(pc.greater_equal(seen["key"], pc.min(keys)))
        return seen.filter(pc.is_in(seen["key"], keys)) if seen.num_rows else seen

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
            times, below = self._seen["time"], watermark - self._within
            if (last := pc.max(times.filter(pc.less(times, below))).as_py()) is not None:
                self._sure_from = max(self._sure_from, last + self._within + 1)
            self._forget("time", below)
        yield from ()

    def withdraw_watermark(self, beyond: int) -> None:
        if self._sure_from > beyond:
            self._sure_from = BEGINNING

    def _forget(self, column: str, below: int) -> None:
        if self._seen.num_rows and pc.min(self._seen[column]).as_py() < below:
            self._seen = self._seen.filter(pc.greater_equal(self._seen[column], below))
        if self._seen["key"].num_chunks > _MOST_CHUNKS:
            self._seen = self._seen.combine_chunks()

    def snapshot(self) -> bytes | None:
        if not self._seen.num_rows and self._sure_from == BEGINNING:
            return None
        return Snapshot({"passed": self._passed, "sure": self._sure_from}, {"seen": self._seen}).encode()

    def restore(self, snapshot: bytes) -> None:
        stored = Snapshot.decode(snapshot)
        self._seen, self._passed = stored.tables["seen"], stored.facts["passed"]
        self._sure_from = stored.facts.get("sure", BEGINNING)

    def close(self) -> None:
        self._connection.close()
        if self._of_loads:
            self._of_loads.close()


def _all_but(positions: pa.Array, count: int) -> pa.Array:
    return pc.invert(pc.is_in(pa.arange(0, count), positions))


def _rows(table: pa.Table) -> Iterator[tuple[Any, ...]]:
    return zip(*(column.to_pylist() for column in table.columns), strict=True)
