"""The `filter` stage."""

from pydantic import Field

from headrace.plugin.config import ColumnFlow, Expression, StepsConfig, fields_in
from headrace.plugin.context import Context
from headrace.plugin.steps import Failure, Fields, Keep, Step


class Filter(StepsConfig):
    """Keeps the records for which a condition is true."""

    where: Expression = Field(description="A SQL condition. NULL drops the record, as false does.")

    def column_flow(self) -> ColumnFlow:
        return ColumnFlow(used=fields_in(self.where), conditions=[self.where])

    def steps(self, fields: Fields, context: Context) -> list[Step]:
        return [Keep(self.where, Failure.of_expression(self.where))]
