"""Whether a processor's relational plan is one that can run.

The options of a built-in type are checked one by one. A type may also put values and SQL of its own into its
plan, which those checks do not see.
"""

from collections.abc import Iterator, Sequence
from dataclasses import fields, is_dataclass
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

from pydantic import TypeAdapter

from headrace.analysis.rules.expressions import sql_problems
from headrace.api.model import TimeLimit
from headrace.plugin.config import ProcessorConfig
from headrace.sql import relational
from headrace.sql.fields import require_distinct
from headrace.sql.metadata import COMMITTED_AT, OP, POSITION, RUN, UNCHANGED

# Destinations delete and order rows by these, and the engine orders records by `_hr_row`.
_UNSETTABLE = frozenset({OP, POSITION, COMMITTED_AT, UNCHANGED, RUN, "_hr_row"})


def plan_problem(config: ProcessorConfig) -> str | None:
    try:
        plan = config.relational_plan()
        if plan is None:
            has_open = type(config).open is not ProcessorConfig.open
            return None if has_open else "relational_plan returns nothing, and the type has no method open"
        return next(_problems(plan), None)
    except (ValueError, TypeError) as error:
        return str(error)
    except Exception as error:
        # A plugin's mistake must stop only the Pipelines that use it.
        return f"relational_plan raises {type(error).__name__}: {error}"


def _problems(plan: relational.Plan) -> Iterator[str]:
    """Each check relies on those before it, so only the first problem may be asked for."""
    if not isinstance(plan, list | tuple):
        yield f"a plan is a list of operations, not a {type(plan).__name__}"
    for place, each in enumerate(plan, start=1):
        name = type(each).__name__
        if not isinstance(each, relational.Operation):
            yield f"a {name} is no operation of a relational plan"
        if isinstance(each, relational.BatchOperation) and len(plan) > 1:
            yield f"{name} works on many records, so it must be the plan's only operation"
        if isinstance(each, relational.Route) and place < len(plan):
            yield "Route must be the plan's last operation"
        yield from _wrong_types(each)
        yield from _wrong_values(each)
        yield from (
            f"'{field}' is record metadata that only an origin may set; choose another name"
            for field in _fields_set(each)
            if field.lower() in _UNSETTABLE
        )
        for text, format_ in _sql_in(each):
            yield from (f"{message}, in {text}" for _, message in sql_problems(text, format_))


def _wrong_types(operation: Any) -> Iterator[str]:
    for field in fields(operation):
        value = getattr(operation, field.name)
        if not _fits(value, field.type):
            yield f"'{field.name}' of {type(operation).__name__} must be {_in_words(field.type)}"
        for part in filter(is_dataclass, value if isinstance(value, list | tuple) else [value]):
            yield from _wrong_types(part)


def _fits(value: object, type_: Any) -> bool:
    origin, parts = get_origin(type_), get_args(type_)
    if origin is Literal:
        return value in parts
    if origin in (Union, UnionType):
        return any(_fits(value, each) for each in parts)
    if origin is None:
        return isinstance(value, type_)
    # Text is a sequence too, but one of letters.
    if not isinstance(value, list | tuple):
        return False
    if origin is Sequence:
        return all(_fits(each, parts[0]) for each in value)
    return len(value) == len(parts) and all(map(_fits, value, parts))


def _in_words(type_: Any) -> str:
    origin, parts = get_origin(type_), get_args(type_)
    if origin is Literal:
        return f"one of {', '.join(parts)}"
    if origin in (Union, UnionType):
        return " or ".join(map(_in_words, parts))
    if origin is Sequence:
        return f"a list of {_in_words(parts[0])}"
    if origin is tuple:
        return f"({', '.join(map(_in_words, parts))})"
    return "None" if type_ is type(None) else str(type_.__name__)


def _wrong_values(operation: relational.Operation) -> Iterator[str]:
    """It may also raise ValueError."""
    match operation:
        case relational.Project(()) | relational.Route(()):
            yield f"the list of {type(operation).__name__} is empty"
        case relational.Project(pairs) | relational.Rename(pairs):
            require_distinct(new for new, _ in pairs)
            require_distinct(old for _, old in pairs if isinstance(operation, relational.Rename))
        case relational.Route(lanes):
            require_distinct(name for name, _ in lanes)
            taken = (name for name, _ in lanes if name in ("", relational.DEFAULT, "errors", "events"))
            yield from (f"the lane '{name}' is built in; choose another name" for name in taken)
        case relational.Mask(method=method, connection=key) if (method == "Hmac") != bool(key):
            yield "the method Hmac needs a connection, which holds its key, and no other takes one"
        case relational.Mask(keep=int(number)) | relational.Distinct(count=int(number)) if number < 1:
            yield f"{type(operation).__name__} needs a number of at least 1"
        case relational.Parse():
            yield from _parse_problems(operation)
        case relational.Distinct(within=within) | relational.Join(within=within):
            yield from _wrong_durations(within)
        case relational.Aggregate(window=relational.Window(size=size, slide=slide, gap=gap)):
            yield from _wrong_durations(size, slide, gap)


def _fields_set(operation: relational.Operation) -> list[str]:
    match operation:
        case relational.Compute(name) | relational.Cast(name) | relational.Mask(name):
            return [name]
        case relational.Project(pairs) | relational.Rename(pairs):
            return [new for new, old in pairs if new != old]
        case relational.Parse(columns=columns) | relational.ParseXml(columns=columns):
            return [each.name for each in columns]
        case relational.Unnest(index=str(index)):
            return [index]
        case (
            relational.Aggregate(fields=made) | relational.Join(fields=made) | relational.Lookup(fields=made)
        ):
            return [each.name for each in made]
    return []


def _wrong_durations(*texts: str | None) -> Iterator[str]:
    for text in (each for each in texts if each is not None):
        try:
            TypeAdapter(TimeLimit).validate_python(text)
        except ValueError:
            yield f"'{text}' is not a length of time, such as 90s or 1h"


def _parse_problems(parse: relational.Parse) -> Iterator[str]:
    require_distinct(each.name for each in parse.columns)
    if (parse.pattern is not None) != (parse.format == "regex"):
        yield "pattern goes with the format regex, and that needs it"
    if parse.format != "json" and not parse.columns:
        yield f"the format {parse.format} needs columns"
    if parse.pattern is not None:
        from headrace.sql.parsing import check_pattern

        check_pattern(parse.pattern, len(parse.columns))


def _sql_in(operation: relational.Operation) -> list[tuple[str, str]]:
    """Each text with its format."""
    match operation:
        case relational.Cast(type=type_):
            return [(type_, "sql-type")]
        case relational.Parse(columns=columns) | relational.ParseXml(columns=columns):
            return [(each.type, "sql-type") for each in columns]
        case relational.Aggregate(fields=aggregates):
            return [(each.expr, "sql-aggregate") for each in aggregates]
        case relational.RenameAll(text):
            return [(text, "sql-expression")]
    return [(text, "sql-expression") for text in relational.expressions_in(operation)]
