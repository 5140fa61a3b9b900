"""What masks and drops have done to the records that arrive at each stage.

An error record notes that. A replay skips the stages above, so they must have done the same as today.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import reduce

from headrace.analysis.graph import Graph
from headrace.analysis.stages import Node
from headrace.api.model import digest
from headrace.api.plan import EVERY_FIELD
from headrace.plugin.config import ProcessorConfig
from headrace.plugin.flows import flows_in_any_table
from headrace.sql.covers import Cover
from headrace.sql.fields import ALL_FIELDS, FieldSet
from headrace.sql.flow import ColumnFlow, passes, targets_of, unpacks

_TAG_LENGTH = 8


@dataclass(frozen=True)
class Arrival:
    # For each field in lower case, a tag of each mask that it went through. `*` stands for unknown fields.
    masks: Mapping[str, list[str]] = field(default_factory=dict)
    removed: FieldSet = field(default_factory=FieldSet)


def arrivals(graph: Graph) -> dict[str, Arrival]:
    entering: dict[str, Arrival] = {}
    leaving: dict[str, Arrival] = {}
    for name, node in graph.nodes.items():
        lanes = [lane for lane in graph.inputs[name] if lane.carries_data and lane.stage in leaving]
        entering[name] = _union([leaving[lane.stage] for lane in lanes])
        leaving[name] = _leaving(node, entering[name])
    return entering


def _union(given: list[Arrival]) -> Arrival:
    present = FieldSet(inverted=not given)
    for each in given:
        present |= ~each.removed
    return Arrival(_gathered(item for each in given for item in each.masks.items()), ~present)


def _leaving(node: Node, entering: Arrival) -> Arrival:
    if node.stage.type == "errors.read":
        return Arrival(getattr(node.config, "masks", {}))
    parts = flows_in_any_table(node.config) if isinstance(node.config, ProcessorConfig) else [None]
    return reduce(_after, parts, entering)


def _after(entering: Arrival, flow: ColumnFlow | None) -> Arrival:
    masks = entering.masks
    if flow is None or flow.reads_any or unpacks(flow):
        return Arrival(
            _gathered((each, tags) for name, tags in masks.items() for each in (name, EVERY_FIELD))
        )
    gone = entering.removed | FieldSet.of(flow.dropped) if flow.keeps_others else ALL_FIELDS
    passed = [(name, tags) for name, tags in masks.items() if name == EVERY_FIELD or passes(flow, name)]
    made = [(each.lower(), tags) for name, tags in masks.items() for each in targets_of(flow, name)]
    added = [(each.field.lower(), [_tag(each)]) for each in flow.covers or flow.covers_in(None)]
    return Arrival(_gathered([*passed, *made, *added]), gone - FieldSet.of(flow.assigned))


def _tag(cover: Cover) -> str:
    return digest([cover.method, cover.keep, cover.table, cover.path, cover.when])[-_TAG_LENGTH:]


def _gathered(items: Iterable[tuple[str, list[str]]]) -> dict[str, list[str]]:
    found = defaultdict[str, set[str]](set)
    for name, tags in items:
        found[name].update(tags)
    return {name: sorted(tags) for name, tags in sorted(found.items()) if tags}
