"""Passes columns through the stages of one Job, table by table.

An origin's tables are kept apart up to a stage that joins them, since a mask, an exclusion or a route may be
for one of them only. A pattern such as `public.*` counts as one table, beside any that a mask singles out.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations

from headrace.analysis.graph import Graph
from headrace.analysis.lineage.columns import Column, Columns, Mark, combined, either
from headrace.analysis.lineage.flows import StageTrace
from headrace.analysis.lineage.names import evaluated
from headrace.analysis.redaction import redactions
from headrace.analysis.stages import Node
from headrace.api.errors import ERROR_FIELDS
from headrace.api.model import Json
from headrace.api.plan import Lane
from headrace.plugin.config import (
    DestinationConfig,
    OriginConfig,
    ProcessorConfig,
    StageConfig,
    operations_in,
    plan_in,
)
from headrace.plugin.flows import flows_by_input, stage_flows, time_fields
from headrace.sql import relational
from headrace.sql.expressions import struct_members
from headrace.sql.fields import lowered
from headrace.sql.flow import ColumnFlow, fields_in
from headrace.sql.metadata import TABLE
from headrace.sql.relational import input_name

# What a lane carries, by `_hr_table` or a pattern of it. Records of no table, or of any, are under None.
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
    # For each origin with an `eventTime`, what that is made from.
    _times: dict[str, Column] = field(default_factory=dict)

    def run(self, read: Mapping[str, Tables]) -> dict[str, Tables]:
        """From what each origin finds in its datasets, to what each destination writes."""
        origins = self.graph.origins()
        for name, node in self.graph.nodes.items():
            lanes = {str(lane): self._lane(lane) for lane in self.graph.inputs[name]}
            entering = _union(list(lanes.values()))
            times = [self._times[each] for each in sorted(origins[name]) if each in self._times]
            stage = self.stages[name] = StageTrace(
                self.job,
                name,
                self.parameters,
                node.is_origin,
                adds_values=not plan_in(node.config),
                has_many_tables=len(entering) > 1 or any(map(_is_pattern, entering)),
                time=either(times) if times else None,
                mask_keys={x.name.lower(): x.connection for x in operations_in(node.config, relational.Mask)},
            )
            if node.is_origin:
                self._leaving[name] = self._entering[name] = self._begin(node, stage, read.get(name))
            else:
                self._entering[name] = entering
                self._leaving[name] = _through(node, stage, lanes, entering, read.get(name))
            above = (self.stages.get(lane.stage) for lane in self.graph.inputs[name])
            stage.recipe = hash((repr((_essence(node), self.parameters)), *(x and x.recipe for x in above)))
            if any(not each.keys for each in operations_in(node.config, relational.Distinct)):
                stage.swallowed += entering.values()
            stage.in_the_way += [x for each in entering.values() for x in _in_the_way(node.config, each)]
            if guards := node.guards.model:
                for columns in self._entering[name].values():
                    stage.use(guards.required_fields, guards.preconditions, columns)
        nodes = self.graph.nodes.items()
        return {
            name: self._leaving[name] for name, node in nodes if isinstance(node.config, DestinationConfig)
        }

    def _begin(self, node: Node, stage: StageTrace, found: Tables | None) -> Tables:
        config = node.config
        if found is None:
            # It reads no dataset, so it has only what it makes, if it says what that is.
            flow = config.column_flow() if config else None
            outside = Columns(others=Column.beginning(Mark("Source", stage.job, stage.stage)))
            found = {None: Columns() if flow and flow.assigned else outside}
        if not isinstance(config, OriginConfig):
            return {table: stage.apply(None, columns) for table, columns in found.items()}
        tables = dict.fromkeys(self._unnamed_tables(config, found), found[None]) if None in found else {}
        tables |= {table: columns for table, columns in found.items() if table or not tables}
        leaving = {
            table: stage.apply(
                config.table_flow(table) if config.may_read(table) else config.column_flow(), columns
            )
            for table, columns in tables.items()
        }
        if names := time_fields(config):
            self._times[node.name] = either([of_table(leaving, None).get(each) for each in sorted(names)])
        return leaving

    def _unnamed_tables(self, config: OriginConfig, found: Tables) -> list[str | None]:
        """Of the datasets that name no table: the origin's entries, and what masks single out of them."""
        listed = (each for each in config.table_names() if config.may_read(each))
        patterns = [each for each in listed if _is_pattern(each) or len(found) == 1]
        masks = (x for node in self.graph.nodes.values() for x in operations_in(node.config, relational.Mask))
        singled = (
            x.table for x in masks if any(map(_is_pattern, patterns)) and x.table and config.may_read(x.table)
        )
        named = {each.lower() for each in found if each}
        return [each for each in dict.fromkeys([*patterns, *singled]) if each.lower() not in named]

    def _lane(self, lane: Lane) -> Tables:
        if lane.carries_data:
            config, leaving = self.graph.nodes[lane.stage].config, self._leaving.get(lane.stage, {})
            taken = {table: each for table, each in leaving.items() if _may_take(config, lane.name, table)}
            return taken or leaving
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


def _essence(node: Node) -> object:
    """Where and when an origin reads has no bearing on what it does to the columns that it finds."""
    if not isinstance(config := node.config, OriginConfig):
        return node.stage
    tables: Sequence[str | None] = config.table_names() or [None]
    scans = [config.table_scan(each) for each in tables]
    return (node.stage.type, scans) if all(scans) else node.stage


def of_table(tables: Tables, table: str | None) -> Columns:
    if table is None or table not in tables:
        return combined(list(tables.values()))
    return combined([columns for key, columns in tables.items() if key in (table, None)])


def _is_pattern(table: str | None) -> bool:
    return table is not None and ("*" in table or "?" in table)


