"""Finds lookups that had one row for each key, and would now have several.

Only a writer's own stages are known to make records unique: an aggregate, a grouping query, a `dedupe`, and
a destination that keeps one row for each key. Each key is a set of fields, in lower case.
"""

from collections.abc import Iterator, Mapping

from headrace.analysis.discovery import Access
from headrace.analysis.graph import Graph
from headrace.analysis.impact.findings import Affected, Finding, change_name, merged
from headrace.analysis.impact.rereading import config_behind
from headrace.analysis.lineage import Deployment, Lineage
from headrace.api.plan import MAIN
from headrace.plugin.config import DestinationConfig, operations_in, plan_in
from headrace.plugin.flows import stage_flows
from headrace.sql import relational
from headrace.sql.fields import lowered
from headrace.sql.flow import ColumnFlow, passes

Keys = set[frozenset[str]]


def repeated_keys(
    before: Mapping[str, Deployment], after: Mapping[str, Deployment], lineages: tuple[Lineage, Lineage]
) -> list[Finding]:
    relied_on = {
        (reader.job, reader.stage, writer.job)
        for reader, _, writer, is_unique in _lookups(before, lineages[0])
        if is_unique
    }
    return merged(
        Finding(
            severity="Breaking",
            code="RecordsChanged",
            job=writer.job,
            message=f"{writer.job} may now write several records with one key to {system}",
            dataset=system,
            affected=[Affected(job=reader.job, stage=reader.stage or "", how="looks up one for each key")],
            name=change_name(
                after[writer.job].job.spec.pipeline_name, "reformat", system.rpartition("://")[2]
            ),
        )
        for reader, system, writer, is_unique in _lookups(after, lineages[1])
        if not is_unique
        and (reader.job, reader.stage, writer.job) in relied_on
        and unique_keys(before[writer.job]) != unique_keys(after[writer.job])
    )


def _lookups(
    deployments: Mapping[str, Deployment], lineage: Lineage
) -> Iterator[tuple[Access, str, Access, bool]]:
    """Each lookup that takes one match, with a System, a writer, and whether its keys are unique there."""
    for reader, system, writers in lineage.feeds:
        for lookup in operations_in(config_behind(reader, deployments), relational.Lookup):
            matched = lowered(column for _, column in lookup.keys)
            for writer in () if lookup.emits_each_match else writers:
                keys = _written(deployments[writer.job], writer)
                yield reader, system, writer, any(each <= matched for each in keys)


def unique_keys(deployment: Deployment) -> list[Keys]:
    """For each dataset that it writes."""
    return [_written(deployment, each) for each in deployment.footprint.accesses if each.writes]


def _written(deployment: Deployment, writer: Access) -> Keys:
    graph, _ = deployment.resolved
    if writer.stage is None or writer.stage not in graph.nodes or graph.cycles:
        return set()
    config = graph.nodes[writer.stage].config
    upserts = isinstance(config, DestinationConfig) and config.upserts()
    write = config.table_write(writer.dataset.table) if isinstance(config, DestinationConfig) else None
    return _entering(graph, writer.stage) | (
        {lowered(write.keys)} if upserts and write and write.keys else set()
    )


def _entering(graph: Graph, stage: str) -> Keys:
    lanes = graph.inputs[stage]
    if len(lanes) != 1 or not lanes[0].carries_data:
        return set()
    above, config = lanes[0].stage, graph.nodes[lanes[0].stage].config
    match plan := plan_in(config):
        case [relational.Aggregate() as aggregate]:
            return {lowered([*aggregate.bounds, *aggregate.group_by])}
        case [relational.Distinct(keys)]:
            return _entering(graph, above) | ({lowered(keys)} if keys and lanes[0].name == MAIN else set())
        case [relational.Query(text)]:
            from headrace.plugin.select_flows import unique_fields

            return set() if (fields := unique_fields(text)) is None else {fields}
        case [relational.Lookup(emits_each_match=False)]:
            return _entering(graph, above)
    found = _entering(graph, above) if plan and relational.is_per_record(plan) else set()
    for flow in stage_flows(config, None) if found else ():
        found = {key for each in found if flow and (key := _carried(each, flow)) is not None}
    return found


def _carried(key: frozenset[str], flow: ColumnFlow) -> frozenset[str] | None:
    """Under the names that come out. A field that is changed in place is taken to stay unique."""
    names = []
    for name in key:
        own = [x.lower() for x, sources in flow.assigned.items() if lowered(sources) == {name}]
        copies = [each for each in own if each == name or each in lowered(flow.copied)]
        if not (copies or passes(flow, name)):
            return None
        names.append(name if passes(flow, name) else copies[0])
    return frozenset(names)
