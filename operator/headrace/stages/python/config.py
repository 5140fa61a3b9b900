"""The options of `python`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, field_validator, model_validator

from headrace.api.model import ObjectName, StageName
from headrace.api.plan import ERRORS, EVENTS, MAIN
from headrace.plugin.code.config import BaseCodeConfig, Outline
from headrace.plugin.code.roles import Code, Joiner
from headrace.plugin.config import Column, Connections, Dataset, FieldName
from headrace.sql.fields import require_distinct
from headrace.sql.relational import input_name
from headrace.stages.python.lookups import LookupSource
from headrace.stages.python.outline import defined_in
from headrace.stages.registry import connection_type_names

if TYPE_CHECKING:
    from headrace.plugin.context import Context


class Python(BaseCodeConfig):
    """Runs Python code on each record, batch, group or joined combination. Only an engine runs the code."""

    code: str = Field(
        min_length=1,
        json_schema_extra={"format": "python"},
        description="Defines transform(record, emit), or other hooks. Parameters are in context.parameters.",
    )
    named_lanes: list[StageName] = Field(
        default=[], alias="lanes", description="Named lanes for emit(record, LANE), in place of the main one."
    )
    reads: list[FieldName] | None = Field(
        default=None, min_length=1, description="The only fields that the code is given. By default, all."
    )
    columns: list[Column] | None = Field(
        default=None, min_length=1, description="The output fields. By default, whatever the code emits."
    )
    keep_others: bool = Field(
        default=False, description="Also keep emitted fields that columns does not name."
    )
    keep_snapshot: bool = Field(
        default=False,
        description="Keep the code's snapshot for the next run even if that reads everything again.",
    )
    required: list[str] = Field(default=[], description="For a join: inputs that must have a key.")
    optional: list[str] = Field(default=[], description="For a join: the other inputs.")
    lookups: dict[str, LookupSource] = Field(default={}, description="Tables for lookups[NAME].get(KEY).")
    used_connections: list[ObjectName] = Field(
        default=[], alias="connections", description="Connections for the code, in context.connections."
    )

    @field_validator("code")
    @classmethod
    def _is_a_stage(cls, code: str) -> str:
        defined_in(code)
        return code

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        columns = [column.name for column in self.columns or ()]
        for names in (
            self.named_lanes,
            self.reads or (),
            columns,
            map(input_name, self.required + self.optional),
        ):
            require_distinct(names)
        if reserved := {ERRORS, EVENTS}.intersection(self.named_lanes):
            raise ValueError(f"the lane '{min(reserved)}' is built in; choose another name")
        if self.outline().role is Joiner and len(self.required + self.optional) < 2:
            raise ValueError("a join needs two inputs or more; name each in required or optional")
        return self

    def outline(self) -> Outline:
        return defined_in(self.code).outline

    def instantiate(self, context: Context) -> Code[Any]:
        from headrace.stages.python.loading import load

        lookups = {name: each.open(context) for name, each in self.lookups.items()}
        return load(self.code, context.stage, {"context": context, "lookups": lookups})(self, context)

    def lanes(self) -> tuple[str, ...]:
        return tuple(self.named_lanes) or (MAIN,)

    def connections(self) -> Mapping[str, tuple[str, ...]]:
        looked_in = dict(pair for each in self.lookups.values() for pair in each.connections().items())
        return dict.fromkeys(self.used_connections, tuple(connection_type_names())) | looked_in

    def datasets(self, connections: Connections) -> list[Dataset]:
        return [each for _, source in sorted(self.lookups.items()) for each in source.datasets(connections)]

    def input_fields(self) -> Sequence[str] | None:
        return self.reads

    def output_columns(self, lane: str) -> Sequence[Column] | None:
        return self.columns

    def keeps_undeclared(self) -> bool:
        return self.keep_others

    def keeps_snapshot(self) -> bool:
        return self.keep_snapshot

    def required_inputs(self) -> Sequence[str]:
        return self.required

    def optional_inputs(self) -> Sequence[str]:
        return self.optional
