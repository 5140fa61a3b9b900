"""Finds replicas whose rows were made by stages that have been edited since.

A replica gets a row again only when the source changes it. So after such an edit, it is equal to what the
pipeline makes of its source only once the table is loaded anew.
"""

from collections.abc import Collection, Hashable, Iterable, Iterator

from headrace.api.plan import Lane
from headrace.edits.outline import Outline, OutlinedStage, downstream, reads, upstream
from headrace.edits.replicas import keeping
from headrace.plugin.config import OriginConfig, ProcessorConfig
from headrace.sql.fields import lowered
from headrace.sql.flow import ColumnFlow
from headrace.stages.database.read_options import DatabaseRead
from headrace.stages.database.write_options import DatabaseWrite


def is_outdated(
    before: Outline, writer: str, after: Outline, heir: str, table: str, written: Collection[str] | None
) -> bool:
    old, new = upstream(before, [writer]), upstream(after, [heir])
    if not (_is_replica(old, writer, table) and _is_replica(new, heir, table)):
        return False
    if _keeps_deleted(before[writer]) and not _keeps_deleted(after[heir]):
        return True
    idle = _idle_renames([*old.values(), *new.values()], table, written)
    is_made_alike = _ways(old, old[writer].inputs, table, idle) == _ways(new, new[heir].inputs, table, idle)
    return not (is_made_alike and set(_hidden(old, table)) <= set(_hidden(new, table)))


def can_copy_again(outline: Outline, table: str) -> bool:
    """Whether a new copy loses and repeats nothing, as every destination mirrors the table by its log."""
    origins = _origins(outline, table)
    if not all(
        isinstance(each, DatabaseRead) and each.method_of(table) == "LogBased" for each in origins.values()
    ):
        return False
    fed = set(origins)
    for name, stage in outline.items():
        if any(lane.stage in fed and lane.carries_data for lane in stage.inputs):
            fed.add(name)
    ends = (name for name in fed if not downstream(outline, name).keys() & fed)
    return all(
        _is_replica(upstream(outline, [name]), name, table) and not _keeps_deleted(outline[name])
        for name in ends
    )


def _origins(outline: Outline, table: str) -> dict[str, OriginConfig]:
    configs = ((name, stage.config) for name, stage in outline.items())
    return {name: each for name, each in configs if isinstance(each, OriginConfig) and each.may_read(table)}


def _is_replica(outline: Outline, destination: str, table: str) -> bool:
    """And one that loading the table anew would make right, which a stage that remembers it prevents."""
    origins = _origins(outline, table).values()
    configs = (stage.config for stage in outline.values())
    return (
        isinstance(outline[destination].config, DatabaseWrite)
        and keeping(outline, destination, table, has_keys=True) == "Replica"
        and any(not (each.delivers_everything() or each.loads_in_each_run(table)) for each in origins)
        and not any(isinstance(each, ProcessorConfig) and each.state_layout() for each in configs)
    )


def _keeps_deleted(stage: OutlinedStage) -> bool:
    return isinstance(stage.config, DatabaseWrite) and stage.config.deletes == "Soft"


def _ways(outline: Outline, lanes: Iterable[Lane], table: str, idle: set[str]) -> frozenset[Hashable]:
    """What is done to the table's rows before these lanes. An origin notices its own edits."""
    found: set[Hashable] = set()
    for lane in lanes:
        stage = outline[lane.stage]
        if not reads(upstream(outline, [stage.name]), table):
            continue
        if stage.is_origin:
            found.add(lane.name)
        elif lane.carries_data and (
            stage.digest in idle or all(_only_hides(x) for _, x in stage.flows(table))
        ):
            found |= _ways(outline, stage.inputs, table, idle)
        else:
            found.add((stage.digest, lane.name, _ways(outline, stage.inputs, table, idle)))
    return frozenset(found)


def _idle_renames(stages: Collection[OutlinedStage], table: str, written: Collection[str] | None) -> set[str]:
    """The digests of those that rename only fields of other tables."""
    flows = [(each.digest, flow) for each in stages if each.inputs for _, flow in each.flows(table)]
    if written is None or any(flow is None or flow.reads_any or flow.unpacks_any for _, flow in flows):
        return set()
    known = [(digest, flow) for digest, flow in flows if flow and not flow.masked]

    def is_idle(digest: str, flow: ColumnFlow) -> bool:
        others = (each.used | each.dropped for key, each in known if key != digest)
        matter = lowered(set(written).union(*others))
        is_rename = flow.copied and flow.keeps_others and flow.copied == flow.assigned.keys()
        return bool(is_rename) and not flow.conditions and matter.isdisjoint(lowered(flow.used | flow.copied))

    working = {digest for digest, flow in known if not (is_idle(digest, flow) or _only_hides(flow))}
    return {digest for digest, _ in known} - working


def _only_hides(flow: ColumnFlow | None) -> bool:
    """What is newly hidden is judged apart, by the columns that were written."""
    if flow is None or flow.masked:
        return flow is not None
    is_plain = all(name in flow.copied and read == {name} for name, read in flow.assigned.items())
    hides = flow.dropped or not flow.keeps_others
    return bool(hides) and is_plain and flow.used <= flow.copied and not flow.conditions


def _hidden(outline: Outline, table: str) -> Iterator[Hashable]:
    for stage in (each for each in outline.values() if not each.is_origin):
        for flow in (each for _, each in stage.flows(table) if each and _only_hides(each)):
            yield from map(str.lower, flow.dropped)
            if not flow.keeps_others:
                yield frozenset(map(str.lower, flow.assigned))
            for cover in flow.covers_in(table):
                when = cover.when and stage.meaning(cover.when)
                yield (
                    cover.field.lower(),
                    cover.strength,
                    stage.meaning(cover.method),
                    cover.keep,
                    cover.path,
                    when,
                )
