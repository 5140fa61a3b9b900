"""The stages that make, convert, rename and take apart the fields of each record."""

from __future__ import annotations

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from headrace.plugin.config import (
    Column,
    ComputedField,
    Expression,
    FieldName,
    Options,
    ProcessorConfig,
    SqlType,
)
from headrace.sql import relational
from headrace.sql.fields import fields_named, require_distinct


class Compute(ProcessorConfig):
    """Adds or replaces fields."""

    fields: list[ComputedField] = Field(min_length=1, description="Computed in this order.")

    def relational_plan(self) -> relational.Plan:
        return [field.operation() for field in self.fields]


class Conversion(Column):
    format: str | None = Field(
        default=None, description="A strptime pattern such as %d/%m/%Y, for dates that are not in ISO 8601."
    )
    lossy: bool = Field(default=False, description="Round or cut off a value that does not fit exactly.")


class Convert(ProcessorConfig):
    """Changes the types of fields. A value that would not survive exactly makes an error record."""

    fields: list[Conversion] = Field(min_length=1, description="The fields and their new types.")

    @field_validator("fields")
    @classmethod
    def _distinct(cls, fields: list[Conversion]) -> list[Conversion]:
        require_distinct(field.name for field in fields)
        return fields

    def relational_plan(self) -> relational.Plan:
        return [
            relational.Cast(each.name, each.type, format=each.format, lossy=each.lossy)
            for each in self.fields
        ]


class Renaming(Options):
    from_: FieldName = Field(alias="from", description="The name that the field has.")
    to: FieldName = Field(description="The name that it gets.")


class Select(ProcessorConfig):
    """Keeps or drops fields, and then renames fields."""

    keep: list[FieldName] | None = Field(
        default=None,
        min_length=1,
        description="Leave only these fields, in this order. An absent one is NULL.",
    )
    drop: list[FieldName] = Field(
        default=[], description="Remove these fields, in any case. Error records leave them out too."
    )
    optional: bool = Field(default=False, description="Go on with input that lacks a field of drop.")
    rename: list[Renaming] = Field(default=[], description="Rename these fields, all at once.")
    rename_all: Expression | None = Field(
        default=None,
        description="In place of those: SQL that makes each field's name of `name`, as lower(name).",
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.keep and self.drop:
            raise ValueError("give keep or drop, not both")
        if bool(self.keep or self.drop or self.rename) == bool(self.rename_all):
            raise ValueError("give keep, drop or rename, or else only renameAll")
        require_distinct(each.from_ for each in self.rename)
        require_distinct(self._new_name(name) for name in self.keep or [each.from_ for each in self.rename])
        for each in self.rename:
            if fields_named(each.from_, self.drop) or (self.keep and not fields_named(each.from_, self.keep)):
                raise ValueError(f"'{each.from_}' is renamed, but not kept")
        return self

    def _new_name(self, name: str) -> str:
        return next((each.to for each in self.rename if each.from_.lower() == name.lower()), name)

    def relational_plan(self) -> relational.Plan:
        if self.rename_all:
            return [relational.RenameAll(self.rename_all)]
        if self.keep:
            return [relational.Project([(self._new_name(name), name) for name in self.keep])]
        drops = [relational.Drop(name, self.optional) for name in self.drop]
        renames = [relational.Rename([(each.to, each.from_) for each in self.rename])] if self.rename else []
        return [*drops, *renames]


class Flatten(ProcessorConfig):
    """Turns the members of structs into fields, such as address_city. Lists and JSON stay as they are."""

    fields: list[FieldName] = Field(default=[], description="The structs to flatten. By default all.")
    separator: str = Field(default="_", description="What joins the names.")
    depth: int = Field(default=32, ge=1, description="How many levels to take apart.")

    def relational_plan(self) -> relational.Plan:
        return [relational.Flatten(self.fields, self.separator, self.depth)]


class Explode(ProcessorConfig):
    """Makes one record for each item of a list, with the other fields repeated."""

    field: FieldName = Field(description="A list, or a JSON array. The item takes its place.")
    index: FieldName | None = Field(default=None, description="A field for the item's position, from 0.")
    keep_empty: bool = Field(
        default=True, description="Keep a record whose list is empty or NULL, with NULL for the item."
    )

    def relational_plan(self) -> relational.Plan:
        return [relational.Unnest(self.field, self.index, self.keep_empty)]


class ParsedColumn(Options):
    name: FieldName = Field(description="The field to set.")
    type: SqlType = Field(default="VARCHAR", description="Its DuckDB type. A value must fit exactly.")
    path: FieldName | None = Field(default=None, description="json, xml: such as a/b/0. By default the name.")


class Parse(ProcessorConfig):
    """Reads JSON, CSV, XML or a pattern in a text field. Text that does not parse makes an error record."""

    field: FieldName = Field(description="The field that holds the text. NULL gives NULLs.")
    format: Literal["json", "csv", "regex", "xml"] = Field(description="What the text is.")
    columns: list[ParsedColumn] = Field(
        default=[],
        description="The fields to take from it. Without any, json and xml turn the field into JSON.",
    )
    delimiter: str = Field(default=",", min_length=1, max_length=1, description="csv: what separates values.")
    pattern: str | None = Field(default=None, description="regex: RE2 syntax, with a group for each column.")
    keep: bool = Field(
        default=False, description="Keep the text beside the columns. No mask on those covers it."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        require_distinct(column.name for column in self.columns)
        if (self.pattern is not None) != (self.format == "regex"):
            raise ValueError("pattern goes with the format regex, and that needs it")
        if self.format in ("csv", "regex") and (not self.columns or any(each.path for each in self.columns)):
            raise ValueError(f"the format {self.format} needs columns, in order and without paths")
        if self.pattern is not None:
            from headrace.sql.parsing import check_pattern

            check_pattern(self.pattern, len(self.columns))
        return self

    def relational_plan(self) -> relational.Plan:
        columns = [relational.ParsedColumn(each.name, each.type, each.path) for each in self.columns]
        if self.format == "xml":
            return [relational.ParseXml(self.field, columns, self.keep)]
        return [
            relational.Parse(
                self.field,
                self.format,
                columns,
                delimiter=self.delimiter,
                pattern=self.pattern,
                keep=self.keep,
            )
        ]
