"""The `compute` stage."""

from pydantic import Field

from headrace.plugin.config import ColumnFlow, Expression, FieldName, Options, StepsConfig, fields_in
from headrace.plugin.context import Context
from headrace.plugin.steps import Assign, Failure, Fields, Step
from headrace.sql.fields import fields_named


class ComputedField(Options):
    name: FieldName = Field(description="The field to add or replace.")
    expr: Expression = Field(description="A SQL expression. It sees the fields computed before it.")

    def step(self) -> Assign:
        return Assign(self.name, self.expr, Failure.of_expression(f"{self.name} = {self.expr}"))


class Compute(StepsConfig):
    """Adds or replaces fields."""

    fields: list[ComputedField] = Field(min_length=1, description="Computed in this order.")

    def column_flow(self) -> ColumnFlow:
        assigned: dict[str, frozenset[str]] = {}
        used: set[str] = set()
        for field in self.fields:
            sources: set[str] = set()
            for name in fields_in(field.expr):
                earlier = fields_named(name, assigned)
                sources |= assigned[earlier[-1]] if earlier else {name}
            assigned[field.name] = frozenset(sources)
            used |= sources
        formulas = [(field.name, field.expr) for field in self.fields]
        return ColumnFlow(assigned=assigned, used=frozenset(used), formulas=formulas)

    def steps(self, fields: Fields, context: Context) -> list[Step]:
        return [field.step() for field in self.fields]
