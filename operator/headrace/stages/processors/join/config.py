"""The options of `join`."""

from __future__ import annotations

from typing import Self

from pydantic import Field, model_validator

from headrace.plugin.config import FieldName, Options
from headrace.sql import relational
from headrace.sql.fields import require_distinct
from headrace.sql.relational import input_name
from headrace.stages.timing import TimeLimit, WindowedConfig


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
