"""The `flatten` stage."""

from pydantic import Field

from headrace.plugin.config import FieldName, ProcessorConfig
from headrace.sql import relational


class Flatten(ProcessorConfig):
    """Turns the members of structs into fields, such as address_city. Lists and JSON stay as they are."""

    fields: list[FieldName] = Field(default=[], description="The structs to flatten. By default all.")
    separator: str = Field(default="_", description="What joins the names.")
    depth: int = Field(default=32, ge=1, description="How many levels to take apart.")

    def relational_plan(self) -> relational.Plan:
        return [relational.Flatten(self.fields, self.separator, self.depth)]
