"""A running destination: one party to the two-phase commit.

The engine calls `write` any number of times, then `prepare`, stores what that returns in the
checkpoint, and then calls `commit`. Calls come one at a time.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from headrace.api.model import Json
from headrace.plugin.events import Event
from headrace.plugin.tables import Fields
from headrace.sql.steps import Failure, Require, Step

if TYPE_CHECKING:
    from headrace.plugin.batch import Batch, Rejected

Contents = Literal["Gone", "Empty", "Filled"]
# The reason of a StageError from `commit`: what was staged is gone, so only a reset gets past it.
OUTPUT_LOST = "StagedOutputLost"


class Destination(ABC):
    # Set by the engine: each run gives it all of the same sources.
    gets_everything = False

    def steps(self, fields: Fields) -> Sequence[Step]:
        """What the engine is to do to records before `write`, as it would for a processor."""
        return ()

    @abstractmethod
    def write(self, batch: Batch) -> Sequence[Rejected]:
        """Stages a batch out of readers' sight, and returns the records that it refuses.

        The batch still has its metadata columns, and its fields may differ from the last one's.
        """

    def wants_more(self) -> bool:
        """Whether a commit now would scatter its output. A run that has an end then waits a while longer."""
        return False

    def holds_output(self, first_epoch: int) -> bool | None:
        """Whether what this run would replace, or add to, holds output from before it. None if unknown.

        The run began with `first_epoch`. Only False lets a run go on that would lose or repeat such output.
        """
        return None

    def splits_delivery(self) -> bool:
        """Whether it would replace what several input files gave together with what other files give."""
        return False

    def predecessor(self) -> str | None:
        """Another Job that is known to have added records of the same sources here, as NAMESPACE/JOB."""
        return None

    def contents(self, table: str | None) -> Contents | None:
        """What is now where the records of this source table go, or those of none. None if unknown.

        Gone or Empty can stall a Job that would go on from its offsets.
        """
        return None

    def prepare(self) -> Json:
        """Makes all staged output durable and describes it, briefly. None if there is none.

        If the stage `needs_whole_run`, this is called once, when the input has ended.
        """
        return None

    def commit(self, staged: Json) -> None:  # noqa: B027
        """Publishes what `prepare` described.

        It may be repeated at any later time, by several engines at once and by one of another
        instance or epoch, and must then change nothing. So `staged` says all that it needs.
        """

    def forget_commits(self) -> None:  # noqa: B027
        """Told that the checkpoint lists no earlier commit. Only a replaced engine may yet repeat one."""

    def events(self, staged: Json) -> Sequence[Event]:
        """What to tell once `staged` is committed. Asked just before `commit`."""
        return ()

    def published_files(self, staged: Json) -> Sequence[str]:
        """The files that committing `staged` will add, for the run's history. Asked just after `prepare`."""
        return ()

    def after_run(self) -> None:  # noqa: B027
        """Called once every destination has committed the whole run. After a crash it may be repeated."""

    def discard_abandoned(self) -> None:  # noqa: B027
        """Removes what earlier epochs staged, for each instance number that this writer `owns`.

        Called at the start, after pending commits are finished.
        """

    def close(self) -> None:  # noqa: B027
        """Releases resources, and drops what was written but not prepared. Prepared output stays."""


def refusing_odd_values(fields: Fields) -> list[Step]:
    """For a destination whose columns have types: one odd row must not turn a column into text."""
    types, odd = (dict(fields.table.types), fields.table.odd) if fields.table else ({}, ())
    problem = (
        "'{}' has a value that only the source's own {} can hold. To keep it, convert the field to VARCHAR"
    )
    return [
        Require("false", Failure("OddValue", problem.format(name, types[name])))
        for name in odd
        if name in types
    ]
