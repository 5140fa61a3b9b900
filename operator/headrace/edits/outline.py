"""One version of a pipeline, as far as is needed to compare it with another."""

import json
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from headrace.api.model import Json
from headrace.api.plan import Lane
from headrace.plugin.config import OriginConfig, ProcessorConfig, StageConfig
from headrace.plugin.flows import flows_by_input, flows_in_any_table, stage_flows
from headrace.sql.flow import ColumnFlow, Parts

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

    def parts(self, table: str | None) -> list[tuple[Lane | None, Parts]]:
        """What becomes of the fields of each input. An origin's own is None."""
        if self._by_input is not None:
            return [(lane, [flow]) for lane, flow in self._by_input.items()]
        if table not in self._by_table:
            self._by_table[table] = stage_flows(self.config, table)
        lanes: Sequence[Lane | None] = self.inputs or [None]
        return [(lane, self._by_table[table]) for lane in lanes]

    def flows(self, table: str | None) -> list[tuple[Lane | None, ColumnFlow | None]]:
        """Each of those parts, for questions to which their order does not matter."""
        return [(lane, flow) for lane, parts in self.parts(table) for flow in parts]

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
    def _by_input(self) -> Mapping[Lane, ColumnFlow | None] | None:
        lanes = {str(lane).rpartition("/")[2]: lane for lane in self.inputs}
        flows = flows_by_input(self.config, list(lanes))
        return None if flows is None else {lanes[name]: flow for name, flow in flows.items()}

    @cached_property
    def _by_table(self) -> dict[str | None, Parts]:
        return {}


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
    flows = (flow for each in stages for flow in flows_in_any_table(each.config) if flow)
    return [None, *sorted(read | {cover.table for flow in flows for cover in flow.covers if cover.table})]
