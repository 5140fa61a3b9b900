"""Gathers one table's logged changes into batches.

Most messages are plain: they hold one whole row, which means the same whatever came before it. A batch of
only those is taken apart a column at a time, with no Python object for a value. Once a message changes a key
or leaves a value out, the batch is read message by message.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import zip_longest
from operator import itemgetter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from headrace.plugin.batch import Batch
from headrace.plugin.tables import DELETE, INSERT, OP, TRUNCATE, UPDATE, TableInfo
from headrace.stages.connectors.postgres.read import pgoutput
from headrace.stages.connectors.postgres.read.generated import Generated
from headrace.stages.connectors.postgres.read.pgoutput import UNCHANGED, Row
from headrace.stages.connectors.postgres.read.toast import DROPPED
from headrace.stages.connectors.postgres.read.values import decode
from headrace.stages.database.read.changelog import Mark, Marker, up_to_key
from headrace.stages.database.read.source import labelled

_OPS = {pgoutput.INSERT: INSERT, pgoutput.UPDATE: UPDATE, pgoutput.DELETE: DELETE}
# Fewer messages are quicker to take apart one by one.
MANY = 3000

# Given what is known of a row, the source's values of some other columns, as far as it can tell.
LookUp = Callable[[Mapping[str, object], Sequence[str]], Mapping[str, object]]

_NULL, _TEXT = b"nt"
# A message's kind, table and kind of row come before its count of cells.
_COUNT_AT = 6
# Matches wherever a cell is unchanged, and also some texts that end in "u".
_MAYBE_UNCHANGED = re.compile(rb"un*(?:t\0|\Z)").search


def truncation(info: TableInfo) -> Batch:
    nulls = pa.table({name: pa.nulls(1, pa.string()) for name, _ in info.types})
    return labelled(decode(nulls, dict(info.types))[0], info, TRUNCATE)


class Changes:
    """A batch says which fields are absent for all its rows, so rows are grouped by that.

    What a row lacks is first taken from the row before it with the same key. For one key, the absent
    fields then only get fewer, and so groups in that order keep the order of each key's changes.
    """

    def __init__(
        self,
        info: TableInfo,
        logged: Sequence[str],
        look_up: LookUp,
        marker: Marker,
        *,
        filtered: bool,
        generated: Generated | None = None,
        inspect: Callable[[Batch], None] = lambda _: None,
    ) -> None:
        """`inspect` is shown each batch as text."""
        self.info = info
        # Changes to rows after this key are left out. Drain before setting it.
        self.copied_after: Sequence[str] | None = None
        self._marker = marker
        # A reader who is told which values are unchanged has them, unless a filter kept the row from them.
        self._looks_up = filtered or bool(generated) or not marker.demand.names_unchanged
        self._generated = generated
        self._inspect = inspect
        read = {*dict(info.types), *(generated.inputs if generated else ())}
        self._read = [at for at, name in enumerate(logged) if name in read]
        self._logged = logged
        self._look_up = look_up
        self._dropped: set[int] = set()
        self._keys = [logged.index(key) for key in info.keys]
        self._key_of = itemgetter(*self._keys)
        self._latest: dict[object, tuple[object, ...]] = {}
        # The keys whose latest row holds what was looked up, which may have been another row's by then.
        self._unsure: set[object] = set()
        # Each row's values, its op and its mark, end to end: a list for each would keep the collector busy.
        self._groups: defaultdict[tuple[int, ...], list[Any]] = defaultdict(list)
        self._sealed: list[Batch] = []
        # Messages wait here unread for as long as all of a batch's are plain.
        self._plain: list[bytes] = []
        self._plain_marks: list[Mark] = []
        self._fetched_bytes = 0

    def take(self, message: bytes, mark: Mark | None) -> int:
        """An insert, an update or a delete. Returns the size of the values that it was completed with."""
        if not (self._groups or self._sealed) and is_plain(message):
            self._plain.append(message)
            if mark:
                self._plain_marks.append(mark)
            return 0
        self._fetched_bytes = 0
        self._group_plain()
        self._group(message, mark)
        return self._fetched_bytes

    def _group_plain(self) -> None:
        for message, mark in zip_longest(self._plain, self._plain_marks):
            self._group(message, mark)
        self._plain, self._plain_marks = [], []

    def _group(self, message: bytes, mark: Mark | None) -> None:
        before, after = pgoutput.rows(message)
        if after is None:
            self._delete(before or [], mark)
        elif message[0] == pgoutput.INSERT:
            self._write(after, INSERT, mark)
        else:
            self._update(before, after, mark)

    def _write(self, row: Row, op: str, mark: Mark | None, absent: tuple[int, ...] = ()) -> None:
        self._latest[self._key_of(row)] = tuple(row)
        self._groups[absent] += (*row, op, mark)

    def _delete(self, row: Row, mark: Mark | None) -> None:
        self._latest.pop(self._key_of(row), None)
        keys_only: Row = [None] * len(row)
        for at in self._keys:
            keys_only[at] = row[at]
        self._groups[()] += (*keys_only, DELETE, mark)

    def _update(self, before: Row | None, row: Row, mark: Mark | None) -> None:
        key = self._key_of(row)
        old_key = key if before is None else self._key_of(before)
        absent = self._complete(row, old_key, key) if UNCHANGED in row else ()
        if before is None or old_key == key:
            self._write(row, UPDATE, mark, absent)
            return
        self._delete(before, mark)
        if absent:
            # Its group would come before the delete, and before any earlier row with the new key.
            self._seal()
        self._write(row, INSERT, mark and (mark[0], mark[1] + 1, mark[2]), absent)

    def _complete(self, row: Row, old_key: object, key: object) -> tuple[int, ...]:
        """Fills in what the log left out, as far as it can be known. Returns what stays absent."""
        moves, left_out = old_key != key, [at for at in self._read if row[at] is UNCHANGED]
        earlier = None if moves and old_key in self._unsure else self._latest.get(old_key)
        if earlier:
            row[:] = [earlier[at] if value is UNCHANGED else value for at, value in enumerate(row)]
        absent, names = [at for at in left_out if row[at] is UNCHANGED], self._logged
        # Under a new key, nobody has an earlier value to keep.
        if absent and (moves or self._looks_up):
            self._unsure.add(key)
            known = {names[at]: row[at] for at in self._read if at not in absent}
            found = self._look_up(known, [names[at] for at in absent])
            self._dropped.update(at for at in absent if found.get(names[at]) is DROPPED)
            for at in set(absent) - self._dropped:
                row[at] = found.get(names[at], UNCHANGED)
        self._fetched_bytes = sum(len(value) for at in left_out if isinstance(value := row[at], bytes))
        return tuple(at for at in absent if row[at] is UNCHANGED)

    def drain(self) -> Iterator[Batch]:
        if len(self._plain) >= MANY and (cells := Cells(self._plain, len(self._logged))).regular:
            marks, self._plain, self._plain_marks = self._plain_marks, [], []
            ops = pa.array(_OPS.values()).take(pc.index_in(cells.kinds, pa.array(_OPS.keys())))
            deletes = pc.equal(ops, DELETE)
            texts = {at: cells.texts(at, None if at in self._keys else deletes) for at in self._read}
            yield from self._batches(texts, ops, marks, ())
            return
        self._group_plain()
        self._seal()
        sealed, self._sealed, self._latest, self._unsure = self._sealed, [], {}, set()
        yield from sealed

    def _seal(self) -> None:
        groups, self._groups, width = self._groups, defaultdict(list), len(self._logged) + 2
        for absent in sorted(groups, key=len, reverse=True):
            values = groups[absent]
            ops = pa.array(values[width - 2 :: width], pa.string())
            texts = {
                at: pa.array([None] * len(ops) if at in absent else values[at::width], pa.string())
                for at in self._read
                if not (at in absent and at in self._dropped)
            }
            self._sealed += self._batches(texts, ops, values[width - 1 :: width], absent)

    def _batches(
        self, texts: Mapping[int, pa.Array], ops: pa.Array, marks: Sequence[Mark], absent: Sequence[int]
    ) -> Iterator[Batch]:
        columns = {self._logged[at]: column for at, column in texts.items()}
        unknown = [self._logged[at] for at in absent]
        if self._generated:
            columns |= self._generated.compute(columns, pc.not_equal(ops, DELETE), unknown)
            unknown += self._generated.lacking(unknown)
        table = pa.table({name: columns[name] for name, _ in self.info.types if name in columns} | {OP: ops})
        self._inspect(table)
        lacking = tuple(name for name in unknown if name in table.column_names)
        info = self.info.but(
            absent=lacking,
            superseded=bool(lacking) and self._looks_up and self._marker.demand.latest_only,
            types=tuple(pair for pair in self.info.types if pair[0] in table.column_names),
        )
        start = 0
        for batch in decode(table, dict(info.types)):
            changes = labelled(batch.drop_columns([OP]), info, batch[OP])
            changes = self._marker.changes(changes, marks[start : start + len(batch)])
            yield up_to_key(changes, info.keys, self.copied_after) if self.copied_after else changes
            start += len(batch)


def is_plain(message: bytes) -> bool:
    """Whether it holds one row, which means the same whatever came before it."""
    if message[0] != pgoutput.UPDATE:
        return True
    if message[5:6] != b"N":
        return False
    return not _MAYBE_UNCHANGED(message) or pgoutput.UNCHANGED not in (pgoutput.rows(message)[1] or ())


class Cells:
    """Of plain messages. Unless they prove `regular`, they must be read one by one."""

    def __init__(self, messages: Sequence[bytes], width: int) -> None:
        _, offsets, self._data = pa.array(messages, pa.large_binary()).buffers()
        self._count = len(messages)
        edges = pa.Array.from_buffers(pa.int64(), self._count + 1, [None, offsets])
        self._last = edges[-1].as_py() - 1
        self._bytes = pa.Array.from_buffers(pa.uint8(), self._last + 1, [None, self._data])
        self.kinds = self._number(edges[:-1], 1)
        # For each column: where its values start and end, and which are not NULL.
        self._bounds: list[tuple[pa.Array, pa.Array, pa.Array]] = []
        at = pc.add(edges[:-1], _COUNT_AT)
        fits = pc.equal(self._number(at, 2), width)
        at = pc.add(at, 2)
        for _ in range(width):
            kinds, at = self._number(at, 1), pc.add(at, 1)
            is_text = pc.equal(kinds, _TEXT)
            fits = pc.and_(fits, pc.or_(is_text, pc.equal(kinds, _NULL)))
            start = pc.if_else(is_text, pc.add(at, 4), at)
            at = pc.if_else(is_text, pc.add(start, self._number(at, 4)), at)
            self._bounds.append((start, at, is_text))
        self.regular = pc.and_(fits, pc.equal(at, edges[1:])).false_count == 0

    def texts(self, position: int, blank: pa.Array | None = None) -> pa.Array:
        """One column, with NULL also where `blank` is true."""
        starts, ends, present = self._bounds[position]
        present = present if blank is None else pc.and_not(present, blank)
        # The values, with all that lies between two of them as a value too.
        places = pa.arange(0, 2 * self._count)
        in_turn = pc.add(pc.shift_right(places, 1), pc.multiply(pc.bit_wise_and(places, 1), self._count))
        offsets = pa.concat_arrays([starts, ends]).take(in_turn).buffers()[1]
        pieces = pa.Array.from_buffers(pa.large_binary(), len(places) - 1, [None, offsets, self._data])
        return pieces.take(pc.if_else(present, pa.arange(0, len(places), 2), None)).cast(pa.string())

    def _number(self, at: pa.Array, size: int) -> pa.Array:
        """Big-endian. Past the end it reads the last byte again, for a NULL or a message that is cut off."""
        number = pa.scalar(0, pa.int64())
        for step in range(size):
            byte = self._bytes.take(pc.min_element_wise(pc.add(at, step), self._last))
            number = pc.add(pc.multiply(number, 256), byte)
        return number
