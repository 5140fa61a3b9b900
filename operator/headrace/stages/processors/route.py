"""The `route` stage."""

from typing import Literal

from pydantic import Field, field_validator

from headrace.api.model import StageName
from headrace.plugin.config import Expression, Options, ProcessorConfig
from headrace.sql import relational
from headrace.sql.fields import require_distinct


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
