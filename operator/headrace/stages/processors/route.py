"""The `route` stage."""

from typing import Literal

from pydantic import Field, field_validator

from headrace.api.model import StageName
from headrace.plugin.config import ColumnFlow, Expression, Options, StepsConfig, fields_in, require_distinct
from headrace.plugin.context import Context
from headrace.plugin.steps import Branch, Failure, Fields, Keep, Step

DEFAULT = "default"


class RouteLane(Options):
    name: StageName = Field(description="Read as STAGE.NAME.")
    where: Expression = Field(description="A SQL condition.")

    @field_validator("name")
    @classmethod
    def _not_reserved(cls, name: str) -> str:
        if name in (DEFAULT, "errors", "events"):
            raise ValueError(f"the lane '{name}' is built in; choose another name")
        return name


class Route(StepsConfig):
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

    def lanes(self) -> tuple[str, ...]:
        return (*(lane.name for lane in self.routes), DEFAULT)

    def optional_lanes(self) -> tuple[str, ...]:
        return (DEFAULT,) if _match_everything([lane.where for lane in self.routes]) else ()

    def column_flow(self) -> ColumnFlow:
        conditions = [lane.where for lane in self.routes]
        return ColumnFlow(used=fields_in(*conditions), conditions=conditions)

    def steps(self, fields: Fields, context: Context) -> list[Step]:
        lanes = tuple(
            (lane.name, Keep(lane.where, Failure.of_expression(lane.where))) for lane in self.routes
        )
        return [Branch(lanes, DEFAULT, first_match_only=self.match == "First")]


def _match_everything(conditions: list[str]) -> bool:
    """Only where that is certain. `a > 1` and `a <= 1` are not, since NULL matches neither."""
    from headrace.sql.expressions import InvalidSqlError, parse, render

    try:
        trees = [parse(each) for each in conditions]
        spelt = {render(tree) for tree in trees}
        opposites = ["true", *(f"({each}) IS NOT TRUE" for each in spelt)]
        opposites += [
            f"({render(tree['children'][0])}) IS NOT NULL"
            for tree in trees
            if tree["type"] == "OPERATOR_IS_NULL"
        ]
        return any(render(parse(each)) in spelt for each in opposites)
    except InvalidSqlError:
        return False
