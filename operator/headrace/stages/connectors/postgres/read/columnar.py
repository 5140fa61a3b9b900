"""Takes many row messages apart at once, a column at a time, with no Python object for a value."""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from headrace.stages.connectors.postgres.read import pgoutput

_NULL, _TEXT = b"nt"
# A message's kind, table and kind of row come before its count of cells.
_COUNT_AT = 6
# Matches wherever a cell is unchanged, and also some texts that end in "u".
_MAYBE_UNCHANGED = re.compile(rb"un*(?:t\0|\Z)").search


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
