"""What the decoders of the text formats share."""

import codecs
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from headrace.plugin.batch import Batch
from headrace.stages.connectors.files.config import FilesRead
from headrace.stages.connectors.files.read.offsets import Tails
from headrace.stages.connectors.files.read.places import Places
from headrace.stages.formats.kinds import Kinds
from headrace.stages.formats.problems import Problem


@dataclass
class Reading:
    """What one origin knows, across its files."""

    config: FilesRead
    warn: Callable[[str], None]
    # The inferred fields of text files, and of Parquet files.
    kinds: Kinds = field(default_factory=dict)
    parquet: pa.Schema | None = None
    tails: Tails = field(default_factory=Tails)
    # The keys of the files that had been begun at the start, by any instance.
    keys: Container[int] = ()
    # The Catalog's `repeats` and `text_elements`, and the Context's `covered`.
    repeats: set[str] = field(default_factory=set)
    text_elements: set[str] = field(default_factory=set)
    covered: Container[str] = ()
    # In lower case: the fields that the input may lack, and those of `columns` that it has had.
    optional: Container[str] = ()
    had: set[str] = field(default_factory=set)
    # With `columns`: the names in the latest block, read or not.
    offered: Sequence[str] = ()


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
