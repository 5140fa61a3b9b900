"""Lowers masks to steps. It fails closed: in doubt a value is masked, or the run ends."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from headrace.api.errors import StageError
from headrace.api.wording import did_you_mean
from headrace.plugin.hiding import matches_nothing, nearest_field
from headrace.plugin.tables import Fields
from headrace.sql import enclosed, identifier
from headrace.sql.fields import spellings
from headrace.sql.masks import Masker, close_document, open_document, require_shapes
from headrace.sql.relational import KEY_METHODS, TEXT_METHODS, Mask, names_table
from headrace.sql.steps import Assign, Failure, Project, Step

if TYPE_CHECKING:
    from headrace.plugin.context import Context

_DOCUMENT = "_hr_document"
# Begins the name of the field that says whether a mask spares a record.
UNMASKED = "_hr_unmasked_"


def mask_steps(masks: Sequence[Mask], fields: Fields, context: Context) -> list[Step]:
    conditions: list[Step] = []
    steps: list[Step] = []
    types = dict(fields)
    masked = [each.name for each in masks if names_table(each.table, fields.table_name)]
    for index, mask in enumerate(masks):
        key, targets, unless = _key(mask, context), _targets(mask, fields, context, masked), None
        if mask.when and targets:
            unless = f"{UNMASKED}{index}"
            conditions.append(
                Assign(unless, f"{enclosed(mask.when)} IS FALSE", Failure.of_expression(mask.when))
            )
        for name in targets:
            is_zero = mask.method == "Number" and fields.is_number_as_text(name)
            # A number that is too wide for Arrow travels as text, and so does its 0.
            fitted = replace(mask, method="Custom", expr="0", paths=()) if is_zero else mask
            steps += _masking(fitted, name, types[name], unless, key)
            types[name] = _result_type(mask, types[name])
    # All conditions come first, so that none of them sees a masked value.
    return [*conditions, *steps, Project(tuple((name, name) for name in fields))]


def _key(mask: Mask, context: Context) -> bytes:
    if mask.connection is None:
        return b""
    if not (key := context.connections[mask.connection].secret("key")):
        raise StageError(
            f"Hmac needs the secret option key of the Connection '{mask.connection}'", reason="SecretMissing"
        )
    return key.encode()


def _targets(mask: Mask, fields: Fields, context: Context, masked: Collection[str]) -> list[str]:
    table = fields.table
    if not names_table(mask.table, fields.table_name):
        is_exposed = bool(spellings(mask.name, fields) and not spellings(mask.name, masked))
        _check_table(mask, context.catalog.tables() if table else frozenset(), is_exposed=is_exposed)
        return []
    found = spellings(mask.name, fields, context.catalog.repeats)
    # Which tables must have it, only the engine can tell.
    if not (found or mask.optional or table):
        raise matches_nothing(
            f"the records have no field '{mask.name}' to mask{nearest_field(mask.name, fields)}"
        )
    is_distinct = mask.method in KEY_METHODS and not (mask.when or mask.paths)
    if table and not is_distinct and set(found) & set(table.keys):
        raise StageError(
            f"'{mask.name}' is a key of {table.name}, and this mask would merge or split its rows. "
            f"A key takes {', '.join(KEY_METHODS)}, without when or paths",
            reason="MaskDoesNotFit",
        )
    return found


def _check_table(mask: Mask, known: frozenset[str] | None, *, is_exposed: bool) -> None:
    if known is None or any(names_table(mask.table, each) for each in known):
        return
    problem = f"no origin reads a table '{mask.table}' to mask{did_you_mean(mask.table or '', known)}"
    if is_exposed:
        advice = f"Other records have '{mask.name}' in clear, so correct the table, or remove the entry"
        raise matches_nothing(problem, advice)
    if not mask.optional:
        raise matches_nothing(problem)


def _result_type(mask: Mask, type_: str) -> str:
    if mask.paths:
        return "VARCHAR" if type_ == "VARCHAR" else "JSON"
    return "VARCHAR" if mask.method in TEXT_METHODS else type_


def _masking(mask: Mask, name: str, type_: str, unless: str | None, key: bytes) -> Iterator[Assign]:
    failure = Failure("MaskFailed", f"'{name}' cannot be masked with {mask.method}")
    masker, value, result = Masker(mask.method, mask.keep, key), identifier(name), _result_type(mask, type_)
    try:
        masked = close_document(_DOCUMENT, type_) if mask.paths else masker.value(value, type_)
        if mask.paths:
            yield Assign(_DOCUMENT, open_document(value, type_), failure)
            shaped = require_shapes(_DOCUMENT, mask.paths)
            misshapen = Failure("MaskFailed", f"'{name}' has another shape than its paths lead through")
            yield Assign(
                _DOCUMENT, f"CASE WHEN {unless} THEN NULL ELSE {shaped} END" if unless else shaped, misshapen
            )
            yield from (Assign(_DOCUMENT, masker.at_path(_DOCUMENT, path), failure) for path in mask.paths)
    except StageError as error:
        raise StageError(f"'{name}': {error}", reason=error.reason) from None
    if mask.expr:
        masked = f"CAST({enclosed(mask.expr)} AS VARCHAR)"
    clear = value if result == type_ else f"CAST({value} AS {result})"
    yield Assign(name, f"CASE WHEN {unless} THEN {clear} ELSE {masked} END" if unless else masked, failure)
