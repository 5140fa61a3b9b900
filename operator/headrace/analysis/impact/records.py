"""Finds readers that would get a writer's records twice, only the latest of them, or its error records too.

The columns and the layout are as they were in these cases, so the reader runs on and gives a wrong result.
"""

from collections.abc import Iterator, Mapping

from headrace.analysis.discovery import Access
from headrace.analysis.graph import Graph
from headrace.analysis.impact.findings import Affected, Finding, change_name, merged
from headrace.analysis.impact.layouts import mismatches
from headrace.analysis.impact.rereading import (
    config_behind,
    contents,
    hands_over_again,
    keeps_earlier,
    reads_again,
)
from headrace.analysis.lineage import Deployment, Lineage
from headrace.api.plan import Lane
from headrace.plugin.config import DestinationConfig, operations_in, plan_in
from headrace.sql import relational

_KEEP_EACH_RECORD = (
    relational.Compute,
    relational.Cast,
    relational.Mask,
    relational.Drop,
    relational.Project,
    relational.Rename,
    relational.RenameAll,
    relational.Flatten,
)
_CONTENTS = {
    "Copies": "adds all of its records again in each run to",
    "Latest": "keeps only the records of its latest run in",
}


def record_findings(
    before: Mapping[str, Deployment], after: Mapping[str, Deployment], lineages: tuple[Lineage, Lineage]
) -> list[Finding]:
    earlier, later = map(_writers, lineages)
    found = []
    for key, (reader, writers) in later.items():
        if key not in earlier:
            continue
        had = earlier[key][1]
        for system, writer, what in _changes(reader, had, writers, before, after):
            pipeline = after[writer.job].job.spec.pipeline_name
            found.append(
                Finding(
                    severity="Breaking",
                    code="RecordsChanged",
                    job=writer.job,
                    message=f"{writer.job} now {what} {system}",
                    dataset=system,
                    affected=[Affected(job=reader.job, stage=reader.stage or "", how="reads all of them")],
                    name=change_name(pipeline, "reformat", system.rpartition("://")[2]),
                )
            )
        found += _refreshes(reader, had, writers, before, after)
    return merged(found)


def _refreshes(
    reader: Access,
    had: Mapping[Access, str],
    has: Mapping[Access, str],
    before: Mapping[str, Deployment],
    after: Mapping[str, Deployment],
) -> Iterator[Finding]:
    """A writer begins to write everything in each run, for a reader that appends what is new."""
    for writer, system in has.items():
        own = [each for each, its in had.items() if each.job == writer.job and its == system]
        if not own or not hands_over_again(writer, after) or any(hands_over_again(x, before) for x in own):
            continue
        if reads_again(reader, after) or not _appends(reader, after, past_dedupe=True):
            continue
        # A `dedupe` may remember each record for long enough.
        breaks = _appends(reader, after, past_dedupe=False)
        how = "would append them again" if breaks else "would append those that its dedupe has forgotten"
        name = change_name(after[writer.job].subject, "reformat", system.rpartition("://")[2])
        yield Finding(
            severity="Breaking" if breaks else "Unknown",
            code="RecordsChanged" if breaks else "UnknownUse",
            job=writer.job,
            message=f"{writer.job} now writes all of its records in each run to {system}",
            dataset=system,
            affected=[Affected(job=reader.job, stage=reader.stage or "", how=how)],
            name=name if breaks else None,
        )


def _appends(reader: Access, deployments: Mapping[str, Deployment], *, past_dedupe: bool) -> bool:
    """Whether its records reach a destination that adds them to those of earlier runs."""
    deployment, reached = deployments[reader.job], {reader.stage}
    graph, _ = deployment.resolved
    for name, node in graph.nodes.items():
        is_fed = any(lane.carries_data and lane.stage in reached for lane in graph.inputs[name])
        if is_fed and (past_dedupe or not any(operations_in(node.config, relational.Distinct))):
            reached.add(name)
    for each in (x for x in deployment.footprint.accesses if x.writes and x.stage and x.stage in reached):
        config = config_behind(each, deployments)
        if (
            isinstance(config, DestinationConfig)
            and not config.upserts()
            and keeps_earlier(each, deployments)
        ):
            return True
    return False


def _writers(lineage: Lineage) -> dict[object, tuple[Access, dict[Access, str]]]:
    """For each reader, the other Jobs' stages whose output it reads, with their Systems."""
    found: dict[object, tuple[Access, dict[Access, str]]] = {}
    for reader, system, writers in lineage.feeds:
        read = (x for x in writers if x.job != reader.job and not mismatches(x.dataset, reader.dataset))
        # A reader that is pointed elsewhere gets what its author has asked for.
        key = (reader.job, reader.stage, reader.dataset.id, reader.dataset.pattern)
        found.setdefault(key, (reader, {}))[1].update({each: system for each in read if each.stage})
    return found


def _changes(
    reader: Access,
    had: Mapping[Access, str],
    has: Mapping[Access, str],
    before: Mapping[str, Deployment],
    after: Mapping[str, Deployment],
) -> Iterator[tuple[str, Access, str]]:
    for writer, system in has.items():
        own = [each for each, its in had.items() if each.job == writer.job and its == system]
        what = _CONTENTS.get(contents(writer, after) or "")
        if what and {contents(each, before) for each in own} == {"All"} and reads_again(reader, after):
            yield system, writer, what
        if not (had and writer.dataset.layout) or any(_is_same_stage(writer, each) for each in had):
            continue
        if writer.errors_only:
            if not (any(each.errors_only for each in had) or all(each.errors_only for each in has)):
                yield system, writer, "puts error records among the others, in"
        elif _has_copy(writer, has, after) and not any(_has_copy(each, had, before) for each in had):
            yield system, writer, "writes a second copy of its records to"


def _is_same_stage(one: Access, other: Access) -> bool:
    return (one.job, one.stage) == (other.job, other.stage)


def _has_copy(writer: Access, writers: Mapping[Access, str], deployments: Mapping[str, Deployment]) -> bool:
    graph, _ = deployments[writer.job].resolved
    others = (each for each in writers if each.job == writer.job and each.stage != writer.stage)
    return any(_lanes(graph, writer.stage or "") & _lanes(graph, each.stage or "") for each in others)


def _lanes(graph: Graph, stage: str) -> set[Lane]:
    """The lanes of which every record reaches the stage."""
    found, waiting = set[Lane](), list(graph.inputs[stage])
    while waiting:
        if (lane := waiting.pop()) not in found:
            found.add(lane)
            plan = plan_in(graph.nodes[lane.stage].config)
            if lane.carries_data and plan and all(isinstance(each, _KEEP_EACH_RECORD) for each in plan):
                waiting += graph.inputs[lane.stage]
    return found
