"""The options of `join`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Self

from pydantic import Field, model_validator

from headrace.api.model import Json
from headrace.plugin.config import ColumnFlow, FieldName, Options, StateTerm, input_name, require_distinct
from headrace.plugin.context import Context
from headrace.sql.metadata import TIME
from headrace.sql.queries.plans import join_layout
from headrace.sql.queries.terms import REACH, UNMATCHED
from headrace.sql.times import microseconds
from headrace.stages.timing import TimeLimit, WindowedConfig

if TYPE_CHECKING:
    from headrace.plugin.processor import Processor


class JoinedInput(Options):
    name: str = Field(min_length=1, description="One of the stage's inputs.")
    keys: list[FieldName] = Field(min_length=1, description="The fields to match, in the same order in each.")
    required: bool = Field(default=True, description="Whether a result needs a record of this input.")


class JoinedField(Options):
    name: FieldName = Field(description="The output field.")
    input: str = Field(min_length=1, description="The input that it comes from.")
    field: FieldName | None = Field(default=None, description="Its name there, if that is another.")

    @property
    def source(self) -> str:
        return self.field or self.name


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
        require_distinct(self.named_inputs())
        require_distinct(each.name for each in self.fields)
        if len({len(each.keys) for each in self.inputs}) > 1:
            raise ValueError("each input needs the same number of keys")
        for each in self.fields:
            if input_name(each.input) not in self.named_inputs():
                raise ValueError(f"the field '{each.name}' comes from '{each.input}', which is not joined")
        return self

    def named_inputs(self) -> tuple[str, ...]:
        return tuple(input_name(each.name) for each in self.inputs)

    def keys(self) -> tuple[str, ...]:
        alike = zip(*(each.keys for each in self.inputs), strict=True)
        return tuple(names[0] for names in alike if len({name.lower() for name in names}) == 1)

    def uses_time(self) -> bool:
        return self.within is not None

    def needs_whole_run(self) -> bool:
        return self.within is None

    def why_whole_run(self) -> str:
        return "set within, so that it may forget old records; or, for a table, use a lookup stage"

    def state_layout(self) -> str | None:
        return join_layout(self.named_inputs()) if self.within else None

    def state_terms(self, parameters: Mapping[str, Json]) -> Mapping[str, StateTerm]:
        span = microseconds(self.within or "0s")
        decided = [f"{span} {self.nulls_match} {each.model_dump_json()}" for each in self.inputs]
        is_inner = all(each.required for each in self.inputs)
        return {REACH: span, UNMATCHED: frozenset(() if is_inner else decided)}

    def input_flows(self, lanes: Sequence[str]) -> Mapping[str, ColumnFlow]:
        named = {input_name(lane): lane for lane in lanes}
        return {lane: self._flow(each) for each in self.inputs if (lane := named.get(input_name(each.name)))}

    def _flow(self, side: JoinedInput) -> ColumnFlow:
        own = {
            each.name: each.source for each in self.fields if input_name(each.input) == input_name(side.name)
        }
        return ColumnFlow(
            assigned={name: frozenset({source}) for name, source in own.items()},
            used=frozenset([*side.keys, *own.values()]),
            keeps_others=not self.fields,
            copied=frozenset(own),
        )

    def metadata_kept(self, entering: frozenset[str]) -> frozenset[str]:
        return entering & {TIME}

    def open(self, context: Context) -> Processor:
        from headrace.stages.processors.join.statement import joiner

        return joiner(self, context)
