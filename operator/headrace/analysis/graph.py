"""The lanes between a pipeline's stages. A graph can be built from any pipeline, however broken."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from headrace.analysis.stages import Node, resolve_stage
from headrace.api.model import Json
from headrace.api.pipeline import OnError, PipelineSpec
from headrace.api.plan import ERRORS, Lane
from headrace.stages.connectors.lifecycle import Lifecycle

ALL_ERRORS = "*.errors"


@dataclass(frozen=True)
class Graph:
    # As written, so names may repeat.
    written: list[Node]
    # By name, each after all that it reads, but for the inputs that close a cycle.
    nodes: dict[str, Node]
    # Only lanes of stages that exist.
    inputs: dict[str, list[Lane]]
    readers: dict[Lane, list[str]]
    # Each in the direction in which records flow, and ending where it starts.
    cycles: list[list[str]]

    def on_error(self, node: Node) -> OnError:
        return node.stage.on_error or ("Route" if Lane(node.name, ERRORS) in self.readers else "Fail")

    def actions(self) -> set[str]:
        """The stages that run before or after the data moves."""
        return set(downstream(_lifecycles(self.nodes), self.inputs))

    def origins(self) -> dict[str, set[str]]:
        """For each stage, the origins whose records can reach it."""
        found: dict[str, set[str]] = {}
        for name, node in self.nodes.items():
            upstream = [found.get(lane.stage, set()) for lane in self.inputs[name]]
            found[name] = {name} if node.is_origin else set().union(*upstream)
        return found


def parse_lane(text: str) -> Lane:
    stage, _, name = text.partition(".")
    return Lane(stage, name)


def build_graph(spec: PipelineSpec, values: Mapping[str, Json]) -> Graph:
    written = [resolve_stage(index, stage, values) for index, stage in enumerate(spec.stages)]
    by_name: dict[str, Node] = {}
    for node in written:
        by_name.setdefault(node.name, node)
    inputs = _resolve_inputs(by_name)
    order, cycles = sort_with_cycles({name: [lane.stage for lane in lanes] for name, lanes in inputs.items()})
    return Graph(written, {name: by_name[name] for name in order}, inputs, _readers(inputs), cycles)


def _resolve_inputs(nodes: Mapping[str, Node]) -> dict[str, list[Lane]]:
    named = {
        name: [lane for lane in dict.fromkeys(map(parse_lane, node.stage.inputs)) if lane.stage in nodes]
        for name, node in nodes.items()
    }
    collectors = {name for name, node in nodes.items() if ALL_ERRORS in node.stage.inputs}
    # The errors of stages that handle errors are left out, or they would flow in a circle.
    # So are those of actions, which run while no such stage does.
    handlers = set(downstream([*collectors, *_lifecycles(nodes)], named))
    read_by_name = _readers(named)
    unread = [
        lane for name in nodes if name not in handlers and (lane := Lane(name, ERRORS)) not in read_by_name
    ]
    return {name: lanes + unread if name in collectors else lanes for name, lanes in named.items()}


def _lifecycles(nodes: Mapping[str, Node]) -> list[str]:
    return [name for name, node in nodes.items() if node.kind is Lifecycle]


def _readers(inputs: Mapping[str, list[Lane]]) -> dict[Lane, list[str]]:
    readers: dict[Lane, list[str]] = {}
    for name, lanes in inputs.items():
        for lane in lanes:
            readers.setdefault(lane, []).append(name)
    return readers


def downstream(start: Iterable[str], inputs: Mapping[str, list[Lane]]) -> Iterator[str]:
    """These stages, and all that their records can reach."""
    followers: dict[str, list[str]] = {}
    for lane, names in _readers(inputs).items():
        followers.setdefault(lane.stage, []).extend(names)
    waiting = list(start)
    while waiting:
        yield (name := waiting.pop())
        waiting.extend(followers.pop(name, []))


def sort_with_cycles(predecessors: Mapping[str, list[str]]) -> tuple[list[str], list[list[str]]]:
    """Each name after its predecessors, as far as the cycles allow, and those cycles."""
    feeders = dict(predecessors)
    cycles: list[list[str]] = []
    while True:
        try:
            return list(TopologicalSorter(feeders).static_order()), cycles
        except CycleError as error:
            cycles.append(error.args[1])
            # Cutting its members loose finds the next cycle, and names none of them twice.
            for _, reader in pairwise(cycles[-1]):
                feeders[reader] = []
