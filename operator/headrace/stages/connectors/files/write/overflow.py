"""Records for which no more files can be open. They wait on the scratch disk, to get one file a place."""

import tempfile
from array import array
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import IO, Generic, TypeVar

import pyarrow as pa

from headrace.plugin.batch import Batch

Place = TypeVar("Place", bound=Hashable)

_BYTES_AT_ONCE = 4 << 20


class Overflow(Generic[Place]):
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file: IO[bytes] | None = None
        # For each place, the start and the length of each of its batches, in turn.
        self._ranges: dict[Place, array[int]] = {}
        self.size = 0

    def __contains__(self, place: Place) -> bool:
        return place in self._ranges

    def places(self) -> list[Place]:
        return list(self._ranges)

    def add(self, place: Place, batch: Batch) -> None:
        self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_table(batch)
        length = self._file.write(sink.getvalue())
        self._ranges.setdefault(place, array("q")).extend([self.size, length])
        self.size += length

    def batches(self, place: Place) -> Iterator[Batch]:
        """In their order, with small ones put together."""
        assert self._file
        ranges, alike, size = self._ranges[place], list[Batch](), 0
        for start, length in zip(ranges[::2], ranges[1::2], strict=True):
            self._file.seek(start)
            batch = pa.ipc.open_stream(self._file.read(length)).read_all()
            if alike and (size > _BYTES_AT_ONCE or batch.schema != alike[0].schema or not batch.num_columns):
                yield _joined(alike)
                alike, size = [], 0
            alike.append(batch)
            size += length
        yield _joined(alike)

    def clear(self) -> None:
        file, self._file, self._ranges, self.size = self._file, None, {}, 0
        if file:
            file.close()


def _joined(batches: list[Batch]) -> Batch:
    return pa.concat_tables(batches).combine_chunks() if len(batches) > 1 else batches[0]
