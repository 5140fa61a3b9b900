"""The `select` stage."""

from typing import Self

from pydantic import Field, model_validator

from headrace.plugin.config import Expression, FieldName, Options, ProcessorConfig
from headrace.sql import relational
from headrace.sql.fields import fields_named, require_distinct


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
