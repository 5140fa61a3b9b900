"""The `convert` stage."""

from pydantic import Field, field_validator

from headrace.plugin.config import Column, ProcessorConfig
from headrace.sql import relational
from headrace.sql.fields import require_distinct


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