def _may_take(config: StageConfig | None, lane: str, table: str | None) -> bool:
    """False where conditions on `_hr_table` alone keep all records of a table from a lane."""
    if table is None or _is_pattern(table):
        return True

    def result(condition: str) -> bool | None:
        found = evaluated(condition, TABLE, (table,)) if fields_in(condition) == {TABLE} else None
        return None if found is None else found[table] == "true"

    if any(result(each.where) is False for each in operations_in(config, relational.Filter)):
        return False
    for route in operations_in(config, relational.Route):
        is_taken = False
        for name, condition in route.lanes:
            if name == lane:
                return result(condition) is not False and not (is_taken and route.first_match_only)
            is_taken |= bool(result(condition))
        return not is_taken
    return True


def _through(
    node: Node, stage: StageTrace, lanes: Mapping[str, Tables], entering: Tables, read: Tables | None
) -> Tables:
    config = node.config
    if (flows := flows_by_input(config, list(lanes))) is not None:
        sides = {lane: (flow, of_table(lanes[lane], None)) for lane, flow in flows.items()}
        inputs = {lane: each for lane, (_, each) in sides.items()}
        for join in operations_in(config, relational.Join):
            stage.rivals += _rivals(join, {input_name(lane): each for lane, each in inputs.items()})
            stage.refuses_rivals = False
        return {None: stage.join(sides, _owners(config, inputs))}
    for query in operations_in(config, relational.Query):
        stage.taken_whole += [_in_reach(query, each) for each in entering.values()]
    if (
        isinstance(config, ProcessorConfig)
        and (added := config.dataset_flow())
        and (flow := config.column_flow())
    ):
        # Rows that are in no dataset come from the stage itself.
        own = Columns(others=Column.beginning(Mark("Made", stage.job, stage.stage)))
        rows = (added, stage.apply(config.dataset_scan().flow(), of_table(read, None)) if read else own)
        if added.keeps_others:
            stage.rivals += (each for columns in entering.values() for each in _lookup_rivals(columns, *rows))
        return {table: stage.look_up(flow, columns, rows) for table, columns in entering.items()}
    return {table: _in_parts(config, stage, table, columns) for table, columns in entering.items()}


def _owners(config: StageConfig | None, inputs: Mapping[str, Columns]) -> dict[str, str]:
    """For a stage that puts its inputs side by side: the one that a name is known to come from."""
    from headrace.plugin.select_flows import stacks_inputs

    match plan_in(config):
        case [relational.Join() as join]:
            first, shared = input_name(join.inputs[0].name), lowered(join.shared_keys)
        case [relational.Query(text)] if not stacks_inputs(text):
            first, shared = "", frozenset()
        case _:
            return {}
    found = {}
    for lane, columns in inputs.items():
        others = [each for other, each in inputs.items() if other != lane]
        for name in filter(columns.has, columns.known.keys() - shared):
            # An input that does not list its columns is taken to lack one that a stage makes.
            is_made = not any(each.name == name for each in columns.get(name).marks("Source"))
            if input_name(lane) == first or (is_made and not any(name in each.known for each in others)):
                found[name] = lane
    return dict(sorted(found.items()))


def _in_reach(query: relational.Query, entering: Columns) -> Columns:
    """The columns that may matter to a query that cannot be traced."""
    from headrace.plugin.select_flows import names_in_query

    names = names_in_query(query.text)
    return (
        entering if names is None else Columns({x: each for x, each in entering.known.items() if x in names})
    )


def _lookup_rivals(
    records: Columns, added: ColumnFlow, rows: Columns
) -> Iterator[tuple[Columns, Columns, str]]:
    """Unless it lists its fields, a lookup fails on a column that the records have too, but for its keys."""
    for one, other in ((records, rows), (rows, records)):
        yield from ((one, other, name) for name in one.known if name not in lowered(added.dropped))


def _rivals(join: relational.Join, sides: Mapping[str, Columns]) -> Iterator[tuple[Columns, Columns, str]]:
    """Unless it lists its fields, the first input that has a name keeps it."""
    for first, later in () if join.fields else combinations(join.inputs, 2):
        one, other = (sides.get(input_name(each.name), Columns()) for each in (first, later))
        yield from ((one, other, name) for name in one.known if name not in lowered(first.keys))


def _in_parts(config: StageConfig | None, stage: StageTrace, table: str | None, columns: Columns) -> Columns:
    # Of the operations on single records, only these have no flow.
    renamings = iter(operations_in(config, relational.RenameAll))
    for flow in stage_flows(config, table):
        renaming = None if flow else next(renamings, None)
        columns = stage.rename_all(renaming.expr, columns) if renaming else stage.apply(flow, columns, table)
    return columns


def _in_the_way(config: StageConfig | None, entering: Columns) -> list[Column]:
    """The columns whose names a stage gives to others. It fails rather than overwrite one."""
    lookups = (each for each in operations_in(config, relational.Lookup) if each.adds_all)
    names = {each.name for lookup in lookups for each in lookup.fields}
    for flatten in operations_in(config, relational.Flatten):
        for struct in map(entering.get, flatten.fields or entering.known):
            prefix = f"{struct.name}{flatten.separator}".lower()
            if struct.type:
                names |= {prefix + member for member, _ in struct_members(struct.type)}
            else:
                names |= {each for each in entering.known if each.startswith(prefix) and flatten.fields}
    names -= {each.name for each in operations_in(config, relational.Drop)}
    return [] if any(operations_in(config, relational.Project)) else [entering.get(x) for x in sorted(names)]


def _union(lanes: Sequence[Tables]) -> Tables:
    tables = dict.fromkeys(table for lane in lanes for table in lane)
    return {table: combined([lane[table] for lane in lanes if table in lane]) for table in tables}
