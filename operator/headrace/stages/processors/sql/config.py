"""The options of `sql`."""

from __future__ import annotations

from pydantic import Field, field_validator

from headrace.plugin.config import SqlQuery
from headrace.sql import relational
from headrace.sql.queries.plans import plan_of
from headrace.stages.timing import WindowedConfig


class Sql(WindowedConfig):
    """Runs one SELECT on its inputs: as records come where that gives the same answer, or else at the end."""

    query: SqlQuery = Field(description="The SELECT. Its tables are the stage's inputs.")

    @field_validator("query")
    @classmethod
    def _can_be_planned(cls, query: str) -> str:
        try:
            plan_of(query)
        except RecursionError:
            raise ValueError("it is nested too deeply; use several stages") from None
        return query

    def relational_plan(self) -> relational.Plan:
        return [relational.Query(self.query)]
