"""Writers of one table that would remove each other's rows, as far as the manifests alone can tell.

What depends on the tables' keys, or on what a pattern matches, is left to the run.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from headrace.analysis.graph import Graph
from headrace.analysis.stages import Node
from headrace.api.pipeline import Issue
from headrace.plugin.config import Connections, ProcessorConfig, operations_in, plan_in
from headrace.plugin.tables import TABLE
from headrace.sql import relational
from headrace.stages.database.owners import Owner, collision
from headrace.stages.database.read_options import DatabaseRead, SourceTable
from headrace.stages.database.write_options import DatabaseWrite

_DATE = r"getvariable\('run\.(?:date|scheduledTime)'\)"


@dataclass(frozen=True)
class _Feed:
    origin: str
    # None for records of no table.
    entry: SourceTable | None = None
    is_dated: bool = False
    # Whether they may never arrive, for a condition on the run or on their table.
    is_uncertain: bool = False


@dataclass(frozen=True)
class TableWriter:
    node: Node
    config: DatabaseWrite
    owner: Owner
    table: str
    # The table and its database.
    place: str


def check_table_writers(graph: Graph) -> Iterator[Issue]:
    writers = table_writers(graph, "", {})
    for index, writer in enumerate(writers):
        if other := first_rival(writer, writers[:index]):
            yield writer.node.issue("TablesCollide", (), collision(writer.table, writer.owner, other.owner))
    for node in replacing_stages(graph, only_dated=True):
        yield node.issue(
            "TablesCollide",
            (),
            "each run reads the rows of its own date, and would replace those of all other dates. To keep "
            "each date, add scope: [{name: day, value: '${run.date}'}]. To keep only the last, "
            "set mode: Replace",
        )


def table_writers(graph: Graph, job: str, connections: Connections) -> list[TableWriter]:
    """`job` is NAMESPACE/JOB. A Connection that is not given is known by its name alone."""
    found = []
    for node, config, feeds in _destinations(graph):
        for feed in feeds:
            is_named = not feed.entry.is_pattern if feed.entry else bool(config.table)
            if is_named and not feed.is_uncertain:
                writer = _writer(node, config, feed, job, connections)
                # Records of no table do not say which origin they are from.
                origins = (feed.origin,) if feed.entry else tuple(sorted({each.origin for each in feeds}))
                found.append(replace(writer, owner=writer.owner.but(origins=origins)))
    return found


def first_rival(writer: TableWriter, others: Sequence[TableWriter]) -> TableWriter | None:
    def takes_over(one: TableWriter, other: TableWriter) -> bool:
        return not {other.owner.job, other.owner.job_name(one.owner)}.isdisjoint(one.config.take_over_from)

    for other in (each for each in others if each.place == writer.place):
        is_one_stage = (writer.owner.job, writer.owner.stage) == (other.owner.job, other.owner.stage)
        is_one_load = is_one_stage and (
            writer.config.mode == "Replace" or writer.owner.feed == other.owner.feed
        )
        is_agreed = is_one_load or takes_over(writer, other) or takes_over(other, writer)
        if not is_agreed and writer.owner.collides(other.owner):
            return other
    return None


def replacing_stages(graph: Graph, *, only_dated: bool = False) -> Iterator[Node]:
    """The table destinations at which each run replaces what a run of another date wrote.

    With `only_dated`: those where nobody asked for that, and the runs read different rows.
    """
    for node, config, feeds in _destinations(graph):
        written = node.stage.config
        if "${run." in json.dumps([written.get(each) for each in ("schema", "table", "scope", "tables")]):
            continue
        loads = [
            each for each in feeds if each.entry and each.entry.method == "FullTable" and not config.mode
        ]
        if any(each.is_dated for each in loads) if only_dated else loads or config.mode == "Replace":
            yield node


def _writer(
    node: Node, config: DatabaseWrite, feed: _Feed, job: str, connections: Connections
) -> TableWriter:
    entry, database = feed.entry, connections.get(config.connection)
    placement = config.placement(entry.name if entry else None)
    method = entry.method if entry else None
    clears = config.mode == "Replace" or (
        config.mode != "Append" and (method == "LogBased" or (method == "FullTable" and not config.mode))
    )
    is_keyed = config.mode != "Append" and bool(placement.keys or (entry and entry.keys))
    owner = Owner(
        job=job,
        stage=node.name,
        source=entry.name if entry else "",
        scope=placement.owned_scope,
        action="Replace"
        if clears
        else config.action(placement, entry.keys if entry else (), is_keyed=is_keyed),
    )
    place = f"{config.connection} {placement}"
    if database and (placement.schema or not entry or entry.query or config.table):
        place = f"{database.site()} {config.dataset(connections, str(placement), None).id}"
    elif not (placement.schema or config.table or (entry and entry.query)):
        # The schema will be the source's, which only its Connection knows.
        place += f" {job} {feed.origin}"
    return TableWriter(node, config, owner, str(placement), place)


def _destinations(graph: Graph) -> Iterator[tuple[Node, DatabaseWrite, list[_Feed]]]:
    if not any(isinstance(node.config, DatabaseWrite) for node in graph.written):
        return
    feeds: dict[str, list[_Feed]] = {}
    for name, node in graph.nodes.items():
        above = (feeds.get(lane.stage, []) for lane in graph.inputs[name] if lane.carries_data)
        arriving = _read_by(node) if node.is_origin else [feed for each in above for feed in each]
        # By their text, as a stage with two inputs from one origin would double them.
        feeds[name] = list({repr(each): each for each in _after(node, arriving)}.values())
        if isinstance(node.config, DatabaseWrite):
            yield node, node.config, feeds[name]


def _read_by(node: Node) -> list[_Feed]:
    if not isinstance(node.config, DatabaseRead):
        return [_Feed(node.name)]
    entries = node.config.entries()
    return [_Feed(node.name, each, bool(re.search(_DATE, f"{each.query} {each.where}"))) for each in entries]


def _selects_by_date(operation: relational.Operation) -> bool:
    match operation:
        case relational.Filter(where):
            return bool(re.search(_DATE, where))
        case relational.Route(lanes):
            return any(re.search(_DATE, where) for _, where in lanes)
        case relational.Query(text):
            return bool(re.search(rf"(?is)where\b.*{_DATE}", text))
    return False


def _after(node: Node, feeds: Sequence[_Feed]) -> Iterator[_Feed]:
    config, options = node.config, json.dumps(node.resolved.options)
    is_processor = isinstance(config, ProcessorConfig)
    combines = (
        isinstance(config, ProcessorConfig)
        and config.keys() is not None
        and not operations_in(config, relational.Distinct)
    )
    is_dated = any(map(_selects_by_date, plan_in(config)))
    is_uncertain = config is None or bool(node.stage.run_if) or (is_processor and TABLE in options)
    for feed in feeds:
        yield replace(
            feed,
            entry=None if combines else feed.entry,
            is_dated=feed.is_dated or is_dated,
            is_uncertain=feed.is_uncertain or is_uncertain,
        )
