"""A group has one value only of its keys. Any other field must stand inside an aggregate function."""

from collections.abc import Iterator

from headrace.analysis.graph import Graph
from headrace.analysis.rules.expressions import fields_outside_aggregates
from headrace.analysis.stages import Node
from headrace.api.pipeline import Issue
from headrace.plugin.config import operations_in
from headrace.sql import relational


def check_grouping(graph: Graph) -> Iterator[Issue]:
    for node in graph.written:
        for aggregate in operations_in(node.config, relational.Aggregate):
            yield from _ungrouped(node, aggregate)


def _ungrouped(node: Node, aggregate: relational.Aggregate) -> Iterator[Issue]:
    results = {field.name.lower() for field in aggregate.fields}
    keys = {name.lower() for name in (*aggregate.bounds, *aggregate.group_by)}
    for index, field in enumerate(aggregate.fields):
        for name in fields_outside_aggregates(field.expr):
            if name.lower() not in keys:
                advice = (
                    "to use another result, add a compute stage after this one"
                    if name.lower() in results - {field.name.lower()}
                    else "add it to groupBy, or put it in a function such as sum() or any_value()"
                )
                message = f"'{name}' is neither grouped nor aggregated; {advice}"
                yield node.issue("UngroupedField", ("config", "fields", index, "expr"), message)
