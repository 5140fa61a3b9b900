"""The options of `explode`."""

from pydantic import Field

from headrace.plugin.config import FieldName, ProcessorConfig
from headrace.sql import relational


class Explode(ProcessorConfig):
    """Makes one record for each item of a list, with the other fields repeated."""

    field: FieldName = Field(description="A list, or a JSON array. The item takes its place.")
    index: FieldName | None = Field(default=None, description="A field for the item's position, from 0.")
    keep_empty: bool = Field(
        default=True, description="Keep a record whose list is empty or NULL, with NULL for the item."
    )

    def relational_plan(self) -> relational.Plan:
        return [relational.Unnest(self.field, self.index, self.keep_empty)]
