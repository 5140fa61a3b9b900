"""Notices Parquet files that were joined, as by `cat`. Readers see only the last footer, and lose rows."""

import re
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

# The last byte of a footer's length, the end of its file, and the start of the next.
_SEAM = re.compile(b"\0PAR1PAR1")


class Seams:
    """Is shown a file's bytes in order, while they are read for its checksum."""

    def __init__(self) -> None:
        self._places: list[int] = []
        self._offset, self._tail = 0, b""

    def note(self, data: bytes) -> None:
        for text, start in ((self._tail + data[:8], self._offset - len(self._tail)), (data, self._offset)):
            if _SEAM.pattern in text:
                self._places += [start + found.start() + 1 for found in _SEAM.finditer(text)]
        self._offset, self._tail = self._offset + len(data), data[-8:]

    def has_any(self, handle: BinaryIO) -> bool:
        """A value may have the same bytes, so a real footer must end there."""
        return any(_ends_a_footer(handle, place) for place in self._places)


def _ends_a_footer(handle: BinaryIO, place: int) -> bool:
    handle.seek(max(0, place - 4))
    length = int.from_bytes(handle.read(4), "little") + 4
    if length > place:
        return False
    handle.seek(place - length)
    try:
        pq.read_metadata(pa.BufferReader(b"PAR1" + handle.read(length + 4)))
    except (pa.ArrowException, OSError):
        return False
    return True
