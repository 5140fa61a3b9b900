"""An open input file, whatever its format: who it is, and its records in blocks."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from headrace.plugin.batch import Batch, Unparsed
from headrace.stages.files.read.offsets import Entry

UNREADABLE = "UnreadableFile"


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


class InputFile(ABC):
    # Set by `blocks` if it left something that may yet be completed.
    is_waiting = False
    # Of a file that can be renamed. See `rotation.identity`.
    identity = 0

    @abstractmethod
    def holds(self, entry: Entry, *, quickly: bool = False) -> bool:
        """Whether it begins with all that the entry has read. If `quickly`, the end of that may do."""

    def checksum(self, entry: Entry) -> int:
        """That of an entry which it holds, as it is computed today."""
        return entry.crc

    def rest(self, entry: Entry) -> int:
        """The checksum of what the entry's own does not cover."""
        return 0

    def part_read(self, entry: Entry) -> Entry | None:
        """If it is shorter than what the entry has read, an entry for as much as is proved to be read."""
        return None

    def share_before(self, entry: Entry) -> float:
        """How much of it the entry has read, from 0 to 1. Where that cannot be told, 0."""
        return 0

    @abstractmethod
    def blocks(self, entry: Entry, *, final: bool) -> Iterator[Block]:
        """Those that follow the entry, from the one that it is within. Unless `final`, an open end waits."""
