"""The `compute` stage."""

from pydantic import Field

from headrace.plugin.config import Expression, FieldName, Options, ProcessorConfig
from headrace.sql import relational


class ComputedField(Options):
    name: FieldName = Field(description="The field to add or replace.")
    expr: Expression = Field(description="A SQL expression. It sees the fields computed before it.")

    def operation(self) -> relational.Compute:
        return relational.Compute(self.name, self.expr)


class Compute(ProcessorConfig):
    """Adds or replaces fields."""

    fields: list[ComputedField] = Field(min_length=1, description="Computed in this order.")

    def relational_plan(self) -> relational.Plan:
        return [field.operation() for field in self.fields]
