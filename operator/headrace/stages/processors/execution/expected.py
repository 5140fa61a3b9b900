"""The fields that an input would have had, had any record come. An outer join gives them as NULL."""

import pyarrow as pa

from headrace.plugin.config import ProcessorConfig
from headrace.plugin.context import Context
from headrace.plugin.flows import flows_by_input, flows_in_any_table
from headrace.sql.fields import fields_named
from headrace.sql.flow import fields_after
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
    parts = flows_in_any_table(config)
    if not isinstance(config, ProcessorConfig):
        # An origin's fields have been seen, whether or not it says what they are.
        return fields_after(list(filter(None, parts)), context.catalog.fields.get(name, []))[0]
    flows = flows_by_input(config, [str(lane) for lane in stage.inputs])
    found: list[str] = []
    for lane in (each for each in stage.inputs if each.carries_data):
        own = parts if flows is None else [flows[str(lane)]]
        found += fields_after(own, _leaving(lane.stage, context))[0]
    return found
