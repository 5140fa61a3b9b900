"""A running processor."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from headrace.plugin.tables import Fields
from headrace.sql.steps import Step

if TYPE_CHECKING:
    from headrace.plugin.batch import Batch, Rejected


# About the most that a piece of `Output` holds, where one record can become many.
PIECE_BYTES = 16 * 2**20


class Processor:
    def steps(self, fields: Fields) -> Sequence[Step]:
        """The steps for input with these fields. Asked again when the fields change."""
        return ()


class StepsProcessor(Processor):
    """A processor that is nothing but its steps."""

    def __init__(self, steps: Callable[[Fields], Sequence[Step]]) -> None:
        self._steps = steps

    def steps(self, fields: Fields) -> Sequence[Step]:
        return self._steps(fields)


@dataclass(frozen=True)
class Output:
    lanes: Mapping[str, Batch] = field(default_factory=dict)
    rejected: Sequence[Rejected] = ()
    # Where a batch may become too large: what follows, in the order of the records, made as it is asked for.
    rest: Iterator[Output] | None = None

    @classmethod
    def in_pieces(cls, pieces: Iterator[Output]) -> Output:
        return replace(next(pieces, cls()), rest=pieces)


class BatchProcessor(Processor, ABC):
    """For what needs more than one record at a time. It receives those that have passed its steps."""

    # Set if it infers fields from a source of its own. Masks are then guarded against a rename there too.
    infers_fields = False

    @abstractmethod
    def process(self, batch: Batch) -> Output: ...

    def process_input(self, name: str, batch: Batch) -> Output:
        """Called in its place where the config has `named_inputs`. The name is the lane's `input_name`."""
        return self.process(batch)

    def advance(self, watermark: int) -> Iterator[Output]:
        """Yields what is due, now that no more input is earlier than this. See `headrace.sql.times`."""
        yield from ()

    def watermark(self, of_input: int) -> int:
        """No record that it has yet to emit is earlier than this."""
        return of_input

    def held(self) -> int:
        """How many rows `advance` goes over. The engine calls it less often if most of them stay."""
        return 0

    def missing_fields(self) -> Collection[str]:
        """The fields that it has read as NULL, as its records lacked them. Its steps' are known already."""
        return ()

    def withdraw_watermark(self, beyond: int) -> None:
        """Called before any record: a restored watermark later than this came from a misdated record."""

    def snapshot(self) -> bytes | None:
        """What a successor needs to go on from here, if anything. See `ProcessorConfig.state_layout`."""
        return None

    def pieces(self) -> Collection[str]:
        """Those in `Context.pieces` that the snapshot which it has just given needs."""
        return ()

    def restore(self, snapshot: bytes) -> None:
        """Called before any record, if the last checkpoint holds a snapshot."""

    def finish(self) -> Iterator[Output]:
        """Yields what it held back, once all its input has ended."""
        yield from ()

    def close(self) -> None:
        """Releases resources."""
