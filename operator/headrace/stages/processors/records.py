"""The stages that choose which records go on, and where: `filter`, `route` and `dedupe`."""

from __future__ import annotations

from typing import Literal

from pydantic import Field, field_validator

from headrace.api.model import StageName, TimeLimit
from headrace.plugin.config import Expression, FieldName, Options, ProcessorConfig
from headrace.sql import relational
from headrace.sql.fields import require_distinct


class Filter(ProcessorConfig):
    """Keeps the records for which a condition is true."""

    where: Expression = Field(description="A SQL condition. NULL drops the record, as false does.")

    def relational_plan(self) -> relational.Plan:
        return [relational.Filter(self.where)]


class RouteLane(Options):
    name: StageName = Field(description="Read as STAGE.NAME.")
    where: Expression = Field(description="A SQL condition.")

    @field_validator("name")
    @classmethod
    def _not_reserved(cls, name: str) -> str:
        if name in (relational.DEFAULT, "errors", "events"):
            raise ValueError(f"the lane '{name}' is built in; choose another name")
        return name


class Route(ProcessorConfig):
    """Sends each record to the lanes whose condition is true, and to `default` when none is."""

    routes: list[RouteLane] = Field(alias="lanes", min_length=1, description="The named lanes.")
    match: Literal["All", "First"] = Field(
        default="All", description="Whether a record goes to every matching lane or only to the first."
    )

    @field_validator("routes")
    @classmethod
    def _distinct(cls, lanes: list[RouteLane]) -> list[RouteLane]:
        require_distinct(lane.name for lane in lanes)
        return lanes

    def relational_plan(self) -> relational.Plan:
        lanes = [(lane.name, lane.where) for lane in self.routes]
        return [relational.Route(lanes, first_match_only=self.match == "First")]


class Dedupe(ProcessorConfig):
    """Passes on the first record with each key, and sends the others to the lane `duplicates`."""

    compared: list[FieldName] = Field(
        default=[], alias="keys", description="The fields to compare. None compares all of them."
    )
    within: TimeLimit | None = Field(
        default=None,
        description="A duplicate's time is at most this far from that of the record that passed.",
    )
    count: int | None = Field(default=None, ge=1, description="Remember only this many records that passed.")
    nulls_match: bool = Field(default=False, description="Whether a NULL in a key equals a NULL.")

    def relational_plan(self) -> relational.Plan:
        return [
            relational.Distinct(
                self.compared, within=self.within, count=self.count, nulls_match=self.nulls_match
            )
        ]
