"""The options of `mask`, and the steps that follow from them."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Self

from pydantic import Field, model_validator

from headrace.api.errors import StageError
from headrace.api.model import ObjectName
from headrace.api.suggest import did_you_mean
from headrace.plugin.config import ColumnFlow, Expression, FieldName, Options, fields_in
from headrace.plugin.context import Context
from headrace.plugin.hiding import Hidden, HidingConfig, matches_nothing, nearest_field
from headrace.plugin.steps import Assign, Failure, Fields, Project, Step
from headrace.sql import enclosed, identifier
from headrace.sql.covers import Cover, Strength
from headrace.sql.fields import spellings
from headrace.sql.masks import (
    KEY_METHODS,
    TEXT_METHODS,
    Masker,
    Method,
    close_document,
    open_document,
    require_shapes,
)

_DOCUMENT = "_hr_document"
_STRENGTHS = {
    "Hash": Strength.HASHED,
    "Hmac": Strength.KEYED,
    **dict.fromkeys(("Hidden", "SetNull", "Number"), Strength.CONSTANT),
}


class MaskedField(Options):
    name: FieldName = Field(description="The field, in any case.")
    table: str | None = Field(
        default=None,
        description="Only in this table, such as public.customers, or in those that match * and ?.",
    )
    method: Method = Field(
        description="Hash: SHA-256 in hex, which a list of guesses reverses. "
        "Hmac: the same with a secret key, which prevents that. HashSkipFirst: the first "
        "characters, then the hash of the rest. SkipEnds: stars between the first and last characters. "
        "Hidden: the word hidden. SetNull: NULL. Number: 0. Date: 1 January of the same year. "
        "Custom: the text that expr gives."
    )
    expr: Expression | None = Field(default=None, description="Custom: SQL on the record as masked so far.")
    keep: int | None = Field(
        default=None, ge=1, le=64, description="How many characters HashSkipFirst and SkipEnds leave."
    )
    paths: list[FieldName] = Field(
        default=[],
        description="Mask only these parts of a JSON value, such as a/b/0, in any case. "
        "* stands for every item of a list.",
    )
    when: Expression | None = Field(
        default=None,
        description="A SQL condition on the unmasked record. Only false leaves the value as it is.",
    )
    optional: bool = Field(
        default=False,
        description="Go on with input that lacks the field or a path. Of tables, some must have the field.",
    )

    @model_validator(mode="after")
    def _keep_fits_method(self) -> Self:
        if (self.keep is not None) != (self.method in ("HashSkipFirst", "SkipEnds")):
            raise ValueError("keep goes with the methods HashSkipFirst and SkipEnds, and they need it")
        if (self.expr is not None) != (self.method == "Custom") or (self.expr and self.paths):
            raise ValueError("expr goes with the method Custom, which needs it and takes no paths")
        return self

    def hidden(self) -> Hidden:
        return Hidden(self.name, tuple(self.paths), self.table, self.when, self.optional)

    def targets(self, fields: Fields, context: Context, masked: Collection[str]) -> list[str]:
        table = fields.table
        if not self.hidden().applies_to(fields.table_name):
            is_exposed = bool(spellings(self.name, fields) and not spellings(self.name, masked))
            self._check_table(context.catalog.tables() if table else frozenset(), is_exposed=is_exposed)
            return []
        found = spellings(self.name, fields, context.catalog.repeats)
        # Which tables must have it, only the engine can tell.
        if not (found or self.optional or table):
            raise matches_nothing(
                f"the records have no field '{self.name}' to mask{nearest_field(self.name, fields)}"
            )
        is_distinct = self.method in KEY_METHODS and not (self.when or self.paths)
        if table and not is_distinct and set(found) & set(table.keys):
            raise StageError(
                f"'{self.name}' is a key of {table.name}, and this mask would merge or split its rows. "
                f"A key takes {', '.join(KEY_METHODS)}, without when or paths",
                reason="MaskDoesNotFit",
            )
        return found

    def _check_table(self, known: frozenset[str] | None, *, is_exposed: bool) -> None:
        if known is None or any(map(self.hidden().applies_to, known)):
            return
        problem = f"no origin reads a table '{self.table}' to mask{did_you_mean(self.table or '', known)}"
        if is_exposed:
            advice = f"Other records have '{self.name}' in clear, so correct the table, or remove the entry"
            raise matches_nothing(problem, advice)
        if not self.optional:
            raise matches_nothing(problem)

    def covers(self) -> Iterator[Cover]:
        reads = fields_in(self.expr) if self.expr else frozenset()
        strength = (
            Strength.CONSTANT if self.expr and not reads else _STRENGTHS.get(self.method, Strength.PARTIAL)
        )
        cover = Cover(self.name, strength, self.expr or self.method, self.keep or 0, self.table, reads=reads)
        for path in self.paths or [""]:
            yield replace(cover, path=path.lower() or None, when=self.when)

    def result_type(self, type_: str) -> str:
        if self.paths:
            return "VARCHAR" if type_ == "VARCHAR" else "JSON"
        return "VARCHAR" if self.method in TEXT_METHODS else type_

    def steps(self, name: str, type_: str, unless: str | None, key: bytes) -> Iterator[Assign]:
        failure = Failure("MaskFailed", f"'{name}' cannot be masked with {self.method}")
        masker, value, result = Masker(self.method, self.keep, key), identifier(name), self.result_type(type_)
        try:
            masked = close_document(_DOCUMENT, type_) if self.paths else masker.value(value, type_)
            if self.paths:
                yield Assign(_DOCUMENT, open_document(value, type_), failure)
                shaped = require_shapes(_DOCUMENT, self.paths)
                misshapen = Failure("MaskFailed", f"'{name}' has another shape than its paths lead through")
                yield Assign(
                    _DOCUMENT,
                    f"CASE WHEN {unless} THEN NULL ELSE {shaped} END" if unless else shaped,
                    misshapen,
                )
                yield from (
                    Assign(_DOCUMENT, masker.at_path(_DOCUMENT, path), failure) for path in self.paths
                )
        except StageError as error:
            raise StageError(f"'{name}': {error}", reason=error.reason) from None
        if self.expr:
            masked = f"CAST({enclosed(self.expr)} AS VARCHAR)"
        clear = value if result == type_ else f"CAST({value} AS {result})"
        yield Assign(
            name, f"CASE WHEN {unless} THEN {clear} ELSE {masked} END" if unless else masked, failure
        )


class Mask(HidingConfig):
    """Hides the values of fields. Error records of this and earlier stages leave those fields out."""

    fields: list[MaskedField] = Field(min_length=1, description="The fields and how to mask them.")
    connection: ObjectName | None = Field(
        default=None, description="For Hmac: a generic Connection with the secret option key."
    )

    @model_validator(mode="after")
    def _key_fits_methods(self) -> Self:
        if any(field.method == "Hmac" for field in self.fields) != bool(self.connection):
            raise ValueError("connection holds the key of the method Hmac, and that needs it")
        return self

    def connections(self) -> Mapping[str, tuple[str, ...]]:
        return {self.connection: ("generic",)} if self.connection else {}

    def hidden(self) -> list[Hidden]:
        return [field.hidden() for field in self.fields]

    def column_flow(self) -> ColumnFlow:
        flow = ColumnFlow.in_place(field.name for field in self.fields)
        conditions = [sql for field in self.fields for sql in (field.when, field.expr) if sql]
        whole = [field for field in self.fields if not field.paths]
        return replace(
            flow,
            used=fields_in(*conditions).union(field.name for field in self.fields if not field.optional),
            masked=flow.used,
            hashed=frozenset(each.name for each in self.fields if each.method in ("Hash", "HashSkipFirst")),
            partly_masked=flow.used.difference(field.name for field in whole if not field.when),
            types={field.name: "VARCHAR" for field in whole if field.method in TEXT_METHODS},
            conditions=conditions,
            covers=[cover for field in self.fields for cover in field.covers()],
        )

    def steps(self, fields: Fields, context: Context) -> list[Step]:
        conditions: list[Step] = []
        masks: list[Step] = []
        types, key = dict(fields), self._key(context)
        masked = [each.name for each in self.hidden() if each.applies_to(fields.table_name)]
        for index, field in enumerate(self.fields):
            targets, unless = field.targets(fields, context, masked), None
            if field.when and targets:
                unless = f"_hr_unmasked_{index}"
                failure = Failure.of_expression(field.when)
                conditions.append(Assign(unless, f"{enclosed(field.when)} IS FALSE", failure))
            for name in targets:
                is_zero = field.method == "Number" and fields.is_number_as_text(name)
                # A number that is too wide for Arrow travels as text, and so does its 0.
                fitted = field.but(method="Custom", expr="0") if is_zero else field
                masks += fitted.steps(name, types[name], unless, key)
                types[name] = field.result_type(types[name])
        # All conditions come first, so that none of them sees a masked value.
        return [*conditions, *masks, Project(tuple((name, name) for name in fields))]

    def _key(self, context: Context) -> bytes:
        if self.connection is None:
            return b""
        if not (key := context.connections[self.connection].secret("key")):
            raise StageError(
                f"Hmac needs the secret option key of the Connection '{self.connection}'",
                reason="SecretMissing",
            )
        return key.encode()
