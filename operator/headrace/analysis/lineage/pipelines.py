"""Passes columns through the stages of one Job."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from headrace.analysis.graph import Graph
from headrace.analysis.lineage.columns import Column, Columns, Mark, combined, either
from headrace.analysis.lineage.flows import StageTrace
from headrace.analysis.redaction import redactions
from headrace.analysis.stages import Node
from headrace.api.errors import ERROR_FIELDS
from headrace.api.model import Json
from headrace.api.plan import Lane
from headrace.plugin.config import DestinationConfig, ProcessorConfig

# What a lane carries, by `_hr_table`. Records of no table, or of any, are under None.
Tables = Mapping[str | None, Columns]


@dataclass
class PipelineTrace:
    job: str
    graph: Graph
    parameters: Mapping[str, Json]
    # Whether error records hold what a mask covers.
    full_errors: bool
    stages: dict[str, StageTrace] = field(default_factory=dict)
    _entering: dict[str, Tables] = field(default_factory=dict)
    _leaving: dict[str, Tables] = field(default_factory=dict)

    def run(self, read: Mapping[str, Tables]) -> dict[str, Tables]:
        """From what each origin finds in its datasets, to what each destination writes."""
        for name, node in self.graph.nodes.items():
            stage = self.stages[name] = StageTrace(self.job, name, self.parameters, node.is_origin)
            lanes = {str(lane): self._lane(lane) for lane in self.graph.inputs[name]}
            if node.is_origin:
                self._leaving[name] = self._entering[name] = _begin(node, stage, read.get(name))
            else:
                self._entering[name] = _union(list(lanes.values()))
                self._leaving[name] = _through(node, stage, lanes, self._entering[name], read.get(name))
            if guards := node.guards.model:
                for columns in self._entering[name].values():
                    stage.use(guards.required_fields, guards.preconditions, columns)
        nodes = self.graph.nodes.items()
        return {
            name: self._leaving[name] for name, node in nodes if isinstance(node.config, DestinationConfig)
        }

    def _lane(self, lane: Lane) -> Tables:
        if lane.carries_data:
            return self._leaving.get(lane.stage, {})
        made = {
            name: replace(Column.beginning(Mark("Made", self.job, lane.stage, name)), name=name)
            for name in ERROR_FIELDS
        }
        if self.full_errors:
            entering = of_table(self._entering.get(lane.stage, {}), None)
            held = either([made["record"], *map(entering.get, self._covered[lane.stage])])
            made["record"] = replace(made["record"], clear=held.clear)
        return {None: Columns(made)}

    @cached_property
    def _covered(self) -> dict[str, list[str]]:
        return redactions(self.graph)


def of_table(tables: Tables, table: str | None) -> Columns:
    if table is None or table not in tables:
        return combined(list(tables.values()))
    return combined([columns for key, columns in tables.items() if key in (table, None)])


def _begin(node: Node, stage: StageTrace, found: Tables | None) -> Tables:
    flow = node.config.column_flow() if node.config else None
    if found is None:
        # It reads no dataset, so it has only what it makes, if it says what that is.
        outside = Columns(others=Column.beginning(Mark("Source", stage.job, stage.stage)))
        found = {None: Columns() if flow and flow.assigned else outside}
    return {table: stage.apply(flow, columns) for table, columns in found.items()}


def _through(
    node: Node, stage: StageTrace, lanes: Mapping[str, Tables], entering: Tables, read: Tables | None
) -> Tables:
    config = node.config
    if isinstance(config, ProcessorConfig) and (flows := config.input_flows(list(lanes))) is not None:
        sides = [(flow, of_table(lanes[lane], None)) for lane, flow in flows.items() if lane in lanes]
        return {None: stage.join(sides)}
    flow = config.column_flow() if config else None
    if flow and read and isinstance(config, ProcessorConfig) and (added := config.dataset_flow()):
        rows = (added, of_table(read, None))
        return {table: stage.join([(flow, columns), rows]) for table, columns in entering.items()}
    return {table: stage.apply(flow, columns) for table, columns in entering.items()}


def _union(lanes: Sequence[Tables]) -> Tables:
    tables = dict.fromkeys(table for lane in lanes for table in lane)
    return {table: combined([lane[table] for lane in lanes if table in lane]) for table in tables}
