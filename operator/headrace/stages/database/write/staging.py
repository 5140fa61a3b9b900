"""The staging tables of one stage's instance, and its row in the record of commits.

That row holds the epoch and the number of the last staging table that was published, and moves in the
transaction that publishes it. So a commit that is repeated, or that a replaced engine makes late, finds
itself done. This is for the databases that can lock a row. Snowflake cannot, and has a record of its own.

The row also names the Job and the run, for people. No commit depends on that: where the table lacks those
columns and cannot get them now, commits go without, and the next engine tries again.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import structlog

from headrace.api.errors import StageError
from headrace.api.model import Json
from headrace.plugin.context import Context
from headrace.stages.database.write.segment import Commit

log = structlog.get_logger(__name__)

RUN_COLUMNS = ("job", "run_id")


class StagingArea(ABC):
    def __init__(
        self, context: Context, commits: str, value: Callable[[str], Any], literal: Callable[[Json], str]
    ) -> None:
        """`commits` is the quoted record of commits, and `value` gives a query's first value."""
        self._writer = context.writer
        self._commits = commits
        self._value = value
        self._literal = literal
        # What is being staged for the next checkpoint.
        self._next = Commit.empty(context)

    @abstractmethod
    def _drop(self, names: Iterable[str]) -> None:
        """Those that exist of these staging tables, which are named as `Commit.table` names them."""

    @abstractmethod
    def _writable_run_columns(self) -> int:
        """How many of RUN_COLUMNS the record of commits has, and this user may write."""

    @abstractmethod
    def _add_run_columns(self) -> str | None:
        """Returns why it could not. Other writers queue behind it, so it hardly waits for its lock."""

    @cached_property
    def _names_runs(self) -> bool:
        return self._writable_run_columns() == len(RUN_COLUMNS)

    def _migrate(self) -> None:
        if self._writable_run_columns() < len(RUN_COLUMNS):
            refusal = self._add_run_columns()
            if self._writable_run_columns() < len(RUN_COLUMNS):
                log.info("the record of commits will not name the Job and the run", cause=refusal)

    def has_committed(self) -> bool:
        """Whether any stage of the Job has."""
        own = self._literal(self._next.checkpoint_id)
        return bool(self._value(f"SELECT 1 FROM {self._commits} WHERE checkpoint_id = {own} LIMIT 1"))

    def remove(self, commit: Commit) -> None:
        self._drop(map(commit.table, commit.numbers))

    def remove_unsealed(self) -> None:
        self.remove(self._next)

    def _require_newer_epoch(self) -> None:
        """Otherwise the database would take this engine's commits for ones that it has made already."""
        committed = self._value(f"SELECT epoch FROM {self._commits} WHERE {self._row_of(self._next)}")
        if committed is not None and committed >= self._next.epoch:
            raise StageError(
                f"the database holds commits of epoch {committed}, and the Checkpoint is at epoch "
                f"{self._next.epoch}, as if it was restored from an old back-up. Delete the Job's "
                "Checkpoints, and import the offsets to go on from",
                reason="CheckpointTurnedBack",
            )

    def _new_table(self) -> str:
        self._next = self._next.grown()
        return self._next.table(self._next.last)

    def _sealed(self) -> Commit:
        sealed, self._next = self._next, self._next.following()
        return sealed

    def _row_of(self, commit: Commit) -> str:
        checkpoint, stage = map(self._literal, (commit.checkpoint_id, commit.stage))
        return f"checkpoint_id = {checkpoint} AND stage = {stage} AND instance = {commit.instance}"

    def _row(self, commit: Commit, number: int) -> dict[str, str]:
        """In SQL, the row that says that the commit is published up to this staging table."""
        row = {
            "checkpoint_id": commit.checkpoint_id,
            "stage": commit.stage,
            "instance": commit.instance,
            "epoch": commit.epoch,
            "sequence": number,
            **(dict(zip(RUN_COLUMNS, (commit.job, commit.run), strict=True)) if self._names_runs else {}),
        }
        values = {name: "NULL" if value is None else self._literal(value) for name, value in row.items()}
        return values | {"committed_at": "now()"}


def staged_rows_lost(place: str) -> StageError:
    message = f"rows that were checkpointed waited in {place}, and someone has dropped it"
    return StageError(f"{message}. To read them again, reset the Job", reason="StagedRowsLost")
