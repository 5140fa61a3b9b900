"""A running origin."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from headrace.api.errors import StageError
from headrace.api.model import Json
from headrace.api.plan import EVERY_FIELD
from headrace.plugin.batch import Batch, Rejected, Unparsed
from headrace.plugin.events import Event
from headrace.plugin.tables import Fields
from headrace.sql.steps import Step


class LazySplits(Mapping[str, Json]):
    """For large offsets: each may be a function, which is called only if the offset is needed.

    Most never are, as the next emission replaces them before a checkpoint. It may be called on any thread.
    """

    def __init__(self, offsets: Mapping[str, Json | Callable[[], Json]]) -> None:
        self.offsets = offsets

    def __getitem__(self, split: str) -> Json:
        return offset() if callable(offset := self.offsets[split]) else offset

    def __iter__(self) -> Iterator[str]:
        return iter(self.offsets)

    def __len__(self) -> int:
        return len(self.offsets)


@dataclass(frozen=True)
class Position:
    """Where an origin is. Values are JSON, and are never changed once handed over."""

    # The offset in each split. A split has one owner at a time: see `Writer.owns`.
    splits: Mapping[str, Json] = field(default_factory=dict)
    # What belongs to no split, such as an inferred schema.
    memory: Json = None

    def then(self, change: "Position") -> "Position":
        both = self.splits, change.splits
        old, new = (each.offsets if isinstance(each, LazySplits) else each for each in both)
        splits, is_lazy = {**old, **new}, any(isinstance(each, LazySplits) for each in both)
        memory = self.memory if change.memory is None else change.memory
        return Position(LazySplits(splits) if is_lazy else splits, memory)


@dataclass(frozen=True)
class Cursor:
    """How far an origin is with one table, partition or log, as a run's history shows it."""

    name: str
    value: str
    # The field whose value it is, so that a mask covers it. `*` if that may be any, and None if it is no
    # record's value, as a place in a log is not.
    field: str | None = EVERY_FIELD
    # Changes when reading starts over.
    era: str | None = None


@dataclass(frozen=True)
class Emission:
    """Some input, and the position right after it. A checkpoint falls only between emissions."""

    records: Batch | None = None
    unparsed: Sequence[Unparsed] = ()
    # Only what changed: splits that are left out, and a memory of None, stay as they were.
    position: Position = Position()
    # The age of the oldest input that is still unread, where that can be known. 0 when caught up.
    lag_seconds: float | None = None
    # No checkpoint may fall between this emission and the next, as inside a transaction or a replacing
    # load. An engine that is stopped there commits nothing more.
    unfinished: bool = False
    # Someone waits for `acknowledge`, so the next checkpoint should come as soon as it may.
    urgent: bool = False
    # Sent after the records.
    events: Sequence[Event] = ()
    # These are called only if the origin's own steps refuse a record. They give each record's line in its
    # source, and the refused records by cause.
    lines: Callable[[], Sequence[int | None]] | None = None
    explain: Callable[[Rejected], Sequence[Rejected]] | None = None
    # The files that this input is from, for the run's history.
    files: Sequence[str] = ()


class Origin(ABC):
    # For progress bars: how much of a finite input it has read, from 0 to 1, if it knows.
    share_read: float | None = None
    # Set if it found no input at all, which is not the same as an empty one: why, and what to do about it.
    missing: str | None = None
    # Set by the engine if what is new replaces the output. A delivery that grew is then to be given whole.
    gives_whole_deliveries = False
    # Set if it has done so, and has given records of an earlier run again.
    has_repeated = False
    # Set once it has read a new delivery to its end, even one without records.
    has_delivered = False
    # Set if it gives a new form of some input that it gave before, and not of the rest.
    corrects_a_part = False
    # Why it leaves out some of its input for now, such as a table, and goes on with the rest. A continuous
    # Job is then not ready. A finite run commits what it has read, and fails.
    skipped: Sequence[StageError] = ()

    @abstractmethod
    def read(self, start: Position) -> Generator[Emission, None, None]:
        """Yields what follows `start`, on a thread of its own.

        A finite origin returns at the end of its input. A continuous one returns once
        `context.stopping` is set, and never blocks for long without looking. The engine may close
        the generator at any yield. The fields and types of the records follow from the data alone,
        never from `context.batch_size`.
        """

    def rest(self) -> Iterable[Emission]:
        """Asked for after `read`: what it has taken from senders, has not yielded, and cannot get again."""
        return ()

    def steps(self, fields: Fields) -> Sequence[Step]:
        """What the engine is to do to its records, as it would for a processor."""
        return ()

    def cursors(self, splits: Mapping[str, Json]) -> Iterable[Cursor]:
        """What a run's history is to show of these offsets. Asked on another thread, also before `read`."""
        return ()

    def has_lost(self, earlier: Position) -> bool:
        """Whether input that was read up to `earlier` is known to be gone, and cannot be read again."""
        return False

    def splits_partition(self, fields: Sequence[str]) -> bool | None:
        """After `read`: whether it gave a correction without other input that has these fields alike.

        None if it cannot tell.
        """
        return None

    def acknowledge(self, position: Position) -> None:  # noqa: B027
        """Told, from another thread, that all up to `position` is checkpointed and committed."""

    def left_behind(self, position: Position) -> str | None:
        """What it keeps in the source that goes on costing once the Job is deleted, and how to remove it."""
        return None

    def close(self) -> None:  # noqa: B027
        """Called last, after the final `acknowledge`."""


class StoppedError(Exception):
    """Ends an origin's wait, because the engine is stopping. The origin then returns."""
