"""The `select` stage."""

from collections.abc import Iterable, Mapping
from typing import Self

import duckdb
from pydantic import Field, model_validator

from headrace import sql
from headrace.api.errors import StageError
from headrace.api.model import Json
from headrace.plugin.config import ColumnFlow, Expression, FieldName, Options, require_distinct
from headrace.plugin.context import Context
from headrace.plugin.hiding import Hidden, HidingConfig, matches_nothing, nearest_field
from headrace.plugin.steps import Fields, Project, Step
from headrace.sql.fields import fields_named, find_field, repeats_of


class Renaming(Options):
    from_: FieldName = Field(alias="from", description="The name that the field has.")
    to: FieldName = Field(description="The name that it gets.")


class Select(HidingConfig):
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

    def hidden(self) -> list[Hidden]:
        return [Hidden(name, optional=self.optional, is_dropped=True) for name in self.drop]

    def column_flow(self) -> ColumnFlow | None:
        if self.rename_all:
            return None
        sources = self.keep or [each.from_ for each in self.rename]
        assigned = {self._new_name(name): frozenset({name}) for name in sources}
        return ColumnFlow(
            assigned=assigned,
            used=frozenset(sources),
            dropped=frozenset([*self.drop, *sources]).difference(assigned),
            keeps_others=not self.keep,
            copied=frozenset(assigned),
        )

    def steps(self, fields: Fields, context: Context) -> list[Step]:
        if self.rename_all:
            pairs = self.new_names(fields, context.parameters)
            try:
                require_distinct(new for _, new in pairs)
                if unfit := [name for name, new in pairs if not new or new.lower().startswith("_hr_")]:
                    raise ValueError(f"'{unfit[0]}' would get an empty or reserved name")
            except ValueError as error:
                raise StageError(f"renameAll: {error}", reason="InvalidExpression") from None
            return [Project(tuple((new, name) for name, new in pairs))]
        if self.keep:
            return [Project(tuple((self._new_name(name), name) for name in self.keep))]
        dropped = {each for name in self.drop for each in self._dropped(name, fields, context)}
        kept = [name for name in fields if name not in dropped]
        if not context.catalog.is_one_of_many(fields.table):
            kept += [each.from_ for each in self.rename if not find_field(each.from_, fields)]
        names = [self._new_name(name) for name in kept]
        for each in self.rename:
            if len(fields_named(each.to, names)) > 1:
                raise StageError(
                    f"renaming '{each.from_}' would overwrite the field '{each.to}'; drop that one first",
                    reason="FieldExists",
                )
        return [Project(tuple(zip(names, kept, strict=True)))]

    def _dropped(self, name: str, fields: Fields, context: Context) -> list[str]:
        found = fields_named(name, fields) + repeats_of(name, fields, context.catalog.repeats)
        # Whether any table has it, only the engine can tell.
        if not (found or self.optional or fields.table):
            raise matches_nothing(f"the records have no field '{name}' to drop{nearest_field(name, fields)}")
        return found

    def new_names(self, names: Iterable[str], parameters: Mapping[str, Json]) -> list[tuple[str, str]]:
        """Each name and what renameAll makes of it. A field whose new name is NULL is dropped."""
        old = [name for name in names if not name.startswith("_hr_")]
        new = f"CAST({sql.enclosed(self.rename_all or 'name')} AS VARCHAR)"
        try:
            with sql.connect(parameters) as connection:
                query = f"SELECT name, {new} FROM unnest(?::VARCHAR[]) AS t(name)"
                return [pair for pair in connection.execute(query, [old]).fetchall() if pair[1] is not None]
        except duckdb.Error as error:
            raise StageError(f"renameAll: {sql.first_line(error)}", reason="InvalidExpression") from None
