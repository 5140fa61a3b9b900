"""Lowers a relational plan to the steps of SQL that run, for records with certain fields.

The plan says what is meant. How that is written depends on the fields: on their spelling, their types, and on
whether they are there at all. So it is lowered again whenever the shape of the input changes.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import groupby
from typing import TYPE_CHECKING, Any

import duckdb

from headrace import sql
from headrace.api.errors import StageError
from headrace.api.model import Json
from headrace.plugin.hiding import matches_nothing, nearest_field
from headrace.plugin.mask_steps import mask_steps
from headrace.plugin.processor import Processor
from headrace.plugin.tables import Fields, TableInfo
from headrace.sql import relational
from headrace.sql.casts import NULL_TYPE, parse_time, strict_cast
from headrace.sql.expressions import canonical_type, struct_members
from headrace.sql.fields import fields_named, find_field, repeats_of, require_distinct
from headrace.sql.parsing import parse_steps
from headrace.sql.steps import Assign, Branch, Failure, Keep, Project, Require, Step

if TYPE_CHECKING:
    from headrace.plugin.context import Context


class PlanProcessor(Processor):
    """Runs a plan of operations on single records, and tells the engine's guards what each one is given."""

    def __init__(self, plan: relational.Plan, context: Context) -> None:
        self._plan = plan
        self._context = context

    def steps(self, fields: Fields) -> list[Step]:
        return steps_of(self._plan, fields, self._context)

    def steps_before(self, place: int, fields: Fields) -> list[Step]:
        return steps_of(self._plan[:place], fields, self._context)

    def fields_before(self, place: int, fields: Fields) -> Fields:
        return _after(self.steps_before(place, fields), fields, self._context)


def steps_of(plan: relational.Plan, fields: Fields, context: Context) -> list[Step]:
    """For a plan of operations on single records."""
    steps: list[Step] = []
    latest: list[Step] = []
    for kind, run in groupby(plan, type):
        fields = _after(latest, fields, context)
        latest = _of_run(kind, list(run), fields, context)
        steps += latest
    return steps


def _after(steps: Sequence[Step], fields: Fields, context: Context) -> Fields:
    if not steps:
        return fields
    table = fields.table and reduce(table_past, steps, fields.table)
    if len(steps) == 1 and isinstance(only := steps[0], Project):
        kept = {name: fields.get(find_field(old, fields) or "", NULL_TYPE) for name, old in only.fields}
        return Fields(kept, table)
    from headrace.plugin.binding import Binder

    with sql.connect(context.parameters) as connection:
        return Fields(Binder(connection).bind(context.stage, steps, fields).output, table)


def table_past(table: TableInfo, step: Step) -> TableInfo:
    """The table as the next step finds it: its keys may have other names, and its fields other types."""
    if isinstance(step, Assign):
        return table.but(types=tuple(pair for pair in table.types if pair[0].lower() != step.name.lower()))
    if not isinstance(step, Project):
        return table
    names = {old.lower(): new for new, old in step.fields}

    def renamed(fields: Iterable[str]) -> tuple[str, ...]:
        return tuple(names[each.lower()] for each in fields if each.lower() in names)

    return table.but(
        keys=renamed(table.keys),
        absent=renamed(table.absent),
        odd=renamed(table.odd),
        types=tuple((names[name.lower()], type_) for name, type_ in table.types if name.lower() in names),
    )


def _of_run(kind: type, run: list[Any], fields: Fields, context: Context) -> list[Step]:
    match kind:
        case relational.Compute:
            return [compute_step(each) for each in run]
        case relational.Mask:
            return mask_steps(run, fields, context)
        case relational.Drop:
            dropped = {name for each in run for name in _dropped(each, fields, context)}
            return [Project(tuple((name, name) for name in fields if name not in dropped))]
        case relational.Cast if len({each.name.lower() for each in run}) == len(run):
            declares = not context.catalog.is_one_of_many(fields.table)
            return [cast_step(each, fields) for each in run if declares or find_field(each.name, fields)]
    if len(run) == 1:
        return _of_one(run[0], fields, context)
    first = steps_of(run[:1], fields, context)
    return [*first, *steps_of(run[1:], _after(first, fields, context), context)]


def _of_one(operation: relational.Operation, fields: Fields, context: Context) -> list[Step]:
    match operation:
        case relational.Filter(where):
            return [_keep(where)]
        case relational.Check(condition, message, code):
            return [Require(condition, Failure(code, message))]
        case relational.Route(routes, first_match_only):
            lanes = tuple((name, _keep(where)) for name, where in routes)
            return [Branch(lanes, relational.DEFAULT, first_match_only)]
        case relational.Project(pairs):
            return [Project(tuple(pairs))]
        case relational.Rename():
            return [_renaming(operation, fields, context)]
        case relational.RenameAll():
            return [_renaming_all(operation, fields, context)]
        case relational.Flatten():
            return _flattening(operation, fields)
        case relational.Parse():
            return list(parse_steps(operation, fields))
    raise TypeError(f"{type(operation).__name__} is no operation on single records")


