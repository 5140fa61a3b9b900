"""The options of `aggregate`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, model_validator

from headrace import sql
from headrace.api.model import Json
from headrace.plugin.config import (
    AggregateExpression,
    ColumnFlow,
    FieldName,
    Options,
    StateTerm,
    fields_in,
    require_distinct,
)
from headrace.plugin.context import Context
from headrace.sql.queries.plans import plan_of
from headrace.sql.queries.terms import terms_of
from headrace.sql.queries.windows import END, START
from headrace.sql.times import TIME, microseconds
from headrace.stages.timing import TimeLimit, WindowedConfig

if TYPE_CHECKING:
    from headrace.plugin.processor import Processor

_LENGTHS = {"Tumbling": ("size",), "Hopping": ("size", "slide"), "Session": ("gap",)}
_FUNCTIONS = {"Tumbling": "tumble", "Hopping": "hop", "Session": "session"}
_RECORDS = "_hr_records"


class AggregatedField(Options):
    name: FieldName = Field(description="The output field.")
    expr: AggregateExpression = Field(description="A SQL aggregate, such as sum(total).")


class TimeWindow(Options):
    type: Literal["Tumbling", "Hopping", "Session"] = Field(
        description="Back to back, overlapping, or for each group until it pauses."
    )
    size: TimeLimit | None = Field(default=None, description="Tumbling and Hopping: a window's length.")
    slide: TimeLimit | None = Field(default=None, description="Hopping: the time from one start to the next.")
    gap: TimeLimit | None = Field(default=None, description="Session: the pause that ends one.")
    time_zone: str | None = Field(
        default=None,
        description="Tumbling and Hopping: the zone that they go by, such as Europe/Berlin. By default UTC.",
    )

    @model_validator(mode="after")
    def _complete(self) -> Self:
        needed = _LENGTHS[self.type]
        if tuple(name for name in ("size", "slide", "gap") if getattr(self, name)) != needed:
            raise ValueError(f"a {self.type} window takes {' and '.join(needed)}, and no other length")
        if self.gap and self.time_zone is not None:
            raise ValueError("a Session window is the same in every zone, and takes no timeZone")
        return self

    def call(self, table: str, keys: list[str]) -> str:
        lengths = [f"to_microseconds({microseconds(getattr(self, name))})" for name in _LENGTHS[self.type]]
        zone = [] if self.time_zone is None else [sql.literal(self.time_zone)]
        return f"{_FUNCTIONS[self.type]}({', '.join([table, *lengths, *(keys if self.gap else zone)])})"


class Aggregate(WindowedConfig):
    """Emits one record for each group: of each window as it closes, or of the whole run when that ends."""

    group_by: list[FieldName] = Field(default=[], description="The fields to group by. None makes one group.")
    fields: list[AggregatedField] = Field(min_length=1, description="What to compute for each group.")
    window: TimeWindow | None = Field(default=None, description="Adds window_start and window_end.")

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        require_distinct([*self._bounds, *self.group_by, *(field.name for field in self.fields)])
        if self.window:
            plan_of(self._query(self.window))
        return self

    @property
    def _bounds(self) -> list[str]:
        return [START, END] if self.window else []

    def _query(self, window: TimeWindow) -> str:
        keys = list(map(sql.identifier, self.group_by))
        groups = ", ".join([START, END, *keys])
        fields = ", ".join(
            f"{sql.enclosed(each.expr)} AS {sql.identifier(each.name)}" for each in self.fields
        )
        named = ", ".join([START, END, *(f"{key} AS {key}" for key in keys)])
        return f"SELECT {named}, {fields} FROM {window.call(_RECORDS, keys)} GROUP BY {groups}"

    def needs_whole_run(self) -> bool:
        return self.window is None

    def why_whole_run(self) -> str:
        return "give it a window"

    def uses_time(self) -> bool:
        return self.window is not None

    def state_layout(self) -> str | None:
        return plan_of(self._query(self.window)).layout if self.window else None

    def state_terms(self, parameters: Mapping[str, Json]) -> Mapping[str, StateTerm]:
        return terms_of(plan_of(self._query(self.window)), parameters) if self.window else {}

    def keys(self) -> tuple[str, ...]:
        return tuple(self.group_by)

    def column_flow(self) -> ColumnFlow:
        def read(expression: str) -> frozenset[str]:
            return frozenset(TIME if name.lower() in self._bounds else name for name in fields_in(expression))

        assigned = {name: frozenset({TIME}) for name in self._bounds}
        assigned |= {name: frozenset({name}) for name in self.group_by}
        assigned |= {field.name: read(field.expr) for field in self.fields}
        is_zoned = self.window and self.window.time_zone
        return ColumnFlow(
            assigned=assigned,
            used=frozenset().union(*assigned.values()),
            keeps_others=False,
            copied=frozenset(self.group_by),
            types=dict.fromkeys(self._bounds, "TIMESTAMP WITH TIME ZONE" if is_zoned else "TIMESTAMP"),
            formulas=[
                (each.name, each.expr) for each in self.fields if read(each.expr) == fields_in(each.expr)
            ],
        )

    def metadata_kept(self, entering: frozenset[str]) -> frozenset[str]:
        return frozenset()

    def open(self, context: Context) -> Processor:
        from headrace.stages.processors.aggregate.whole_run import WholeRunAggregate
        from headrace.stages.processors.sql.run.opening import processor_for

        return (
            processor_for(self._query(self.window), context)
            if self.window
            else WholeRunAggregate(self, context)
        )
