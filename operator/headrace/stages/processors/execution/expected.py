"""The fields that an input would have had, had any record come. An outer join gives them as NULL."""

import pyarrow as pa

from headrace.plugin.config import ProcessorConfig
from headrace.plugin.context import Context
from headrace.sql.fields import fields_named
from headrace.sql.flow import ColumnFlow
from headrace.sql.queries.syntax import RESERVED
from headrace.sql.relational import input_name
from headrace.stages.registry import config_of


def with_expected_fields(table: pa.Table, name: str, context: Context) -> pa.Table:
    """`table` is what the stage holds of the input with this name."""
    if table.num_rows or not all(each.startswith(RESERVED) for each in table.column_names):
        return table
    stage = context.feeds.stages.get(context.stage)
    for lane in stage.inputs if stage else ():
        for field in _leaving(lane.stage, context) if lane.carries_data else ():
            is_new = not (field.startswith(RESERVED) or fields_named(field, table.column_names))
            if is_new and input_name(str(lane)) == name:
                table = table.append_column(field, pa.nulls(0))
    return table


def _leaving(name: str, context: Context) -> list[str]:
    """None are known behind a stage that does not say what it does to fields."""
    stage = context.feeds.stages[name]
    config = config_of(stage)
    if not isinstance(config, ProcessorConfig):
        return _after(config.column_flow(), context.catalog.fields.get(name, []))
    flows = config.input_flows([str(lane) for lane in stage.inputs])
    found: list[str] = []
    for lane in (each for each in stage.inputs if each.carries_data):
        flow = config.column_flow() if flows is None else flows.get(str(lane))
        found += _after(flow, _leaving(lane.stage, context))
    return found


def _after(flow: ColumnFlow | None, entering: list[str]) -> list[str]:
    if flow is None:
        return []
    kept = (name for name in entering if flow.keeps_others and not fields_named(name, flow.dropped))
    return [*kept, *flow.assigned]
