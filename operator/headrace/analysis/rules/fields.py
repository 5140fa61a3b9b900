"""Follows fields through a pipeline, to see which can exist at each stage.

Field names are compared without regard to case, as DuckDB compares them.
"""

from collections.abc import Iterable, Iterator

from headrace.analysis.graph import Graph
from headrace.analysis.issues import Steps, listed
from headrace.analysis.rules.expressions import fields_outside_aggregates
from headrace.analysis.stages import Node
from headrace.api.errors import ERROR_FIELDS
from headrace.api.model import Json
from headrace.api.pipeline import Issue
from headrace.api.plan import ERRORS, Lane
from headrace.api.wording import did_you_mean
from headrace.plugin.config import OriginConfig, ProcessorConfig, operations_in
from headrace.plugin.events import EVENT_FIELDS
from headrace.plugin.flows import flows_in_any_table
from headrace.sql import relational
from headrace.sql.expressions import referenced_fields
from headrace.sql.flow import fields_after

# Each field by its lower-case name, with its spelling.
Fields = dict[str, str]
_METADATA_PREFIX = "_hr_"
# Each compares a name with every field.
_MOST_HINTS = 20


def check_fields(graph: Graph) -> Iterator[Issue]:
    """Fields that a stage needs, where everything that can reach it is known and they are not among it."""
    leaving: dict[str, Fields | None] = {}
    hints_left = _MOST_HINTS
    for name, node in graph.nodes.items():
        entering = _declared(node) if node.is_origin else _union(graph.inputs[name], leaving)
        leaving[name] = entering if node.is_origin else _after(node, entering)
        if entering is None or any("${" in each for each in entering):
            continue
        for field, at in _needs(node):
            if field.lower() not in entering and not field.startswith(_METADATA_PREFIX) and "${" not in field:
                hint = did_you_mean(field, entering.values() if hints_left > 0 else ())
                hint, hints_left = hint or f"; there are {listed(entering.values())}", hints_left - 1
                yield node.issue("UnknownField", at, f"no field '{field}' reaches this stage{hint}")


def _fields(names: Iterable[str]) -> Fields:
    return {name.lower(): name for name in sorted(names)}


def _declared(origin: Node) -> Fields | None:
    columns = origin.config.declared_columns() if isinstance(origin.config, OriginConfig) else None
    return None if columns is None else _fields(column.name for column in columns)


def _union(lanes: list[Lane], leaving: dict[str, Fields | None]) -> Fields | None:
    union: Fields = {}
    for lane in lanes:
        fields = (
            leaving.get(lane.stage)
            if lane.carries_data
            else _fields(ERROR_FIELDS if lane.name == ERRORS else EVENT_FIELDS)
        )
        if fields is None:
            return None
        union |= fields
    return union if lanes else None


def _after(node: Node, entering: Fields | None) -> Fields | None:
    parts = flows_in_any_table(node.config) if isinstance(node.config, ProcessorConfig) else [None]
    names, is_all = fields_after(parts, (entering or {}).values(), is_all=entering is not None)
    return _fields(names) if is_all else None


def _needs(node: Node) -> Iterator[tuple[str, Steps]]:
    if guards := node.guards.model:
        for index, field in enumerate(guards.required_fields):
            yield field, ("requiredFields", index)
        for index, condition in enumerate(guards.preconditions):
            yield from ((field, ("preconditions", index)) for field in referenced_fields(condition))
    if flow := node.flow():
        for field in _fields(flow.used).values():
            yield field, next(_mentions(field, node.resolved.options, ("config",)), ("config",))


def _mentions(field: str, value: Json, steps: Steps) -> Iterator[Steps]:
    """Where the options name a field, to point at the right line."""
    if isinstance(value, str) and field in value:
        yield steps
    elif isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _mentions(field, item, (*steps, step))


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