def _keep(condition: str) -> Keep:
    return Keep(condition, Failure.of_expression(condition))


def compute_step(compute: relational.Compute) -> Assign:
    return Assign(compute.name, compute.expr, Failure.of_expression(f"{compute.name} = {compute.expr}"))


def cast_step(cast: relational.Cast, fields: Fields) -> Assign:
    name = find_field(cast.name, fields) or cast.name
    value, target = sql.identifier(name), canonical_type(cast.type)
    if cast.format:
        text = parse_time(value, cast.format, target, lossy=cast.lossy)
        message = f"'{name}' does not have the format {cast.format}, or {cast.type} cannot hold all of it"
    else:
        text = strict_cast(value, fields.get(name, NULL_TYPE), target, lossy=cast.lossy)
        message = f"'{name}' cannot be converted to {cast.type}" + ("" if cast.lossy else " without loss")
    return Assign(name, text, Failure("ConversionFailed", message), keeps_values=True)


def _dropped(drop: relational.Drop, fields: Fields, context: Context) -> list[str]:
    name = drop.name
    found = fields_named(name, fields) + repeats_of(name, fields, context.catalog.repeats)
    # Whether any table has it, only the engine can tell.
    if not (found or drop.optional or fields.table):
        raise matches_nothing(f"the records have no field '{name}' to drop{nearest_field(name, fields)}")
    return found


def _renaming(rename: relational.Rename, fields: Fields, context: Context) -> Project:
    kept, new_names = list(fields), {old.lower(): new for new, old in rename.fields}
    if not context.catalog.is_one_of_many(fields.table):
        kept += [old for _, old in rename.fields if not find_field(old, fields)]
    names = [new_names.get(name.lower(), name) for name in kept]
    for new, old in rename.fields:
        if len(fields_named(new, names)) > 1:
            raise StageError(
                f"renaming '{old}' would overwrite the field '{new}'; drop that one first",
                reason="FieldExists",
            )
    return Project(tuple(zip(names, kept, strict=True)))


def _renaming_all(rename: relational.RenameAll, fields: Fields, context: Context) -> Project:
    pairs = new_names(rename, fields, context.parameters)
    try:
        require_distinct(new for _, new in pairs)
        if unfit := [name for name, new in pairs if not new or new.lower().startswith("_hr_")]:
            raise ValueError(f"'{unfit[0]}' would get an empty or reserved name")
    except ValueError as error:
        raise StageError(f"renameAll: {error}", reason="InvalidExpression") from None
    return Project(tuple((new, name) for name, new in pairs))


def new_names(
    rename: relational.RenameAll, names: Iterable[str], parameters: Mapping[str, Json]
) -> list[tuple[str, str]]:
    """Each name and what it becomes. A field whose new name is NULL is left out."""
    old = [name for name in names if not name.startswith("_hr_")]
    query = f"SELECT name, CAST({sql.enclosed(rename.expr)} AS VARCHAR) FROM unnest(?::VARCHAR[]) AS t(name)"
    try:
        with sql.connect(parameters) as connection:
            return [pair for pair in connection.execute(query, [old]).fetchall() if pair[1] is not None]
    except duckdb.Error as error:
        raise StageError(f"renameAll: {sql.first_line(error)}", reason="InvalidExpression") from None


def _flattening(flatten: relational.Flatten, fields: Fields) -> list[Step]:
    steps: list[Step] = []
    output: dict[str, str] = {}
    for field, type_ in fields.items():
        is_chosen = bool(fields_named(field, flatten.fields))
        if is_chosen and type_ != NULL_TYPE and not struct_members(type_):
            advice = "; parse it with columns instead" if type_ in ("JSON", "VARCHAR") else ""
            raise StageError(f"'{field}' is {type_} and no struct{advice}", reason="InvalidExpression")
        depth = flatten.depth if is_chosen or not flatten.fields else 0
        for name, value in _leaves(field, sql.identifier(field), type_, depth, flatten.separator):
            if fields_named(name, output):
                raise StageError(
                    f"two fields would be named '{name}'; choose another separator", reason="FieldExists"
                )
            output[name] = field if name == field else f"_hr_member_{len(steps)}"
            if name != field:
                steps.append(Assign(output[name], value, Failure.of_expression(name)))
    return [*steps, Project(tuple(output.items()))]


def _leaves(name: str, value: str, type_: str, depth: int, separator: str) -> Iterator[tuple[str, str]]:
    if not (depth and (members := struct_members(type_))):
        yield name, value
        return
    for member, its_type in members:
        inner = f"struct_extract({value}, {sql.literal(member)})"
        yield from _leaves(f"{name}{separator}{member}", inner, its_type, depth - 1, separator)
