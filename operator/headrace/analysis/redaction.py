"""Which fields an error record must leave out, so that it does not get around a mask or a drop.

Each operation that hides fields is followed in both directions. Backwards, to the fields that they are made
from. Then forwards from there, along every lane but its stage's own output, to the fields that are made of
those. What comes out of a stage that cannot say how it makes its fields is suspect, and is left out too,
unless the pipeline publishes that very field anyway. Sources and copies may also pass the hiding stage.
Behind it, they are left out wherever they are not on their way to a destination.

A folder such as `email=ann@example.com` gives a field, and its name is in `_hr_source` too. `concealments`
finds the stages that would publish such a value in a field that they make from `_hr_source`.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from operator import and_, or_
from typing import NamedTuple

from headrace.analysis.graph import Graph
from headrace.analysis.stages import Node
from headrace.api.plan import Lane
from headrace.plugin.config import DestinationConfig, OriginConfig, ProcessorConfig, plan_in
from headrace.plugin.flows import flows_by_input, flows_in_any_table, time_fields
from headrace.sql import relational
from headrace.sql.fields import ALL_FIELDS, NO_FIELDS, FieldSet, names_before_a_clash
from headrace.sql.flow import ColumnFlow, Parts, made_from, made_of, targets_of, unchanged_in, unpacks
from headrace.sql.metadata import METADATA_FIELDS, SOURCE, TIME

# It holds the fields that the names of folders give.
_SOURCE = FieldSet.of([SOURCE])


@dataclass(frozen=True)
class _Stage:
    node: Node
    # What it makes of each input.
    parts: Mapping[Lane, Parts]
    # Whether it sets inputs side by side, and so equates their keys and renames fields that clash.
    joins: bool = False

    @property
    def flows(self) -> list[ColumnFlow]:
        return [flow for parts in self.parts.values() for flow in parts if flow]

    @property
    def is_known(self) -> bool:
        return all(flow and not flow.reads_any for parts in self.parts.values() for flow in parts)


class _Hiding(NamedTuple):
    stage: str
    # Those of the stage's input that go into the hidden ones.
    fields: FieldSet
    is_mask: bool


class _Copies(NamedTuple):
    """The fields that are made of a hidden value, and those that may be."""

    certain: FieldSet = NO_FIELDS
    suspect: FieldSet = NO_FIELDS


class Concealment(NamedTuple):
    # The hidden fields whose values a stage must not find in `_hr_source`.
    folders: list[str]
    # The fields that it may make from the real name, since no destination gets them in clear.
    spared: list[str]


def redactions(graph: Graph) -> dict[str, list[str]]:
    """For each stage, the fields to leave out, as `FieldSet.dump` gives them."""
    covered = dict.fromkeys(graph.nodes, NO_FIELDS)
    hidings = [each for node in graph.nodes.values() for each in _hidings(node)]
    stages = {name: _described(node, graph.inputs[name]) for name, node in graph.nodes.items() if hidings}
    written = _published(stages, "", stages)
    for hiding in hidings:
        sources, published = _withheld(graph, stages, hiding)
        copies = _copies(stages, hiding.stage, sources)
        for name, (certain, suspect) in copies.items():
            covered[name] |= certain | (suspect - published.get(name, NO_FIELDS))
        for name, passing in _past(stages, hiding.stage, copies[hiding.stage]):
            covered[name] |= _union(passing) - written[name]
    return {name: fields.dump() for name, fields in covered.items()}


def concealments(graph: Graph) -> dict[str, Concealment]:
    """For a field that a mask or a drop names. That a list of fields to keep omits it is not enough."""
    hidings = [each for node in graph.nodes.values() for each in _hidings(node)]
    stages = {name: _described(node, graph.inputs[name]) for name, node in graph.nodes.items() if hidings}
    found = {}
    for name, stage in stages.items():
        if not isinstance(stage.node.config, ProcessorConfig):
            continue
        made = {field for flow in stage.flows for field in targets_of(flow, SOURCE)}
        is_open = not stage.is_known or any(unpacks(flow) and SOURCE in flow.used for flow in stage.flows)
        if not (made or is_open):
            continue
        folders = _hidden_at(graph, stages, hidings, graph.origins()[name])
        spared = {each for each in made if each.lower() in folders or not _is_shown(stages, name, each)}
        if folders and (is_open or made - spared):
            found[name] = Concealment(sorted(folders), sorted(map(str.lower, spared)))
    return found


def _hidden_at(
    graph: Graph, stages: Mapping[str, _Stage], hidings: Iterable[_Hiding], origins: Collection[str]
) -> set[str]:
    """The names that hidden fields have on their way from these origins, as far as they are known."""
    names: set[str] = set()
    for hiding in (each for each in hidings if each.is_mask or not each.fields.inverted):
        sources, _ = _withheld(graph, stages, hiding)
        if not sources.keys().isdisjoint(origins):
            names.update(*(each.names for each in sources.values() if not each.inverted))
    return names - METADATA_FIELDS


def _is_shown(stages: Mapping[str, _Stage], maker: str, field: str) -> bool:
    """Whether a destination may get anything of a field that leaves a stage."""
    reached = _onwards(stages, maker, _Copies(FieldSet.of([field])))
    return any(isinstance(stages[name].node.config, DestinationConfig) for name, _ in reached)


def _past(stages: Mapping[str, _Stage], hider: str, entering: _Copies) -> Iterator[tuple[str, _Copies]]:
    """For each stage behind the hider, the sources and copies of its hidden fields that are still there."""
    stage = stages[hider]
    # What a mask spares of its own field is meant to be seen.
    parts = {
        lane: [flow and replace(flow, partly_masked=frozenset()) for flow in each]
        for lane, each in stage.parts.items()
    }
    return _onwards(stages, hider, _leaving(replace(stage, parts=parts), entering))


def _onwards(stages: Mapping[str, _Stage], start: str, fields: _Copies) -> Iterator[tuple[str, _Copies]]:
    """Each stage that gets anything of these fields, which leave `start`, and what it gets."""
    leaving = {start: fields}
    for name, stage in stages.items():
        arriving = [
            leaving[lane.stage] for lane in stage.parts if lane.carries_data and lane.stage in leaving
        ]
        if name != start and any(copies := _together(arriving)):
            yield name, copies
            leaving[name] = _leaving(stage, copies)


def _hidings(node: Node) -> Iterator[_Hiding]:
    if node.is_origin or isinstance(node.config, DestinationConfig):
        return
    parts = flows_in_any_table(node.config)
    # A query that leaves a column out does not ask for it to be hidden.
    removes = any(isinstance(each, relational.Drop | relational.Project) for each in plan_in(node.config))
    for index, flow in enumerate(parts):
        if flow and flow.masked:
            yield _Hiding(node.name, _behind(parts[:index], FieldSet.of(flow.masked)), is_mask=True)
        if flow and removes:
            removed = FieldSet.of(flow.dropped) if flow.keeps_others else ~FieldSet.of(METADATA_FIELDS)
            if removed := removed - FieldSet.of(flow.used):
                yield _Hiding(node.name, _behind(parts[:index], removed), is_mask=False)


def _described(node: Node, lanes: list[Lane]) -> _Stage:
    if (flows := flows_by_input(node.config, list(map(str, lanes)))) is not None:
        return _Stage(node, {lane: [flows[str(lane)]] for lane in lanes}, joins=True)
    return _Stage(node, dict.fromkeys(lanes, flows_in_any_table(node.config)))


def _withheld(
    graph: Graph, stages: Mapping[str, _Stage], hiding: _Hiding
) -> tuple[dict[str, FieldSet], dict[str, FieldSet]]:
    """For the hiding stage and each above it: the input fields that are hidden, and the published."""
    sources = _sources(graph, stages, hiding)
    published = _published(stages, hiding.stage, sources)
    if not hiding.is_mask:
        # To drop a working field says nothing of the published ones that went into it.
        sources = {name: each - published[name] for name, each in sources.items()}
    return sources, published


def _sources(graph: Graph, stages: Mapping[str, _Stage], hiding: _Hiding) -> dict[str, FieldSet]:
    """For the hiding stage and each above it, the input fields that may go into the hidden ones."""
    wanted: dict[str, FieldSet] = {}
    found: dict[str, FieldSet] = {}
    for name in (each for each in reversed(list(stages)) if each == hiding.stage or each in wanted):
        if name == hiding.stage:
            found[name] = hiding.fields
        elif not (hiding.is_mask or stages[name].is_known) and _are_made_above(
            graph, stages, name, wanted[name]
        ):
            # Working fields that are dropped again only pass through this stage.
            found[name] = wanted[name]
        else:
            found[name] = _entering_for(stages[name], wanted[name])
        for lane in (each for each in graph.inputs[name] if each.carries_data or hiding.is_mask):
            wanted[lane.stage] = wanted.get(lane.stage, NO_FIELDS) | found[name]
    return found


def _are_made_above(graph: Graph, stages: Mapping[str, _Stage], name: str, fields: FieldSet) -> bool:
    """Whether the stages in a row above this one compute all of these fields, and pass them on."""
    # Each step goes to an earlier stage, unless the pipeline is invalid and has a cycle.
    while fields and not (fields.inverted or graph.cycles) and len(lanes := graph.inputs[name]) == 1:
        name = lanes[0].stage
        if len(stages[name].parts) != 1 or not stages[name].is_known:
            return False
        for flow in reversed(stages[name].flows):
            fields -= FieldSet.of(field for field, _ in flow.formulas) - FieldSet.of(flow.used)
            if fields - unchanged_in(flow, fields):
                return False
    return not fields


def _entering_for(stage: _Stage, outputs: FieldSet) -> FieldSet:
    """The input fields that may go into these output fields."""
    if isinstance(config := stage.node.config, OriginConfig):
        return outputs | FieldSet.of(time_fields(config) if TIME in outputs.names else ())
    if stage.joins and not outputs.inverted:
        lanes = list(map(str, stage.parts))
        outputs |= FieldSet.of(each for name in outputs.names for each in names_before_a_clash(name, lanes))
    inputs = _union(_behind(parts, outputs) for parts in stage.parts.values())
    flows = stage.flows if stage.joins and len(stage.parts) > 1 else []
    if any(name in inputs for flow in flows for name in flow.used):
        # What a key is compared with has the same values.
        compared = ((flow.used | flow.dropped).difference(*flow.assigned.values()) for flow in flows)
        inputs |= _union(map(FieldSet.of, compared))
    return inputs


def _behind(parts: Parts, outputs: FieldSet) -> FieldSet:
    """A field that has the name of a hidden one counts too, even where a stage replaces or removes it."""
    for flow in reversed(parts):
        is_closed = outputs.inverted and flow and not flow.keeps_others
        outputs = made_from(flow, outputs) | (NO_FIELDS if is_closed else outputs)
    return outputs


def _copies(stages: Mapping[str, _Stage], hider: str, sources: Mapping[str, FieldSet]) -> dict[str, _Copies]:
    """Among the input fields of each stage."""
    entering: dict[str, _Copies] = {}
    leaving: defaultdict[str, _Copies] = defaultdict(_Copies)
    for name, stage in stages.items():
        own = sources.get(name, NO_FIELDS)
        arriving = [leaving[lane.stage] for lane in stage.parts if lane.carries_data]
        certain, suspect = _together([*arriving, _Copies(suspect=own) if own.inverted else _Copies(own)])
        if isinstance(config := stage.node.config, OriginConfig):
            certain |= FieldSet.of([TIME] if any(each in own for each in time_fields(config)) else ())
            leaving[name] = _Copies(certain | _SOURCE if own else certain, suspect)
        elif name != hider and (certain or suspect):
            leaving[name] = _leaving(stage, _Copies(certain, suspect))
        entering[name] = _Copies((certain - _SOURCE) | own, suspect)
    return entering


def _leaving(stage: _Stage, entering: _Copies) -> _Copies:
    def after(copies: _Copies, flow: ColumnFlow | None) -> _Copies:
        certain, doubtful = made_of(flow, copies.certain)
        return _Copies(certain, _union([doubtful, *made_of(flow, copies.suspect)]))

    leaving = _together([reduce(after, parts, entering) for parts in stage.parts.values()])
    # The names that fields get when they clash depend on the data.
    may_clash = stage.joins and any(flow.keeps_others for flow in stage.flows)
    return leaving._replace(suspect=ALL_FIELDS) if may_clash else leaving


def _published(stages: Mapping[str, _Stage], hider: str, above: Collection[str]) -> dict[str, FieldSet]:
    """For each stage above the hider, the input fields that pass the hider and are written as they are."""
    written: defaultdict[str, FieldSet] = defaultdict(FieldSet)
    found = {}
    for name, stage in reversed(list(stages.items())):
        outputs = ALL_FIELDS if isinstance(stage.node.config, DestinationConfig) else written[name]
        passing = {
            lane: reduce(lambda fields, flow: unchanged_in(flow, fields), reversed(parts), outputs)
            for lane, parts in stage.parts.items()
        }
        # A field that one input's records publish may be withheld in another's.
        found[name] = reduce(and_, passing.values()) if passing else NO_FIELDS
        for lane in (each for each in passing if each.carries_data):
            if name in above or lane.stage not in above or lane.stage == hider:
                written[lane.stage] |= passing[lane]
    return {name: found[name] for name in above}


def _together(copies: Collection[_Copies]) -> _Copies:
    return _Copies(_union(each.certain for each in copies), _union(each.suspect for each in copies))


def _union(sets: Iterable[FieldSet]) -> FieldSet:
    return reduce(or_, sets, NO_FIELDS)
