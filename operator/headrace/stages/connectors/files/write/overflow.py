"""Records for which no file can be open. They wait in memory at first, and then in one temporary file."""

import tempfile
from array import array
from collections.abc import Hashable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Generic, TypeVar

import pyarrow as pa

from headrace.plugin.batch import Batch

_MOST_HELD_BYTES = 16 << 20
# What a slice takes beside its values.
_BYTES_A_COLUMN = 512
_JOINED_BYTES = 4 << 20

Place = TypeVar("Place", bound=Hashable)


class Overflow(Generic[Place]):
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file: IO[bytes] | None = None
        self._written = 0
        # For each place, the start and the length of each of its batches in the file, in turn.
        self._ranges: dict[Place, array[int]] = {}
        # The slices that came after those.
        self._held: dict[Place, list[Batch]] = {}
        self._held_bytes = 0
        self.size = 0

    def __contains__(self, place: Place) -> bool:
        return place in self._ranges

    def places(self) -> list[Place]:
        return list(self._ranges)

    def add(self, slices: Iterable[tuple[Place, Batch]], whole: Batch) -> int:
        """Returns their bytes. All of the batch that they are cut from stays in memory with them."""
        before = self.size
        for place, batch in slices:
            self._ranges.setdefault(place, array("q"))
            self._held.setdefault(place, []).append(batch)
            self._held_bytes += _BYTES_A_COLUMN * (batch.num_columns + 1)
            self.size += batch.nbytes
        self._held_bytes += whole.get_total_buffer_size()
        if self._held_bytes > _MOST_HELD_BYTES:
            self._spill()
        return self.size - before

    def _spill(self) -> None:
        self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        held, self._held, self._held_bytes = self._held, {}, 0
        for place, slices in held.items():
            for batch in _joined(slices):
                sink = pa.BufferOutputStream()
                with pa.ipc.new_stream(sink, batch.schema) as writer:
                    writer.write_table(batch)
                length = self._file.write(sink.getvalue())
                self._ranges[place].extend([self._written, length])
                self._written += length

    def batches(self, place: Place) -> Iterator[Batch]:
        """In their order, with small ones put together."""
        ranges = self._ranges[place]
        return _joined(chain(map(self._read, ranges[::2], ranges[1::2]), self._held.get(place, ())))

    def _read(self, start: int, length: int) -> Batch:
        assert self._file
        self._file.seek(start)
        return pa.ipc.open_stream(self._file.read(length)).read_all()

    def clear(self) -> None:
        file, self._file, self._ranges, self._held = self._file, None, {}, {}
        self.size = self._written = self._held_bytes = 0
        if file:
            file.close()


def _joined(batches: Iterable[Batch]) -> Iterator[Batch]:
    alike, size = list[Batch](), 0
    for batch in batches:
        if alike and (size > _JOINED_BYTES or batch.schema != alike[0].schema or not batch.num_columns):
            yield _as_one(alike)
            alike, size = [], 0
        alike.append(batch)
        size += batch.nbytes
    yield _as_one(alike)


def _as_one(batches: list[Batch]) -> Batch:
    return pa.concat_tables(batches).combine_chunks() if len(batches) > 1 else batches[0]
