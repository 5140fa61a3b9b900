"""Each stage of a pipeline on its own: its type, its options and its guards, with parameters filled in."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from headrace.analysis.issues import Steps, below, issue, listed
from headrace.analysis.options import Resolved, resolve_options
from headrace.analysis.rules.plans import plan_problem
from headrace.api.installed import BrokenPluginError
from headrace.api.model import Json
from headrace.api.pipeline import UNSUPPORTED, Issue, Stage
from headrace.api.wording import did_you_mean
from headrace.plugin.config import (
    DestinationConfig,
    Expression,
    FieldName,
    Options,
    OriginConfig,
    ProcessorConfig,
    StageConfig,
)
from headrace.sql.flow import ColumnFlow
from headrace.stages.registry import stage_type, stage_type_names

_FIXED_LANES = (StageConfig.lanes, OriginConfig.lanes, DestinationConfig.lanes)


class Guards(Options):
    """What any stage may demand of the records that enter it."""

    required_fields: list[FieldName] = []
    preconditions: list[Expression] = []
    run_if: Expression | None = None


@dataclass(frozen=True)
class Node:
    """A stage, and as much as is known of it. Checks say nothing where that is too little."""

    index: int
    stage: Stage
    kind: type[StageConfig] | None
    resolved: Resolved[StageConfig]
    guards: Resolved[Guards]

    @property
    def name(self) -> str:
        return self.stage.name

    @property
    def config(self) -> StageConfig | None:
        return self.resolved.model

    @property
    def is_origin(self) -> bool:
        return self.kind is not None and issubclass(self.kind, OriginConfig)

    def lanes(self) -> tuple[str, ...] | None:
        """Its lanes besides `errors`. Most types have the same ones whatever their options are."""
        if self.config is not None:
            return self.config.lanes()
        if self.kind is not None and self.kind.lanes in _FIXED_LANES:
            return self.kind.model_construct().lanes()
        return None

    def flow(self) -> ColumnFlow | None:
        return self.config.column_flow() if isinstance(self.config, ProcessorConfig) else None

    def issue(
        self, code: str, steps: Steps, message: str, severity: Literal["Error", "Warning"] = "Error"
    ) -> Issue:
        return self._placed(issue(code, steps, message, severity))

    def own_issues(self) -> list[Issue]:
        return [self._placed(each) for each in (*self.resolved.issues, *self.guards.issues)]

    def _placed(self, found: Issue) -> Issue:
        return below(("spec", "stages", self.index), found, f"stage '{self.name}': ")


def resolve_stage(index: int, stage: Stage, values: Mapping[str, Json]) -> Node:
    written = {"requiredFields": stage.required_fields, "preconditions": stage.preconditions}
    condition = {"runIf": stage.run_if} if stage.run_if else {}
    guards = resolve_options(Guards, {**written, **condition}, values, ())
    kind = _gap(stage) if stage.type == UNSUPPORTED else find_stage_type(stage.type)
    if isinstance(kind, Issue):
        return Node(index, stage, None, Resolved(None, stage.config, [kind]), guards)
    resolved = resolve_options(kind, stage.config, values, ("config",))
    if isinstance(resolved.model, ProcessorConfig) and (problem := plan_problem(resolved.model)):
        message = f"the type '{stage.type}' makes no valid relational plan of these options: {problem}"
        resolved = Resolved(None, resolved.options, [issue("InvalidPlan", ("config",), message)])
    return Node(index, stage, kind, resolved, guards)


def _gap(stage: Stage) -> Issue:
    reason = stage.config.get("reason", "no reason is given")
    return issue("Unsupported", ("type",), f"the import left a gap here: {reason}")


def find_stage_type(name: str) -> type[StageConfig] | Issue:
    try:
        return stage_type(name)
    except BrokenPluginError as error:
        return issue(error.reason, ("type",), str(error))
    except KeyError:
        known = stage_type_names()
        hint = did_you_mean(name, known) or f"; the types are {listed(known)}"
        return issue("UnknownType", ("type",), f"unknown type '{name}'{hint}")
