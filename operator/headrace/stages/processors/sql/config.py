"""The options of `sql`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from pydantic import Field, field_validator

from headrace.api.model import Json
from headrace.plugin.config import ColumnFlow, SqlQuery, StateTerm
from headrace.plugin.context import Context
from headrace.sql.metadata import SOURCE, TABLE
from headrace.sql.queries.plans import PerBatch, Plain, Plan, Whole, plan_of
from headrace.sql.queries.query import Query
from headrace.sql.queries.terms import terms_of
from headrace.sql.times import TIME
from headrace.stages.processors.sql.lineage import query_flows
from headrace.stages.timing import WindowedConfig

if TYPE_CHECKING:
    from headrace.plugin.processor import Processor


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

    @property
    def _plan(self) -> Plan:
        return plan_of(self.query)

    def named_inputs(self) -> tuple[str, ...]:
        return Query.of(self.query).inputs

    def uses_time(self) -> bool:
        return TIME in Query.of(self.query).metadata

    def keys(self) -> tuple[str, ...] | None:
        return self._plan.keys

    def state_layout(self) -> str | None:
        return self._plan.layout

    def state_terms(self, parameters: Mapping[str, Json]) -> Mapping[str, StateTerm]:
        return terms_of(self._plan, parameters)

    def needs_whole_run(self) -> bool:
        return isinstance(self._plan, Whole)

    def why_whole_run(self) -> str | None:
        return self._plan.reason if isinstance(self._plan, Whole) else None

    def refuses_changelog(self) -> str | None:
        return None if isinstance(self._plan, Plain) else "only a plain SELECT with WHERE can pass those on"

    def input_flows(self, lanes: Sequence[str]) -> Mapping[str, ColumnFlow] | None:
        return query_flows(self.query, lanes)

    def column_flow(self) -> ColumnFlow | None:
        inputs = self.named_inputs()
        flows = self.input_flows(inputs) if len(inputs) == 1 else None
        return flows[inputs[0]] if flows else None

    def metadata_kept(self, entering: frozenset[str]) -> frozenset[str]:
        if isinstance(self._plan, Plain):
            return entering
        return entering & {SOURCE, TABLE, TIME} if isinstance(self._plan, PerBatch) else frozenset()

    def open(self, context: Context) -> Processor:
        from headrace.stages.processors.sql.run.opening import processor_for

        return processor_for(self.query, context)
