"""Stops a run that would upsert the totals of a whole source, and leave a group that the source has lost."""

from collections.abc import Callable, Sequence

from headrace.api.errors import StageError
from headrace.plugin.context import Context
from headrace.stages.coverage import Coverage
from headrace.stages.database.dialect import Dialect, has_row
from headrace.stages.database.segment import Segment
from headrace.stages.registry import config_of


def gets_only_totals(context: Context) -> bool:
    """Whether a stage's records are all the result of a whole run, and come to this instance."""
    stages = context.feeds.stages
    coverage = Coverage(
        {name: config_of(each) for name, each in stages.items()},
        {name: each.inputs for name, each in stages.items()},
    )
    if context.writer.instances > 1 or context.stage not in stages:
        return False
    summing = coverage.summing()
    beside = coverage.above(context.stage, lambda lane: lane.stage not in summing)
    return bool(summing) and beside.isdisjoint(coverage.origins(context.stage))


def require_no_group_left(
    dialect: Dialect, segments: Sequence[Segment], flushed: Callable[[Sequence[Segment]], Sequence[Segment]]
) -> None:
    """`segments` are all that a run has for one table and scope. Those without rows need not be staged."""
    first, sql = segments[0], dialect.statements
    table = dialect.find(first.schema_name, first.table)
    if table is None or any(each.clears for each in segments):
        return
    if not {*first.keys, *first.scope} <= table.types.keys():
        return

    def keys(segment: Segment) -> str:
        return ", ".join(map(sql.quote, segment.keys))

    within = sql.within(first.scope)
    if staged := [each for each in segments if each.rows]:
        held = f"SELECT {keys(first)}, 0 AS hr_staged FROM {first.target} WHERE {within}"
        rows = " UNION ALL ".join(
            [held, *(f"SELECT {keys(each)}, 1 FROM {each.staged} s" for each in flushed(staged))]
        )
        is_left = bool(
            dialect.rows(f"SELECT 1 FROM ({rows}) s GROUP BY {keys(first)} HAVING max(hr_staged) = 0 LIMIT 1")
        )
    else:
        is_left = has_row(dialect, first.target, within)
    if is_left:
        raise StageError(
            f"{first.name} has rows whose keys this run's result lacks, and they would pass for current. To "
            "remove them, set mode: Replace. To keep them, state mode: Upsert",
            reason="RowsLeft",
        )
