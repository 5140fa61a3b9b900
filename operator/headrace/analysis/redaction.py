"""Which fields an error record must leave out, so that it does not get around a mask or a drop.

Each stage that hides fields is followed in both directions. Backwards, to the fields that they are made
from. Then forwards from there, along every lane but its own output, to the fields that are made of those.
What comes out of a stage that cannot say how it makes its fields is suspect, and is left out too, unless
the pipeline publishes that very field anyway.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from operator import or_

from headrace.analysis.graph import Graph
from headrace.analysis.stages import Node
from headrace.api.plan import Lane
from headrace.plugin.config import DestinationConfig, OriginConfig, ProcessorConfig, operations_in
from headrace.plugin.hiding import FieldSet, hidden_by
from headrace.sql import relational
from headrace.sql.flow import ColumnFlow, fields_in
from headrace.sql.metadata import METADATA_FIELDS
from headrace.sql.times import TIME

_NOTHING = FieldSet()
_EVERYTHING = ~_NOTHING
# It holds the fields that the names of folders give.
_SOURCE = FieldSet.of(["_hr_source"])


@dataclass(frozen=True)
class _Stage:
    node: Node
    # What it makes of each input. None if that cannot be known.
    flows: Mapping[Lane, ColumnFlow] | None
    # Whether it sets inputs side by side, and so equates their keys and renames fields that clash.
    joins: bool = False


def redactions(graph: Graph) -> dict[str, list[str]]:
    """For each stage, the fields to leave out, as `FieldSet.dump` gives them."""
    covered = dict.fromkeys(graph.nodes, _NOTHING)
    hidings = [(name, *each) for name, node in graph.nodes.items() for each in _hidden_by(node)]
    stages = {name: _described(node, graph.inputs[name]) for name, node in graph.nodes.items() if hidings}
    for hider, fields, is_mask in hidings:
        sources = _sources(graph, stages, hider, fields, is_mask=is_mask)
        published = _published(graph, stages, hider, sources)
        if not is_mask:
            # To drop a working field says nothing of the published ones that went into it.
            sources = {name: each - published[name] for name, each in sources.items()}
        for name, (certain, suspect) in _copies(graph, stages, hider, sources).items():
            covered[name] |= certain | (suspect - published.get(name, _NOTHING))
    return {name: fields.dump() for name, fields in covered.items()}


def _hidden_by(node: Node) -> Iterator[tuple[FieldSet, bool]]:
    if (flow := node.flow()) and flow.masked:
        yield FieldSet.of(flow.masked), True
    hidden = hidden_by(node.config)
    if flow is None and operations_in(node.config, relational.Mask):
        yield _EVERYTHING, True
    if dropped := [each.name for each in hidden if each.is_dropped]:
        yield FieldSet.of(dropped), False
    if operations_in(node.config, relational.Project):
        kept = (name for sources in flow.assigned.values() for name in sources) if flow else ()
        yield ~FieldSet.of([*kept, *METADATA_FIELDS]), False


def _described(node: Node, lanes: list[Lane]) -> _Stage:
    config = node.config
    if isinstance(config, ProcessorConfig) and (flows := config.input_flows(list(map(str, lanes)))):
        is_known = all(str(lane) in flows for lane in lanes)
        return _Stage(node, {lane: flows[str(lane)] for lane in lanes} if is_known else None, joins=True)
    flow = config.column_flow() if config else None
    return _Stage(node, dict.fromkeys(lanes, flow) if flow and not flow.reads_any else None)


def _sources(
    graph: Graph, stages: Mapping[str, _Stage], hider: str, fields: FieldSet, *, is_mask: bool
) -> dict[str, FieldSet]:
    """For the hider and each stage above it, the input fields that may go into the hidden ones."""
    wanted: dict[str, FieldSet] = {}
    found: dict[str, FieldSet] = {}
    for name in (each for each in reversed(graph.nodes) if each == hider or each in wanted):
        if name == hider:
            found[name] = fields
        elif (
            not is_mask and stages[name].flows is None and _are_made_above(graph, stages, name, wanted[name])
        ):
            # Working fields that are dropped again only pass through this stage.
            found[name] = wanted[name]
        else:
            found[name] = _made_from(stages[name], wanted[name])
        for lane in (each for each in graph.inputs[name] if each.carries_data or is_mask):
            wanted[lane.stage] = wanted.get(lane.stage, _NOTHING) | found[name]
    return found


def _are_made_above(graph: Graph, stages: Mapping[str, _Stage], name: str, fields: FieldSet) -> bool:
    """Whether the stages in a row above this one compute all of these fields, and pass them on."""
    # Each step goes to an earlier stage, unless the pipeline is invalid and has a cycle.
    while fields and not (fields.inverted or graph.cycles) and len(lanes := graph.inputs[name]) == 1:
        name = lanes[0].stage
        flows = list((stages[name].flows or {}).values())
        if len(flows) != 1:
            return False
        new = (field for field, _ in flows[0].formulas if field not in FieldSet.of(flows[0].used))
        fields -= FieldSet.of(new)
        if fields - _unchanged(flows[0], fields):
            return False
    return not fields


def _made_from(stage: _Stage, outputs: FieldSet) -> FieldSet:
    config = stage.node.config
    if isinstance(config, OriginConfig):
        return outputs | FieldSet.of(_time_fields(config) if TIME in outputs.names else ())
    if stage.flows is None:
        return _EVERYTHING
    flows = stage.flows.values()
    if outputs.inverted and not any(flow.keeps_others for flow in flows):
        outputs = FieldSet.of(name for flow in flows for name in flow.assigned)
    made = [name for flow in flows for name in flow.assigned if name in outputs]
    inputs = outputs | FieldSet.of(
        source for flow in flows for name in made for source in flow.assigned.get(name, ())
    )
    if outputs.inverted or outputs - FieldSet.of(made):
        inputs |= FieldSet.of(name for flow in flows for name in flow.unpacked)
    if stage.joins and not inputs.inverted:
        inputs |= FieldSet.of(each for name in outputs.names for each in _names_before_a_clash(name, stage))
        if len(flows) > 1 and any(name in inputs for flow in flows for name in flow.used):
            inputs |= FieldSet.of(name for flow in flows for name in _only_compared(flow))
    return inputs


def _names_before_a_clash(name: str, stage: _Stage) -> Iterator[str]:
    yield re.sub(r"_\d+$", "", name)
    for lane in stage.flows or ():
        yield name.removeprefix(re.sub("[-.]", "_", f"{lane}_".lower()))


def _only_compared(flow: ColumnFlow) -> frozenset[str]:
    return (flow.used | flow.dropped).difference(*flow.assigned.values())


def _time_fields(config: OriginConfig) -> Collection[str]:
    if (time := config.event_time) is None:
        return ()
    return [time.field] if time.field else fields_in(time.expr) if time.expr else ()


def _copies(
    graph: Graph, stages: Mapping[str, _Stage], hider: str, sources: Mapping[str, FieldSet]
) -> dict[str, tuple[FieldSet, FieldSet]]:
    """For each stage, the input fields that are made of a hidden value, and those that may be."""
    entering: dict[str, tuple[FieldSet, FieldSet]] = {}
    leaving: defaultdict[str, tuple[FieldSet, FieldSet]] = defaultdict(lambda: (_NOTHING, _NOTHING))
    for name, stage in stages.items():
        own = sources.get(name, _NOTHING)
        arriving = [leaving[lane.stage] for lane in graph.inputs[name] if lane.carries_data]
        certain = _union(each for each, _ in arriving) | (_NOTHING if own.inverted else own)
        suspect = _union(each for _, each in arriving) | (own if own.inverted else _NOTHING)
        if isinstance(config := stage.node.config, OriginConfig):
            certain |= FieldSet.of([TIME] if any(each in own for each in _time_fields(config)) else ())
            leaving[name] = (certain | _SOURCE if own else certain), suspect
        elif name != hider and (certain or suspect):
            leaving[name] = _made_of(stage, certain, suspect)
        entering[name] = (certain - _SOURCE) | own, suspect
    return entering


def _made_of(stage: _Stage, certain: FieldSet, suspect: FieldSet) -> tuple[FieldSet, FieldSet]:
    if stage.flows is None:
        return certain, _EVERYTHING
    flows = stage.flows.values()
    after = _union(_derived(flow, certain) for flow in flows)
    doubtful = _union(_derived(flow, suspect) for flow in flows)
    unpacks = any(name in certain or name in suspect for flow in flows for name in flow.unpacked)
    if unpacks or (stage.joins and any(flow.keeps_others for flow in flows)):
        # The names of these fields depend on the data.
        doubtful = _EVERYTHING
    return after, doubtful


def _derived(flow: ColumnFlow, inputs: FieldSet) -> FieldSet:
    made = FieldSet.of(
        name for name, sources in flow.assigned.items() if any(map(inputs.__contains__, sources))
    )
    metadata = FieldSet.of(name for name in (TIME, *_SOURCE.names) if name in inputs)
    passed = inputs - FieldSet.of([*flow.dropped, *flow.assigned]) if flow.keeps_others else metadata
    return (made | passed) - FieldSet.of(flow.masked - flow.partly_masked)


def _published(
    graph: Graph, stages: Mapping[str, _Stage], hider: str, above: Collection[str]
) -> dict[str, FieldSet]:
    """For each stage above the hider, the input fields that pass the hider and are written as they are."""
    written: defaultdict[str, FieldSet] = defaultdict(FieldSet)
    found = {}
    for name, stage in reversed(list(stages.items())):
        outputs = _EVERYTHING if isinstance(stage.node.config, DestinationConfig) else written[name]
        passing = {lane: _unchanged(flow, outputs) for lane, flow in (stage.flows or {}).items()}
        # A field that one input's records publish may be withheld in another's.
        found[name] = ~_union(~each for each in passing.values()) if passing else _NOTHING
        for lane in (each for each in passing if each.carries_data):
            if name in above or lane.stage not in above or lane.stage == hider:
                written[lane.stage] |= passing[lane]
    return {name: found[name] for name in above}


def _unchanged(flow: ColumnFlow, outputs: FieldSet) -> FieldSet:
    converted = (
        [] if flow.formulas else [name for name in flow.types if flow.assigned.get(name) == frozenset({name})]
    )
    kept = [name for name in (*flow.copied, *converted) if name in outputs and name not in flow.masked]
    copies = FieldSet.of(source for name in kept for source in flow.assigned.get(name, ()))
    others = outputs - FieldSet.of([*flow.dropped, *flow.assigned])
    return copies | others if flow.keeps_others else copies


def _union(sets: Iterable[FieldSet]) -> FieldSet:
    return reduce(or_, sets, _NOTHING)
