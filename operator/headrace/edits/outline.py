"""One version of a pipeline, as far as is needed to compare it with another."""

import json
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from headrace.api.model import Json
from headrace.api.plan import Lane
from headrace.plugin.config import OriginConfig, ProcessorConfig, StageConfig
from headrace.sql.flow import ColumnFlow

_PARAMETER = re.compile(r"getvariable\('([^']*)'\)")
_TRY = re.compile(r"\bTRY_(?=CAST\b)", re.IGNORECASE)


@dataclass(frozen=True)
class OutlinedStage:
    # In an outline of several Jobs, it is JOB/STAGE, and an origin's inputs are those who write its data.
    name: str
    inputs: Sequence[Lane]
    # None if its options cannot be read.
    config: StageConfig | None
    # Changes with its type and options, but not from run to run.
    digest: str
    parameters: Mapping[str, Json] = field(default_factory=dict)
    run_if: str | None = None
    # What its error records leave out. None if they hold everything.
    redact: Container[str] | None = ()

    @property
    def is_origin(self) -> bool:
        return isinstance(self.config, OriginConfig) or not self.inputs

    def flow(self, lane: Lane | None, table: str | None) -> ColumnFlow | None:
        """What becomes of the fields of one input."""
        if isinstance(self.config, OriginConfig):
            return self.config.table_flow(table)
        return self._flows.get(lane) if lane else None

    def flows(self, table: str | None) -> list[tuple[Lane | None, ColumnFlow | None]]:
        lanes: Sequence[Lane | None] = self.inputs or [None]
        return [(lane, self.flow(lane, table)) for lane in lanes]

    def code(self, table: str | None) -> str:
        """Stands for what it does, where no flow says that."""
        query = self.config.table_query(table) if isinstance(self.config, OriginConfig) else None
        return self.meaning(query) if query else self.digest

    @property
    def looks_up(self) -> bool:
        """Whether the fields that it adds come from a dataset, and not from those that it uses."""
        return isinstance(self.config, ProcessorConfig) and self.config.dataset_flow() is not None

    def meaning(self, sql: str) -> str:
        """The same for texts that give the same values, as far as a glance can tell."""

        def value(found: re.Match[str]) -> str:
            is_lasting = found[1] in self.parameters and not found[1].startswith("run.")
            return json.dumps(self.parameters[found[1]]) if is_lasting else found[0]

        return _PARAMETER.sub(value, " ".join(_TRY.sub("", sql).split()))

    @cached_property
    def _flows(self) -> Mapping[Lane, ColumnFlow | None]:
        config, lanes = self.config, {str(lane).rpartition("/")[2]: lane for lane in self.inputs}
        if isinstance(config, ProcessorConfig) and (flows := config.input_flows(list(lanes))) is not None:
            return {lane: flows.get(name, ColumnFlow(keeps_others=False)) for name, lane in lanes.items()}
        return dict.fromkeys(self.inputs, config.column_flow() if config else None)


# By name, each after all that it reads.
Outline = Mapping[str, OutlinedStage]


def upstream(outline: Outline, names: Iterable[str]) -> Outline:
    """These stages, and all whose records can reach them."""
    wanted = set(names)
    for name, stage in reversed(list(outline.items())):
        if name in wanted:
            wanted.update(lane.stage for lane in stage.inputs)
    return {name: stage for name, stage in outline.items() if name in wanted}


def downstream(outline: Outline, start: str) -> Outline:
    """The stages that the records of one can reach."""
    found: dict[str, OutlinedStage] = {}
    for name, stage in outline.items():
        if any(lane.stage == start or lane.stage in found for lane in stage.inputs):
            found[name] = stage
    return found


def reads(outline: Outline, table: str | None) -> bool:
    configs = (each.config for each in outline.values() if not each.inputs)
    return any(not isinstance(each, OriginConfig) or each.may_read(table) for each in configs)


def tables_told_apart(*outlines: Outline) -> list[str | None]:
    """The names and patterns that origins and masks treat in a way of their own. None is any other."""
    stages = [stage for outline in outlines for stage in outline.values()]
    read = {
        name for each in stages if isinstance(each.config, OriginConfig) for name in each.config.table_names()
    }
    flows = (flow for each in stages for _, flow in each.flows(None) if flow)
    return [None, *sorted(read | {cover.table for flow in flows for cover in flow.covers if cover.table})]
