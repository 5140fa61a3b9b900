"""Whether stages that wait for the end of a run get an end, and the records that their author expects."""

import json
from collections.abc import Iterator

from headrace.analysis.graph import Graph
from headrace.analysis.issues import issue
from headrace.analysis.stages import Node
from headrace.api.job import JobSpec
from headrace.api.pipeline import Issue
from headrace.plugin.config import DestinationConfig, OriginConfig
from headrace.plugin.coverage import Coverage, repeat_problem


def continuous_origins(graph: Graph) -> list[str]:
    """None are, if a stage can end the run."""
    configs = {name: node.config for name, node in graph.nodes.items()}
    if any(isinstance(each, DestinationConfig) and each.ends_run() for each in configs.values()):
        return []
    return [name for name, each in configs.items() if isinstance(each, OriginConfig) and each.continuous()]


def is_dated(node: Node) -> bool:
    """Whether its options differ from run to run."""
    return "${run." in json.dumps(node.stage.config)


def check_whole_runs(graph: Graph) -> Iterator[Issue]:
    endless, actions = continuous_origins(graph), graph.actions()
    if not endless:
        # A first run is right. Only a Job can tell whether there will be another.
        for stage, problem in _only_new(graph):
            yield graph.nodes[stage].issue("OnlyNewRecords", (), f"in a later run, {problem}", "Warning")
        return
    for name, node in graph.nodes.items():
        if node.config and node.config.needs_whole_run() and name not in actions:
            message = f"it waits for the end of the run, but '{endless[0]}' is continuous and never ends"
            why = node.config.why_whole_run()
            yield node.issue("NeverEnds", (), f"{message}: {why}" if why else message)


def check_later_runs(graph: Graph, job: JobSpec) -> Iterator[Issue]:
    """What the engine would refuse in the second run of a Job that is sure to have one."""
    if not (job.schedule or job.after) or continuous_origins(graph):
        return
    at = ("spec", "schedule" if job.schedule else "after")
    for stage, problem in _only_new(graph, skips_dated=True):
        yield issue("OnlyNewRecords", at, f"stage '{stage}': in each later run, {problem}")
    coverage = coverage_of(graph)
    for stage, _, problem in coverage.forgetful():
        yield issue("OnlyNewRecords", at, f"stage '{stage}': {problem}")
    for stage in coverage.appending_unasked():
        if (origins := coverage.repeating_origins(stage)) and not is_dated(graph.nodes[stage]):
            problem = repeat_problem(f"all records of '{origins[0]}'", may_replace=coverage.is_whole(stage))
            yield issue("RepeatedRecords", at, f"stage '{stage}': in the next run, {problem}")
        elif (children := coverage.repeated_children(stage)) and not is_dated(graph.nodes[stage]):
            yield issue("RepeatedRecords", at, f"stage '{stage}': in a later run, {children}")


def _only_new(graph: Graph, *, skips_dated: bool = False) -> Iterator[tuple[str, str]]:
    coverage = coverage_of(graph)
    # Once for an origin says all: it has one remedy.
    told: set[str] = set()
    for stage in (*coverage.summing(), *coverage.replacing()):
        for name, origin in coverage.origins(stage).items():
            is_spared = skips_dated and (is_dated(graph.nodes[stage]) or is_dated(graph.nodes[name]))
            if not (origin.delivers_everything() or origin.states_read() or is_spared or name in told):
                told.add(name)
                yield stage, coverage.only_new_problem(stage, name)


def coverage_of(graph: Graph) -> Coverage:
    actions = graph.actions()
    configs = {name: node.config for name, node in graph.nodes.items() if node.config and name not in actions}
    return Coverage(configs, graph.inputs)
