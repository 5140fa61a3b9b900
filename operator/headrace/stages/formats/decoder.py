"""What the decoders of all formats share.

A decoder is given bytes and returns the whole records at their start, with a `Problem` for each row that is
none. It knows nothing of files or offsets. The same bytes must always give the same rows, since a run that
was killed inside a block decodes that block again and skips the rows that it had delivered. That place is
counted in rows and not in records, because options decide which rows are records.
"""

import codecs
from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from headrace.plugin.batch import Batch
from headrace.stages.formats.kinds import Kinds
from headrace.stages.formats.options import ReadOptions

MALFORMED = "Malformed"
MISFIT = "TypeMismatch"
NOT_UTF8 = (
    "the line is not valid in the file's encoding, by default UTF-8; set encoding, such as windows-1252"
)

LONGEST_RECORD = 32 << 20


@dataclass(frozen=True)
class Problem:
    # Counted from 0, within the block.
    line: int
    code: str
    message: str
    text: bytes


class UnreadableError(Exception):
    """No more of this input can be read. The message says why, and quotes no value."""


@dataclass(frozen=True)
class Places:
    rows: int = 0
    # In order: the rows that are no records, and the row of each problem.
    gaps: Sequence[int] = ()
    problems: Sequence[int] = ()

    def row_of(self, record: int) -> int:
        """Past the last record, the number of rows."""
        gaps = self.gaps
        return min(self.rows, record + bisect_right(range(len(gaps)), record, key=lambda at: gaps[at] - at))

    def records_before(self, row: int) -> int:
        return row - bisect_left(self.gaps, row)

    def problems_between(self, start: int, end: int) -> slice:
        return slice(bisect_left(self.problems, start), bisect_left(self.problems, end))


@dataclass
class Reading:
    """What one origin knows, across its files."""

    config: ReadOptions
    warn: Callable[[str], None]
    # The inferred fields of text files, and of Parquet files.
    kinds: Kinds = field(default_factory=dict)
    parquet: pa.Schema | None = None
    # The Catalog's `repeats` and `text_elements`, and the Context's `covered`.
    repeats: set[str] = field(default_factory=set)
    text_elements: set[str] = field(default_factory=set)
    covered: Container[str] = ()
    # In lower case: the fields that the input may lack, and those of `columns` that it has had.
    optional: Container[str] = ()
    had: set[str] = field(default_factory=set)
    # With `columns`: the names in the latest block, read or not.
    offered: Sequence[str] = ()
    # Fields that are numbers in some files and text in others, and so go on as text.
    mixed: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Decoded:
    """The records in the first `length` bytes of a buffer."""

    length: int
    records: Batch | None = None
    problems: Sequence[Problem] = ()
    line_breaks: int | None = None
    # The line of each record, counted from 0. It is worked out only if one fails.
    lines: Callable[[], Sequence[int]] | None = None
    places: Places = field(default_factory=Places)


class Decoder(ABC):
    # Whether reading can go on at the next line after a record that is too long.
    has_lines = True
    # Where the records begin.
    start = 0
    # Whether the buffer begins with the first of them.
    is_at_start = False

    @abstractmethod
    def take(self, buffer: bytes, *, final: bool) -> Decoded:
        """Decodes the whole records at the buffer's start. `final` says that nothing follows it.

        Given just the bytes that it took, as final, it must give the same result again.
        """

    def first_release_places(self, data: bytes) -> Places | None:
        """Release 0.1.0 stored how many records of a block were out. None if it had the same records."""
        return None

    def why_left(self, rest: bytes) -> str | None:
        """Why the bytes that are left at the end of a file make no record. None if none is missed."""
        return "the file ends in the middle of a record" if rest.strip() else None


def is_utf8(data: bytes) -> bool:
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False


def was_windows_1252(data: bytes) -> bool:
    """Whether release 0.1.0 guessed that, and so had a record for a line that is not UTF-8."""
    text = data.decode(errors="replace")
    invalid = 0 if is_utf8(data) else text.count("\ufffd")
    return invalid > 10 * (len(text) - len(text.encode("ascii", "ignore")) - invalid)


def mark_length(head: bytes) -> int:
    return len(head) - len(head.removeprefix(codecs.BOM_UTF8))
