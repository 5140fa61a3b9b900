"""The stages that combine records: `sql`, `aggregate` and `join`."""

from __future__ import annotations

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from headrace.api.model import TimeLimit
from headrace.plugin.config import AggregateExpression, FieldName, Options, SqlQuery, WindowedConfig
from headrace.sql import relational
from headrace.sql.fields import require_distinct
from headrace.sql.queries.plans import plan_of
from headrace.sql.relational import input_name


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


class JoinedInput(Options):
    name: str = Field(min_length=1, description="One of the stage's inputs.")
    keys: list[FieldName] = Field(min_length=1, description="The fields to match, in the same order in each.")
    required: bool = Field(default=True, description="Whether a result needs a record of this input.")


class JoinedField(Options):
    name: FieldName = Field(description="The output field.")
    input: str = Field(min_length=1, description="The input that it comes from.")
    field: FieldName | None = Field(default=None, description="Its name there, if that is another.")


class Join(WindowedConfig):
    """Emits a record for each combination of records, one from each input, whose keys are equal."""

    inputs: list[JoinedInput] = Field(min_length=2, description="Each input, and its keys.")
    within: TimeLimit | None = Field(
        default=None,
        description="How far a record's time may be from that of the first required input. "
        "Without it, the join waits for the end of the run.",
    )
    nulls_match: bool = Field(default=False, description="Whether a NULL key equals a NULL key.")
    fields: list[JoinedField] = Field(
        default=[], description="The output. By default all fields, with INPUT_ before a name that is taken."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        inputs = [input_name(each.name) for each in self.inputs]
        require_distinct(inputs)
        require_distinct(each.name for each in self.fields)
        if len({len(each.keys) for each in self.inputs}) > 1:
            raise ValueError("each input needs the same number of keys")
        for each in self.fields:
            if input_name(each.input) not in inputs:
                raise ValueError(f"the field '{each.name}' comes from '{each.input}', which is not joined")
        return self

    def relational_plan(self) -> relational.Plan:
        inputs = [relational.JoinedInput(each.name, each.keys, each.required) for each in self.inputs]
        fields = [
            relational.JoinedField(each.name, each.input, each.field or each.name) for each in self.fields
        ]
        return [relational.Join(inputs, fields, within=self.within, nulls_match=self.nulls_match)]
