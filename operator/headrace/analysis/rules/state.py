"""What stages that hold state, go by time or tell their inputs apart need of the stages before them."""

from collections.abc import Iterator
from typing import Literal

from headrace.analysis.graph import Graph
from headrace.analysis.issues import listed
from headrace.analysis.rules.runs import continuous_origins, coverage_of, is_dated
from headrace.analysis.stages import Node
from headrace.api.job import JobSpec
from headrace.api.pipeline import Issue
from headrace.api.plan import AtEnd, Lane
from headrace.api.wording import did_you_mean
from headrace.plugin.code.config import BaseCodeConfig
from headrace.plugin.config import OriginConfig, ProcessorConfig, WindowedConfig, operations_in
from headrace.sql import relational
from headrace.sql.relational import input_name
from headrace.sql.times import TIME
from headrace.stages.processors.windows import waits_for_watermark


def check_named_inputs(graph: Graph) -> Iterator[Issue]:
    for name, node in graph.nodes.items():
        if isinstance(node.config, ProcessorConfig) and (named := node.config.named_inputs()) is not None:
            yield from _mismatches(node, named, graph.inputs[name])


def _mismatches(node: Node, named: tuple[str, ...], inputs: list[Lane]) -> Iterator[Issue]:
    lanes = [str(lane) for lane in inputs]
    unknown = [each for each in named if input_name(each) not in map(input_name, lanes)]
    for each in unknown:
        hint = did_you_mean(each, lanes) or f"; its inputs are {listed(lanes)}"
        yield node.issue("UnknownInput", ("config",), f"'{each}' is not one of its inputs{hint}")
    for lane in lanes:
        if alike := [each for each in lanes if each < lane and input_name(each) == input_name(lane)]:
            yield node.issue("UnknownInput", ("inputs",), f"it cannot tell '{lane}' from '{alike[0]}'")
        elif not unknown and input_name(lane) not in map(input_name, named):
            yield node.issue("UnusedInput", ("inputs",), f"it does nothing with its input '{lane}'")


def check_times(graph: Graph) -> Iterator[Issue]:
    """Arrival time suits a stream. What is read in one go all arrives at once."""
    for name, user in _above_timed(graph).items():
        config, flow = graph.nodes[name].config, graph.nodes[name].flow()
        if name != user and flow and TIME in flow.assigned.keys() - flow.copied:
            message = f"it sets {TIME}, which '{user}' goes by. Only eventTime on an origin may"
            yield graph.nodes[name].issue("TimeChanged", ("config",), message)
        if isinstance(config, OriginConfig) and not config.event_time and not config.continuous():
            message = (
                f"it goes by the time at which '{name}' happens to read each record. "
                f"Set eventTime: {{field: NAME}} on '{name}', or eventTime: {{}} if that is what you mean"
            )
            severity: Literal["Error", "Warning"] = "Error" if _remembers(graph.nodes[user]) else "Warning"
            yield graph.nodes[user].issue("ArrivalTime", (), message, severity)


def _remembers(node: Node) -> bool:
    """As opposed to a query that only reads the time of each record."""
    return isinstance(node.config, ProcessorConfig) and node.config.keys() is not None


def timed_origins(graph: Graph) -> dict[str, str]:
    """The origins whose records reach a stage that goes by time, each with one such stage."""
    return {name: user for name, user in _above_timed(graph).items() if graph.nodes[name].is_origin}


def _above_timed(graph: Graph) -> dict[str, str]:
    users: dict[str, str] = {}
    for name, node in reversed(graph.nodes.items()):
        if (
            isinstance(node.config, ProcessorConfig)
            and node.config.uses_time()
            and (name not in users or _remembers(node))
        ):
            users[name] = name
        if name in users:
            users |= {lane.stage: users[name] for lane in graph.inputs[name] if lane.carries_data}
    return users


def reading_anew(graph: Graph) -> set[str]:
    """The stages that meet the same records again in each run, and so must not remember them."""
    repeating = _repeating(graph)
    below = (graph.nodes[name] for name, origins in graph.origins().items() if origins & repeating)
    return {
        node.name
        for node in below
        if not (isinstance(node.config, BaseCodeConfig) and node.config.keeps_snapshot())
    } | {name for name, (replaced, others) in _below_dedupes(graph).items() if replaced and not others}


