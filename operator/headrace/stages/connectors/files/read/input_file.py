"""An open input file, whatever its format: who it is, and its records in blocks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import BinaryIO

from zlib_ng.zlib_ng import crc32

from headrace.plugin.batch import Batch, Unparsed
from headrace.stages.connectors.files.config import FilesRead
from headrace.stages.connectors.files.read.offsets import Entry, Tails
from headrace.stages.formats.decoder import Places, Reading

UNREADABLE = "UnreadableFile"
_CHUNK_BYTES = 1 << 20


@dataclass
class FilesReading(Reading):
    """With what an origin knows of its files, beyond their content."""

    config: FilesRead
    tails: Tails = field(default_factory=Tails)
    # The keys of the files that had been begun at the start, by any instance.
    keys: Container[int] = ()
    # By a name in `columns` and whether a header has it: the names in the first such header, in lower case.
    headers: dict[tuple[str, bool], frozenset[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Block:
    """Records whose bounds follow from the data alone, so that what is inferred from them does too."""

    # The offset and line at which it begins.
    start: tuple[int, int]
    after: Entry
    records: Batch | None = None
    unparsed: Sequence[Unparsed] = ()
    # Whether it reports what ends the file. The file then counts as finished, so that it is reported once.
    is_last: bool = False
    # Each record's line, from 1, where the format can tell.
    lines: Callable[[], Sequence[int]] | None = None
    # None if each row is a record.
    places: Places | None = None
    # How many of its rows an earlier engine has passed on.
    done: int = 0


class InputFile(ABC):
    # Set by `blocks` if it left something that may yet be completed.
    is_waiting = False
    # Of a file that can be renamed. See `rotation.identity`.
    identity = 0
    # Whether it is unpacked or transcoded before it is read.
    is_converted = False

    def __init__(self, handle: BinaryIO) -> None:
        self._handle = handle

    @abstractmethod
    def holds(self, entry: Entry, *, quickly: bool = False) -> bool:
        """Whether it begins with all that the entry has read. If `quickly`, the end of that may do."""

    def checksum(self, entry: Entry) -> int:
        """That of an entry which it holds, as it is computed today."""
        return entry.crc

    @cached_property
    def stored_checksum(self) -> int:
        """Of all its bytes as they are stored, which no option changes."""
        return self._checksum_from(0)

    def _checksum_from(self, crc: int, note: Callable[[bytes], None] = lambda _: None) -> int:
        place = self._handle.tell()
        self._handle.seek(0)
        while data := self._handle.read(_CHUNK_BYTES):
            crc = crc32(data, crc)
            note(data)
        self._handle.seek(place)
        return crc

    def is_same_as(self, entry: Entry) -> bool:
        """Whether it has the very bytes that the entry finished. False may mean that it cannot tell."""
        return self.stored_checksum == (entry.stored or entry.crc)

    def sealed(self, entry: Entry) -> int:
        """What an entry that has finished it is to have as `stored`."""
        return 0 if self.is_covered_by(entry) else self.stored_checksum

    def is_covered_by(self, entry: Entry) -> bool:
        """Whether the entry's own checksum is of all its stored bytes."""
        return False

    def part_read(self, entry: Entry) -> Entry | None:
        """If it is shorter than what the entry has read, an entry for as much as is proved to be read."""
        return None

    def share_before(self, entry: Entry) -> float:
        """How much of it the entry has read, from 0 to 1. Where that cannot be told, 0."""
        return 0

    @abstractmethod
    def blocks(self, entry: Entry, *, final: bool) -> Iterator[Block]:
        """Those that follow the entry, from the one that it is within. Unless `final`, an open end waits."""
