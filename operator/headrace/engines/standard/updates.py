"""Refuses a table whose rows can be updated, before a stage that would take an update for another record.

Without a log, nothing tells an update from an insert, and nothing says what the row was before.
"""

from collections.abc import Mapping

from headrace.api.errors import StageError
from headrace.plugin.config import OriginConfig, StageConfig, operations_in
from headrace.plugin.tables import TableInfo
from headrace.sql import relational
from headrace.sql.fields import fields_named
from headrace.stages.timing import waits_for_watermark


def require_no_updates(stage: str, table: TableInfo | None, configs: Mapping[str, StageConfig]) -> None:
    if not (table and table.revised_at):
        return
    config, origin = configs[stage], configs.get(table.origin)
    if distinct := operations_in(config, relational.Distinct):
        if not distinct[0].keys or fields_named(table.revised_at, distinct[0].keys):
            return
        effect = "be dropped as a duplicate of its earlier form"
        remedy = f"To pass updates on, add '{table.revised_at}' to its keys, or give the table"
    elif waits_for_watermark(config):
        # Where records go by the time of their last change, each change is an event.
        time = origin.event_time if isinstance(origin, OriginConfig) else None
        if time and time.field and fields_named(table.revised_at, [time.field]):
            return
        effect, remedy = "count beside its earlier form", "To count each row once, give the table"
    else:
        return
    raise StageError(
        f"{table.name} is read by the method Incremental, so a row that is updated would {effect}. {remedy} "
        "the method FullTable, and replace the output. If rows never change, or if that is what you mean, "
        f"state read: New on '{table.origin}'",
        reason="OnlyNewRecords",
    ).at(stage)