def _below_dedupes(graph: Graph) -> dict[str, tuple[list[str], list[str]]]:
    return {
        name: _replaced(graph, name)
        for name, node in graph.nodes.items()
        if operations_in(node.config, relational.Distinct)
    }


def _replaced(graph: Graph, stage: str) -> tuple[list[str], list[str]]:
    """A place that is named by the run's date holds nothing of other days, so it counts among the others."""
    coverage = coverage_of(graph)
    replaced, others = coverage.replaced_by_deliveries(stage) if stage in coverage.configs else ([], [])
    dated = [name for name in replaced if is_dated(graph.nodes[name])]
    return [name for name in replaced if name not in dated], others + dated


def check_replaced_state(graph: Graph, job: JobSpec) -> Iterator[Issue]:
    """A delivery cannot replace an output if a stage keeps a part of it back for the sake of other runs."""
    for name, (replaced, others) in _below_dedupes(graph).items():
        if replaced and others and name not in reading_anew(graph):
            message = (
                f"it must remember earlier runs for '{others[0]}', so '{replaced[0]}' would be replaced "
                f"without the records that they had too. Give '{replaced[0]}' a dedupe stage of its own"
            )
            yield graph.nodes[name].issue("OnlyNewRecords", (), message)
    for name, ending in sorted(at_end(graph, job).items()):
        if ending == "StayOpen" and (replaced := _replaced(graph, name)[0]):
            message = (
                f"it holds results for a later run, which would replace those that '{replaced[0]}' has by "
                "then. If each run's input is complete, set closeAtEnd: true here. Otherwise set "
                f"mode: Append on '{replaced[0]}'"
            )
            yield graph.nodes[name].issue("CannotStayOpen", (), message)


def _repeating(graph: Graph) -> set[str]:
    configs = {name: node.config for name, node in graph.nodes.items()}
    return {
        name for name, each in configs.items() if isinstance(each, OriginConfig) and each.reads_everything()
    }


def at_end(graph: Graph, job: JobSpec) -> dict[str, AtEnd]:
    """What the end of a run does to each stage that carries something on to the next."""
    ending: AtEnd = "StayOpen" if _recurs(graph, job) else "Close"
    return dict.fromkeys(_awaiting_more(graph) - reading_anew(graph), ending)


def check_open_state(graph: Graph, job: JobSpec) -> Iterator[Issue]:
    """A stage cannot both keep one input's records for the next run and meet another's again in it."""
    if not _recurs(graph, job):
        return
    repeating, origins = _repeating(graph), graph.origins()
    for name in sorted(_awaiting_more(graph)):
        if (anew := origins[name] & repeating) and (only_new := origins[name] - repeating):
            config, remedy = graph.nodes[min(only_new)].config, f"Set read: All on '{min(only_new)}' too"
            if isinstance(config, OriginConfig) and not config.can_read_again():
                remedy = f"Have '{min(anew)}' read only what is new"
            message = (
                f"it cannot stay open between runs, since '{min(anew)}' reads everything in each run and "
                f"'{min(only_new)}' only what is new. {remedy}; or, if each "
                "run's input is complete, set closeAtEnd: true here"
            )
            yield graph.nodes[name].issue("CannotStayOpen", (), message)


def _recurs(graph: Graph, job: JobSpec) -> bool:
    return bool(job.schedule or job.after) and not job.backfill and not continuous_origins(graph)


def _awaiting_more(graph: Graph) -> set[str]:
    """The windows and joins whose input a later run may continue.

    Where a stage says that its input is complete, so is that of the stages which feed it.
    """
    complete, awaiting = graph.actions(), set[str]()
    for name, node in reversed(graph.nodes.items()):
        if isinstance(node.config, WindowedConfig) and node.config.close_at_end:
            complete.add(name)
        if name in complete:
            complete.update(lane.stage for lane in graph.inputs[name] if lane.carries_data)
        elif waits_for_watermark(node.config):
            awaiting.add(name)
    return awaiting
