"""The `filter` stage."""

from pydantic import Field

from headrace.plugin.config import Expression, ProcessorConfig
from headrace.sql import relational


class Filter(ProcessorConfig):
    """Keeps the records for which a condition is true."""

    where: Expression = Field(description="A SQL condition. NULL drops the record, as false does.")

    def relational_plan(self) -> relational.Plan:
        return [relational.Filter(self.where)]
