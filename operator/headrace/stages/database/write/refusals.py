"""Finds the rows that a database refuses, by halving, so that the rest can be written."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

from headrace.api.errors import StageError
from headrace.plugin.batch import Batch, Rejected
from headrace.stages.database.write.segment import Segment
from headrace.stages.database.write.target import ExistingTable
from headrace.stages.database.write_options import DELETED_AT

CODE = "RowRefused"


def refused_in(rows: range, attempt: Callable[[range], str | None]) -> Iterator[tuple[int, str]]:
    """Each refused row, and why. `attempt` writes all of a range in order, or none of it and says why."""
    if not rows or (reason := attempt(rows)) is None:
        return
    if len(rows) == 1:
        yield rows[0], reason
        return
    yield from refused_in(rows[: len(rows) // 2], attempt)
    yield from refused_in(rows[len(rows) // 2 :], attempt)


def as_rejected(batch: Batch, reasons: Mapping[int, str]) -> list[Rejected]:
    rows = defaultdict(list)
    for row, reason in sorted(reasons.items()):
        rows[reason].append(row)
    return [Rejected(batch.take(indices), CODE, reason) for reason, indices in rows.items()]


def without_ddl(segment: Segment, table: ExistingTable) -> Segment:
    """For a dry run that cannot alter the table: without the columns that the commit will add or change."""
    columns = {name: type_ for name, type_ in segment.columns.items() if table.types.get(name) == type_}
    # The flag of an absent column is named by its place among them all.
    is_whole = list(columns) == list(segment.columns)[: len(columns)]
    return segment.but(
        columns={name: each for name, each in columns.items() if is_whole or name not in segment.absent},
        absent=segment.absent if is_whole else (),
        soft=segment.soft and DELETED_AT in columns,
    )


def can_dry_run(tried: Segment, table: ExistingTable) -> bool:
    return (
        bool(tried.columns)
        and not tried.unkeys
        and set(tried.keys) <= tried.columns.keys()
        and not table.is_rekeyed_by(tried.keys)
    )


def require_all_taken(refused: Iterator[tuple[int, str]]) -> None:
    """In a commit, where no row can become an error record any more."""
    for _, reason in refused:
        raise StageError(
            f"{reason}, although it took the row when that was staged. "
            "Mend the table, and the commit goes on",
            reason="CommitRefused",
            retryable=True,
        )
