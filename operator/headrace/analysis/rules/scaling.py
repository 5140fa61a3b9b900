"""Whether several instances, each with a share of the input, would give the result that one gives."""

from collections.abc import Iterator

from headrace.analysis.graph import Graph
from headrace.analysis.issues import issue, listed
from headrace.analysis.stages import Node
from headrace.api.pipeline import Issue
from headrace.plugin.config import DestinationConfig, OriginConfig, ProcessorConfig
from headrace.sql.flow import ColumnFlow
from headrace.stages.connectors.lifecycle import Lifecycle

# In lower case: a field, and the field of the origin whose value it holds.
Copies = set[tuple[str, str]]


def check_instances(graph: Graph, instances: int) -> Iterator[Issue]:
    if instances <= 1:
        return
    origins = graph.origins()
    intact = _intact_partition_fields(graph)
    for name, node in graph.nodes.items():
        reason = None
        if isinstance(node.config, DestinationConfig) and (why := node.config.single_writer()):
            reason = f"takes only one writer: {why}"
        elif isinstance(node.config, Lifecycle):
            reason = "acts once for a run, and an instance does not know when the others start or end"
        elif isinstance(node.config, ProcessorConfig) and (keys := node.config.keys()) is not None:
            reason = _why_keys_are_split(
                keys, [graph.nodes[each] for each in sorted(origins[name])], intact[name]
            )
        if reason:
            message = f"instances must be 1, because the stage '{name}' {reason}"
            yield issue("CannotScale", ("spec", "instances"), message)


def _why_keys_are_split(keys: tuple[str, ...], origins: list[Node], intact: Copies) -> str | None:
    if not keys:
        return "must see all records in one place"
    need = f"must see all records with the same {listed(keys)} in one place"
    if len(origins) != 1:
        # Each origin shares out its own splits, so the same key may go to two instances.
        return f"{need}, and {listed(each.name for each in origins)} are not split alike"
    origin, fields = origins[0].name, _partitioned_by(origins[0])
    if not fields:
        return f"{need}. If the input is already split that way, say so with partitionedBy on '{origin}'"
    folded = {key.lower() for key in keys}
    missing = [each for each in fields if not any((key, each.lower()) in intact for key in folded)]
    if changed := [each for each in missing if each.lower() in folded]:
        return f"{need}, but {listed(changed)} may change on the way from '{origin}'"
    return f"{need}, but '{origin}' is partitioned by {listed(missing)}" if missing else None


def _partitioned_by(node: Node) -> list[str]:
    return node.config.partitioned_by if isinstance(node.config, OriginConfig) else []


def _intact_partition_fields(graph: Graph) -> dict[str, Copies]:
    """For each stage, the partition fields that reach it unchanged by every path."""
    entering: dict[str, Copies] = {}
    leaving: dict[str, Copies] = {}
    for name, node in graph.nodes.items():
        lanes = [
            leaving.get(lane.stage, set()) if lane.carries_data else set() for lane in graph.inputs[name]
        ]
        entering[name] = set.intersection(*lanes) if lanes else set()
        if node.is_origin:
            leaving[name] = {(each.lower(), each.lower()) for each in _partitioned_by(node)}
        else:
            flow = node.flow()
            leaving[name] = {
                (copy, source) for field, source in entering[name] for copy in _copies(field, flow)
            }
    return entering


def _copies(field: str, flow: ColumnFlow | None) -> list[str]:
    """The output fields that hold exactly what this input field held."""
    if flow is None:
        return []
    copies = [name.lower() for name in flow.copied if field in map(str.lower, flow.assigned[name])]
    untouched = flow.keeps_others and field not in map(str.lower, (*flow.assigned, *flow.dropped))
    return [*copies, field] if untouched else copies
