"""From the options that a user wrote to their model: parameters go in, and every problem comes out."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Generic, TypeVar

from headrace.analysis.issues import Steps, issue, path_text
from headrace.analysis.placeholders import Expansion
from headrace.analysis.rules.expressions import EXPRESSION_FORMATS, sql_problems
from headrace.analysis.shape import (
    Mismatch,
    Schema,
    alternatives,
    build,
    child_schema,
    schema_mismatches,
    schema_of,
)
from headrace.api.model import Json, Model
from headrace.api.pipeline import Issue

M = TypeVar("M", bound=Model)


@dataclass(frozen=True)
class Resolved(Generic[M]):
    # None if the options are wrong, or cannot be judged before a Job gives its parameters.
    model: M | None
    options: dict[str, Json]
    issues: list[Issue]


@dataclass
class _Filling:
    """One walk over options and their schema side by side. Without `values`, `${` is plain text."""

    values: Mapping[str, Json] | None
    issues: list[Issue] = field(default_factory=list)
    unfinished: list[Steps] = field(default_factory=list)
    filled_from: dict[Steps, str] = field(default_factory=dict)

    def fill(self, value: Json, schema: Schema, steps: Steps) -> Json:
        if isinstance(value, dict):
            return {
                key: self.fill(item, child_schema(schema, key), (*steps, key))
                for key, item in value.items()
                if item is not None or not _is_typed(child_schema(schema, key))
            }
        if isinstance(value, list):
            items = child_schema(schema, 0)
            return [self.fill(item, items, (*steps, index)) for index, item in enumerate(value)]
        if (
            isinstance(value, str)
            and "${" in value
            and self.values is not None
            and _format(schema) != "python"
        ):
            return self._expand(value, Expansion(self.values), _format(schema), steps)
        return value

    def _expand(self, text: str, expansion: Expansion, format_: str | None, steps: Steps) -> Json:
        is_sql = format_ in EXPRESSION_FORMATS or format_ in ("sql-native", "sql-query")
        result = expansion.sql(text) if is_sql else expansion.value(text)
        for code, message in dict.fromkeys(expansion.problems):
            self.issues.append(issue(code, steps, f"{path_text(steps)}: {message}"))
        if not expansion.complete:
            self.unfinished.append(steps)
        if expansion.used:
            self.filled_from[steps] = expansion.used[0]
        return result

    def blame(self, found: Mismatch) -> Issue:
        """The value that is wrong may stand in a Job, far from the option that it went into."""
        names = [name for steps, name in self.filled_from.items() if found.steps[: len(steps)] == steps]
        origin = f" (the value comes from the parameter '{names[0]}')" if names else ""
        return issue(found.code, found.steps, found.message + origin)


def resolve_options(
    model: type[M], options: Mapping[str, Json], values: Mapping[str, Json] | None, root: Steps
) -> Resolved[M]:
    filling = _Filling(values)
    filled = filling.fill(dict(options), schema_of(model), root)
    built: Json
    built, mismatches = _judge(model, json.dumps(filled), tuple(filling.unfinished), root)
    issues = [*filling.issues, *map(filling.blame, mismatches)]
    return Resolved(None if filling.issues else built, filled, issues)


@lru_cache(maxsize=1024)
def _judge(
    model: type[Model], text: str, unfinished: tuple[Steps, ...], root: Steps
) -> tuple[Model | None, list[Mismatch]]:
    options, schema = json.loads(text), schema_of(model)
    shape = schema_mismatches(options, schema, "option", root)
    found = [
        each
        for each in (*shape, *_sql_mismatches(options, schema, root))
        if each.code == "UnknownOption" or each.steps not in unfinished
    ]
    if found:
        return None, found
    built, found = build(model, options, root)
    # A validator that has seen a placeholder may be content with the value that replaces it.
    return built, [
        each for each in found if not any(steps[: len(each.steps)] == each.steps for steps in unfinished)
    ]


def _sql_mismatches(value: Json, schema: Schema, steps: Steps) -> Iterator[Mismatch]:
    if isinstance(value, str) and value and (format_ := _format(schema)):
        for code, message in sql_problems(value, format_):
            yield Mismatch(code, steps, f"{path_text(steps)}: {message}")
    elif isinstance(value, dict | list) and schema:
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _sql_mismatches(item, child_schema(schema, step), (*steps, step))


def _format(schema: Schema) -> str | None:
    return next((str(each["format"]) for each in alternatives(schema) if "format" in each), None)


def _is_typed(schema: Schema) -> bool:
    """An option that is left empty is not set. Where anything may stand, null is a value like any other."""
    return any("type" in each or "enum" in each for each in alternatives(schema))
