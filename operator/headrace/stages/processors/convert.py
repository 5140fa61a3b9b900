"""The `convert` stage."""

from dataclasses import replace

from pydantic import Field, field_validator

from headrace.plugin.config import Column, ColumnFlow, StepsConfig, require_distinct
from headrace.plugin.context import Context
from headrace.plugin.steps import Assign, Failure, Fields, Step
from headrace.sql import identifier
from headrace.sql.casts import NULL_TYPE, parse_time, strict_cast
from headrace.sql.expressions import canonical_type
from headrace.sql.fields import find_field


class Conversion(Column):
    format: str | None = Field(
        default=None, description="A strptime pattern such as %d/%m/%Y, for dates that are not in ISO 8601."
    )
    lossy: bool = Field(default=False, description="Round or cut off a value that does not fit exactly.")

    def step(self, fields: Fields) -> Assign:
        name = find_field(self.name, fields) or self.name
        value, target = identifier(name), canonical_type(self.type)
        if self.format:
            sql = parse_time(value, self.format, target, lossy=self.lossy)
            message = f"'{name}' does not have the format {self.format}, or {self.type} cannot hold all of it"
        else:
            sql = strict_cast(value, fields.get(name, NULL_TYPE), target, lossy=self.lossy)
            message = f"'{name}' cannot be converted to {self.type}" + ("" if self.lossy else " without loss")
        return Assign(name, sql, Failure("ConversionFailed", message), keeps_values=True)


class Convert(StepsConfig):
    """Changes the types of fields. A value that would not survive exactly makes an error record."""

    fields: list[Conversion] = Field(min_length=1, description="The fields and their new types.")

    @field_validator("fields")
    @classmethod
    def _distinct(cls, fields: list[Conversion]) -> list[Conversion]:
        require_distinct(field.name for field in fields)
        return fields

    def column_flow(self) -> ColumnFlow:
        formats = {each.name: each.format for each in self.fields if each.format}
        return replace(ColumnFlow.declaring(self.fields), methods=formats)

    def steps(self, fields: Fields, context: Context) -> list[Step]:
        declares = not context.catalog.is_one_of_many(fields.table)
        return [field.step(fields) for field in self.fields if declares or find_field(field.name, fields)]
