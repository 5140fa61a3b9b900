"""The options of `aggregate`."""

from __future__ import annotations

from typing import Literal, Self

from pydantic import Field, model_validator

from headrace.plugin.config import AggregateExpression, FieldName, Options
from headrace.sql import relational
from headrace.sql.fields import require_distinct
from headrace.sql.queries.plans import plan_of
from headrace.stages.timing import TimeLimit, WindowedConfig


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
        self.as_window()
        return self

    def as_window(self) -> relational.Window:
        return relational.Window(
            self.type, size=self.size, slide=self.slide, gap=self.gap, time_zone=self.time_zone
        )


class Aggregate(WindowedConfig):
    """Emits one record for each group: of each window as it closes, or of the whole run when that ends."""

    group_by: list[FieldName] = Field(default=[], description="The fields to group by. None makes one group.")
    fields: list[AggregatedField] = Field(min_length=1, description="What to compute for each group.")
    window: TimeWindow | None = Field(default=None, description="Adds window_start and window_end.")

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        (aggregate,) = self.relational_plan()
        require_distinct([*aggregate.bounds, *self.group_by, *(field.name for field in self.fields)])
        if query := aggregate.windowed():
            plan_of(query.text)
        return self

    def relational_plan(self) -> list[relational.Aggregate]:
        fields = [relational.Compute(each.name, each.expr) for each in self.fields]
        return [relational.Aggregate(self.group_by, fields, self.window.as_window() if self.window else None)]
