"""Finds rows by a hash of their key, so that a batch costs the same however many rows there are.

An entry is one number: the upper half of the hash, and then the row's position. Entries lie in sorted
runs, which are merged as they accumulate. Each has a bitmap, which spares the search for most
hashes that it lacks. A large run is in a file. The index is never stored.
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

_POSITION = pa.scalar(2**32 - 1, pa.uint64())
_HASH = pa.scalar(2**64 - 2**32, pa.uint64())
_RUNS_TO_MERGE = 6
_ENTRIES_IN_MEMORY = 2**18
_SLOTS_FOR_AN_ENTRY = 8


class _Run(NamedTuple):
    # How many merges made it.
    level: int
    entries: pa.Array
    # For each value of a hash's upper bits, whether an entry has it. A power of two in length.
    marks: pa.Array

    def may_have(self, hashes: pa.Array) -> pa.Array:
        return self.marks.take(_slots(hashes, len(self.marks)))


class HashIndex:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._runs: list[_Run] = []

    def add(self, hashes: pa.ChunkedArray, positions: pa.Array) -> None:
        entries = pc.bit_wise_or(pc.bit_wise_and(hashes, _HASH), positions.cast(pa.uint64()))
        self._runs.append(self._merged(0, [entries.combine_chunks().sort()]))
        while len(last := self._runs[-_RUNS_TO_MERGE:]) == _RUNS_TO_MERGE and last[0].level == last[-1].level:
            self._runs[-_RUNS_TO_MERGE:] = [self._merged(last[0].level + 1, [run.entries for run in last])]

    def compact(self) -> None:
        """For an index that is complete: one run is the quickest to search."""
        if len(self._runs) > 1:
            self._runs = [self._merged(self._runs[0].level + 1, [run.entries for run in self._runs])]

    def candidates(self, hashes: pa.ChunkedArray) -> pa.Array:
        """The positions, in order, of all rows with these hashes and of a few others."""
        wanted = pc.bit_wise_and(hashes, _HASH).unique().sort()
        found = [pa.array([], pa.uint64())]
        for run in self._runs:
            if likely := wanted.filter(run.may_have(wanted)):
                found.append(_entries(run.entries, likely))
        return pc.bit_wise_and(pa.concat_arrays(found), _POSITION).cast(pa.int64()).sort()

    def _merged(self, level: int, runs: Sequence[pa.Array]) -> _Run:
        """A range of hashes at a time, which bounds the memory."""
        total = sum(map(len, runs))
        # Only the upper half of an entry is of the hash.
        slots = min(_power_of_two(_SLOTS_FOR_AN_ENTRY * max(total, 1)), 2**32)
        if total <= _ENTRIES_IN_MEMORY:
            entries = _sorted(runs)
            return _Run(level, entries, _marks(_slots(entries, slots), slots))
        parts = _power_of_two(total // _ENTRIES_IN_MEMORY + 1)
        edges = pa.array([2**64 // parts * part for part in range(parts)], pa.uint64())
        cuts = [[*pc.search_sorted(run, edges).to_pylist(), len(run)] for run in runs]
        with (
            tempfile.NamedTemporaryFile(dir=self._folder) as of_entries,
            tempfile.NamedTemporaryFile(dir=self._folder) as of_marks,
        ):
            for part in range(parts):
                slices = [run[at[part] : at[part + 1]] for run, at in zip(runs, cuts, strict=True)]
                entries = _sorted(slices)
                of_entries.write(entries.buffers()[1][: 8 * len(entries)] if entries else b"")
                marks = _marks(pc.subtract(_slots(entries, slots), slots // parts * part), slots // parts)
                of_marks.write(marks.buffers()[1][: len(marks) // 8])
            return _Run(level, _mapped(of_entries, pa.uint64(), total), _mapped(of_marks, pa.bool_(), slots))


def _sorted(runs: Sequence[pa.Array]) -> pa.Array:
    entries = pa.concat_arrays(runs)
    return entries.sort() if len(runs) > 1 else entries


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def _slots(hashes: pa.Array, count: int) -> pa.Array:
    return pc.shift_right(hashes, pa.scalar(65 - count.bit_length(), pa.uint64())).view(pa.int64())


def _marks(slots: pa.Array, count: int) -> pa.Array:
    return pc.inverse_permutation(slots, max_index=count - 1, output_type=pa.int32()).is_valid()


def _mapped(file: IO[bytes], kind: pa.DataType, length: int) -> pa.Array:
    file.flush()
    with pa.memory_map(file.name) as source:
        return pa.Array.from_buffers(kind, length, [None, source.read_buffer()])


def _entries(run: pa.Array, wanted: pa.Array) -> pa.Array:
    starts = pc.search_sorted(run, wanted).cast(pa.int64())
    is_there = pc.equal(pc.bit_wise_and(run.take(pc.min_element_wise(starts, len(run) - 1)), _HASH), wanted)
    starts, lasts = starts.filter(is_there), pc.bit_wise_or(wanted.filter(is_there), _POSITION)
    ends = pc.search_sorted(run, lasts, side="right").cast(pa.int64())
    # Laid end to end, each range is as far from its place in the run as its end is.
    offsets = pa.concat_arrays([pa.array([0]), pc.cumulative_sum(pc.subtract(ends, starts))])
    places = pa.arange(0, offsets[-1].as_py())
    ranges = pc.list_parent_indices(pa.LargeListArray.from_arrays(offsets, places))
    return run.take(pc.add(places, pc.subtract(ends, offsets[1:]).take(ranges)))


def taken(table: pa.Table, positions: pa.Array) -> pa.Table:
    """The rows at these ascending positions. Arrow's own `take` would first copy the table into one piece."""
    pieces, start = [table.slice(0, 0)], 0
    for batch in table.to_batches() if positions else ():
        first, last = pc.search_sorted(positions, pa.array([start, start + len(batch)])).to_pylist()
        if first < last:
            pieces.append(pa.Table.from_batches([batch.take(pc.subtract(positions[first:last], start))]))
        start += len(batch)
    return pa.concat_tables(pieces).combine_chunks()
