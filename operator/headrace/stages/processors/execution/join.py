"""Writes a Join as the SELECT that does it."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import pairwise

from headrace import sql
from headrace.plugin.context import Context
from headrace.plugin.processor import Processor
from headrace.sql.casts import NULL_TYPE
from headrace.sql.expressions import Node
from headrace.sql.fields import fields_named, find_field
from headrace.sql.queries.query import Query
from headrace.sql.queries.syntax import RESERVED
from headrace.sql.queries.windows import PLACE
from headrace.sql.relational import Join, JoinedInput, input_name
from headrace.sql.times import TIME, microseconds
from headrace.stages.processors.execution.joined import IntervalJoin
from headrace.stages.processors.execution.matching import comparable, key_types
from headrace.stages.processors.execution.whole import WholeRunQuery
from headrace.stages.processors.execution.workspace import OUTPUT_TIME, Tables, Workspace

# For each input, its fields and their types.
Shapes = Mapping[str, Mapping[str, str]]


def joiner(join: Join, context: Context) -> Processor:
    def statement(tables: Tables, workspace: Workspace) -> Node:
        shapes = {name: workspace.types(table) | key_types(table.schema) for name, table in tables.items()}
        return _parsed(_select(join, shapes)).tree

    outline = _parsed(_outline(join))
    if join.within:
        return IntervalJoin(outline, context, statement)
    return WholeRunQuery(outline, context, statement, [_field(each, PLACE) for each in _in_order(join)])


@lru_cache(maxsize=64)
def _parsed(text: str) -> Query:
    return Query.unchecked(text)


def _outline(join: Join) -> str:
    """What is known before any record: the inputs, the metadata that it reads, and how far it may reach."""
    sides = _in_order(join)
    joins = [
        f"{_kind(side, sides)} JOIN {_table(side)} ON {_near(join, side, _field(earlier, TIME))}"
        for earlier, side in pairwise(sides)
    ]
    return f"SELECT {TIME}, {PLACE} FROM {_table(sides[0])} {' '.join(joins)}"


def _select(join: Join, shapes: Shapes) -> str:
    sides = _in_order(join)
    typed = [
        [(_field(side, side.keys[index]), _type(side, index, shapes)) for side in sides]
        for index in range(len(sides[0].keys))
    ]
    keys, spelt = list(map(comparable, typed)), [comparable(each, folds=False) for each in typed]
    equals, joins = "IS NOT DISTINCT FROM" if join.nulls_match else "=", []
    for count, side in enumerate(sides[1:], start=1):
        # With no required input, a record meets whichever of the earlier ones is there.
        earlier = slice(1 if sides[0].required else count)
        conditions = [f"{_first(key[earlier])} {equals} {key[count]}" for key in keys]
        conditions.append(_near(join, side, _first([_field(each, TIME) for each in sides[earlier]])))
        joins.append(f"{_kind(side, sides)} JOIN {_table(side)} ON {' AND '.join(conditions)}")
    items = [f"{value} AS {sql.identifier(name)}" for name, value in _output(join, shapes, spelt).items()]
    if not join.within and all(TIME in shape for shape in shapes.values()):
        items.append(f"greatest({', '.join(_field(each, TIME) for each in sides)}) AS {OUTPUT_TIME}")
    return f"SELECT {', '.join(items)} FROM {_table(sides[0])} {' '.join(joins)}"


def _output(join: Join, shapes: Shapes, keys: list[list[str]]) -> dict[str, str]:
    if join.fields:
        return {each.name: f"{_alias(each.input)}.{sql.identifier(each.source)}" for each in join.fields}
    sides, output = _in_order(join), dict[str, str]()
    shared = set(map(str.lower, join.shared_keys))
    for side in join.inputs:
        for field in _fields(side, shapes):
            if field.lower() not in shared:
                name = field
                while fields_named(name, output):
                    name = f"{input_name(side.name).replace('.', '_')}_{name}"
                output[name] = _field(side, field)
            elif not fields_named(field, output):
                index = [each.lower() for each in side.keys].index(field.lower())
                output[field] = _field(sides[0], field) if sides[0].required else _first(keys[index])
    return output


def _fields(side: JoinedInput, shapes: Shapes) -> Iterator[str]:
    present = [name for name in shapes[input_name(side.name)] if not name.startswith(RESERVED)]
    yield from present
    yield from (key for key in side.keys if not fields_named(key, present))


def _in_order(join: Join) -> list[JoinedInput]:
    return sorted(join.inputs, key=lambda each: not each.required)


def _kind(side: JoinedInput, sides: list[JoinedInput]) -> str:
    return "INNER" if side.required else "LEFT" if sides[0].required else "FULL"


def _near(join: Join, side: JoinedInput, moment: str) -> str:
    if not join.within:
        return "true"
    within = f"to_microseconds({microseconds(join.within)})"
    return f"{_field(side, TIME)} BETWEEN {moment} - {within} AND {moment} + {within}"


def _type(side: JoinedInput, index: int, shapes: Shapes) -> str:
    shape = shapes[input_name(side.name)]
    return shape.get(find_field(side.keys[index], shape) or "", NULL_TYPE)


def _first(values: list[str]) -> str:
    return values[0] if len(values) == 1 else f"coalesce({', '.join(values)})"


def _alias(name: str) -> str:
    return sql.identifier(input_name(name))


def _table(side: JoinedInput) -> str:
    return _alias(side.name)


def _field(side: JoinedInput, name: str) -> str:
    return f"{_table(side)}.{sql.identifier(name)}"
