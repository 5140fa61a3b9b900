"""Staged rows: what they are, and what their tables are called.

Besides its fields, a staging table has SEQUENCE, REMOVES, and a flag for each field that the log ever left
out. Its name holds the Checkpoint, the stage, the instance and the epoch, so an engine can tell which tables
its predecessors abandoned, and never touches those of a peer or a successor.
"""

import hashlib
import re
from collections.abc import Callable
from typing import Self

from headrace.api.model import Model
from headrace.plugin.context import Context, Writer

SEQUENCE = "_hr_sequence"
REMOVES = "_hr_removes"


def absent_flag(position: int) -> str:
    """The column that is true where the field at this position was left out, and otherwise NULL."""
    return f"_hr_absent_{position}"


def short_hash(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:12]


class Segment(Model):
    """A run of staged rows with one shape. The database keeps this too, so a checkpoint need only name it."""

    # Both quoted, with their schemas.
    staging: str = ""
    target: str
    schema_name: str
    table: str
    # Each column of the target that is written, and the type that it has by then.
    columns: dict[str, str] = {}
    # With keys it is upserted, and otherwise appended.
    keys: tuple[str, ...] = ()
    # Columns that the log may have left out.
    absent: tuple[str, ...] = ()
    # It replaces the table's rows, or follows a truncate.
    clears: bool = False
    soft: bool = False
    # It clears for good, although deletes are soft.
    purges: bool = False
    # It clears only the rows whose keys it lacks, and in the others these columns, which it does not write.
    spares: bool = False
    blanks: tuple[str, ...] = ()
    # Where the rest of its load is staged, whose keys it spares too.
    rest: tuple[str, ...] = ()
    # It replaces the table by records that lack the primary key, which therefore goes.
    unkeys: bool = False
    # The columns that bound what it clears, and their values.
    scope: dict[str, str] = {}
    # On the last segment of a load that replaces the table: the columns of that load.
    keeps: tuple[str, ...] = ()
    # Whether the table was there when the rows were staged.
    existed: bool = False
    # The Job, its source's table if it has just one, and which offsets of that the rows follow.
    job: str = ""
    source: str = ""
    history: str = ""
    # A statement that notes the history in the table of writers, to be run along with the rows.
    receipt: str | None = None
    has_deletes: bool = False
    # False if its rows are all inserts, or those of a load that replaces the table.
    has_updates: bool = False
    rows: int = 0
    # Its staging table has other segments' rows too, and its own SEQUENCE starts at `first`.
    is_shared: bool = False
    first: int = 0
    # Its place in the commit, where the numbers of the staging tables do not tell.
    order: int = 0
    indexes: tuple[tuple[str, ...], ...] = ()
    grant_select: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.schema_name}.{self.table}"

    @property
    def sequences(self) -> range:
        return range(self.first, self.first + self.rows)

    @property
    def staged(self) -> str:
        """Its rows, as a table or a query in brackets."""
        return self.staged_among(self.sequences) if self.is_shared else self.staging

    def staged_among(self, rows: range) -> str:
        return f"(SELECT * FROM {self.staging} WHERE {SEQUENCE} BETWEEN {rows.start} AND {rows.stop - 1})"

    @property
    def flags(self) -> list[str]:
        """The boolean columns that its staging table has beside the fields."""
        return [REMOVES, *(absent_flag(at) for at, name in enumerate(self.columns) if name in self.absent)]

    @property
    def empties(self) -> bool:
        return self.clears and (self.purges or not self.soft)

    @property
    def reset_command(self) -> str:
        return f"headrace reset {self.job.rpartition('/')[2]}" + f" --table {self.source}" * bool(self.source)


def history_of(context: Context, source: str) -> str:
    """It changes whenever the source is read again from its start."""
    return (
        f"{context.writer.checkpoint_id}/{context.feeds.reset_epoch}/{context.reset_tables.get(source, '')}"
    )


class Commit(Model):
    """One checkpoint's segments. An engine numbers its staging tables from 0."""

    checkpoint_id: str
    stage: str
    instance: int
    epoch: int
    first: int = 0
    last: int = -1
    # For people who read the record of commits. Release 0.1.0 noted neither.
    job: str | None = None
    run: str | None = None

    @classmethod
    def empty(cls, context: Context) -> Self:
        writer = context.writer
        return cls(
            checkpoint_id=writer.checkpoint_id,
            stage=context.stage,
            instance=writer.instance,
            epoch=writer.epoch,
            job=context.owner_named(context.job),
            run=context.run_id,
        )

    @property
    def numbers(self) -> range:
        return range(self.first, self.last + 1)

    @property
    def prefix(self) -> str:
        """How the names of all staging tables of its Job and stage begin."""
        return f"s{short_hash(self.checkpoint_id)}_{short_hash(self.stage)}_"

    def is_given_up(self, context: Context, is_staging: Callable[[str], bool]) -> bool:
        """Whether its rows have vanished, and a reset has since asked for all to be read again."""
        is_reset = self.epoch < context.feeds.reset_epoch
        return is_reset and not all(is_staging(self.table(number)) for number in self.numbers)

    def grown(self) -> Self:
        """With one more staging table, whose number is `last`."""
        return self.but(last=self.last + 1)

    def following(self) -> Self:
        """The next checkpoint's, which has no table yet."""
        return self.but(first=self.last + 1)

    def table(self, number: int) -> str:
        return f"{self.prefix}{self.instance}_{self.epoch}_{number}"


def is_abandoned(table: str, writer: Writer) -> bool:
    """Whether an earlier engine in this writer's place made the staging table, for any stage."""
    found = re.fullmatch(rf"s{short_hash(writer.checkpoint_id)}_[0-9a-f]+_(\d+)_(\d+)_\d+", table)
    return bool(found and writer.owns(int(found[1])) and int(found[2]) < writer.epoch)
