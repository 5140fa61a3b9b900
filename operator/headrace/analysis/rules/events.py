"""What can be wrong with stages that act on events, or only in some runs."""

from collections.abc import Iterator

from headrace.analysis.graph import Graph, downstream
from headrace.api.pipeline import Issue
from headrace.api.plan import EVENTS
from headrace.plugin.config import DestinationConfig
from headrace.sql.flow import fields_in


def check_events(graph: Graph) -> Iterator[Issue]:
    actions = graph.actions()
    after_commit = set(downstream(_reading_destination_events(graph), graph.inputs))
    for name, node in graph.nodes.items():
        if name in actions and (others := [lane for lane in graph.inputs[name] if lane.stage not in actions]):
            message = f"it acts before or after the run, so it cannot also read '{others[0]}'"
            yield node.issue("MixedInputs", ("inputs",), message)
        if name in after_commit and node.config and node.config.needs_whole_run():
            message = "it waits for the end of the run, but a destination's events come after that"
            yield node.issue("NeverEnds", (), message)
        guards = node.guards.model
        if guards and guards.run_if and (fields := fields_in(guards.run_if)):
            message = (
                f"runIf is decided before any record is read, so it cannot use '{min(fields)}'; use a filter"
            )
            yield node.issue("InvalidCondition", ("runIf",), message)


def _reading_destination_events(graph: Graph) -> Iterator[str]:
    for lane, readers in graph.readers.items():
        if lane.name == EVENTS and isinstance(graph.nodes[lane.stage].config, DestinationConfig):
            yield from readers
