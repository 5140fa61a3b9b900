"""A group has one value only of its keys. Any other field must stand inside an aggregate function."""

from collections.abc import Iterator

from headrace.analysis.graph import Graph
from headrace.analysis.rules.expressions import fields_outside_aggregates
from headrace.api.pipeline import Issue
from headrace.stages.processors.aggregate.config import Aggregate


def check_grouping(graph: Graph) -> Iterator[Issue]:
    for node in graph.written:
        if not isinstance(config := node.config, Aggregate):
            continue
        results = {field.name.lower() for field in config.fields}
        keys = {name.lower() for name in config.column_flow().assigned} - results
        for index, field in enumerate(config.fields):
            for name in fields_outside_aggregates(field.expr):
                if name.lower() not in keys:
                    advice = (
                        "to use another result, add a compute stage after this one"
                        if name.lower() in results - {field.name.lower()}
                        else "add it to groupBy, or put it in a function such as sum() or any_value()"
                    )
                    message = f"'{name}' is neither grouped nor aggregated; {advice}"
                    yield node.issue("UngroupedField", ("config", "fields", index, "expr"), message)
