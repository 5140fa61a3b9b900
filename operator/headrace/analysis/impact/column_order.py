"""The order in which a destination gets its columns, for a reader that goes by position.

Most origins do not list their columns, so an order is a list of names and of marks that stand for what only
the data can tell. Two orders that are equal give the same positions, whatever the data.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from headrace.analysis.compile import stage_digest
from headrace.analysis.discovery import Access
from headrace.analysis.lineage import Deployment, Lineage
from headrace.api.errors import ERROR_FIELDS
from headrace.plugin.config import DestinationConfig, OriginConfig, StageConfig, plan_in
from headrace.sql import relational
from headrace.sql.flow import fields_in


class Unlisted(NamedTuple):
    """Stands for columns that are not named, or for a change to them."""

    what: str
    # Whether it may come to the same columns as another.
    is_opaque: bool = False


Order = tuple[str | Unlisted, ...]
_ANY = Unlisted("the input's columns")
_KEEPING_ORDER = (
    relational.Filter | relational.Check | relational.Route | relational.Mask | relational.Distinct
)


@dataclass(frozen=True)
class Orders:
    deployments: Mapping[str, Deployment]
    lineage: Lineage

    def written_by(self, writer: Access, visited: frozenset[str] = frozenset()) -> Order:
        return self._leaving(writer.job, writer.stage or "", visited | {writer.job})

    def _leaving(self, job: str, stage: str, visited: frozenset[str]) -> Order:
        graph, values = self.deployments[job].resolved
        if stage not in graph.nodes or graph.cycles:
            return (Unlisted(stage, is_opaque=True),)
        node = graph.nodes[stage]
        if isinstance(node.config, OriginConfig):
            return _scanned(node.config, self._found(job, stage, visited))
        lanes = [
            self._leaving(job, lane.stage, visited) if lane.carries_data else tuple(ERROR_FIELDS)
            for lane in graph.inputs[stage]
        ]
        entering = tuple(dict.fromkeys(each for lane in lanes for each in lane))
        return _after(node.config, entering) or (
            *entering,
            Unlisted(stage_digest(node.stage, values), is_opaque=True),
        )

    def _found(self, job: str, stage: str, visited: frozenset[str]) -> Order:
        feeds = (each for each in self.lineage.feeds if (each.reader.job, each.reader.stage) == (job, stage))
        found: list[str | Unlisted] = []
        for writer in (each for feed in feeds for each in feed.writers):
            if writer.job in self.deployments and writer.job not in visited:
                layout = writer.dataset.layout
                found += [
                    *self.written_by(writer, visited),
                    *map(str.lower, layout.partitions if layout else ()),
                ]
        return tuple(dict.fromkeys(found)) or (_ANY,)


def _scanned(config: OriginConfig, found: Order) -> Order:
    scans = [config.table_scan(table) for table in config.table_names() or [""]]
    if len(scans) > 1 or (scan := scans[0]) is None:
        return (Unlisted(repr(scans) if all(scans) else config.model_dump_json(), is_opaque=True),)
    read = reduce(_without, scan.excluded, found) if scan.columns is None else _names(*scan.columns)
    return reduce(_with, [*scan.added, *(each.name for each in scan.computed)], read)


def _after(config: StageConfig | None, order: Order) -> Order | None:
    """None if that cannot be known."""
    if isinstance(config, DestinationConfig):
        write = config.table_write(None)
        if write is None or write.columns is not None:
            return None
        return reduce(
            _with, getattr(config, "include_metadata", ()), reduce(_without, write.partitions, order)
        )
    for operation in plan_in(config):
        if (changed := _after_one(operation, order)) is None:
            return None
        order = changed
    return order if plan_in(config) else None


def _after_one(operation: relational.Operation, order: Order) -> Order | None:
    match operation:
        case relational.Compute(name, expr):
            return order if name.lower() in _names(*fields_in(expr)) else _with(order, name)
        case relational.Cast(name):
            return order if _ANY in order else _with(order, name)
        case relational.Drop(name):
            return _without(order, name)
        case relational.Rename(pairs):
            names = {old.lower(): new.lower() for new, old in pairs}
            return tuple(names.get(each, each) if isinstance(each, str) else each for each in order)
        case relational.Unnest(_, index):
            return _with(order, index) if index else order
        case relational.Parse() | relational.ParseXml():
            order = reduce(_with, (each.name for each in operation.columns), order)
            return _without(order, operation.field) if relational.drops_text(operation) else order
        case relational.Lookup(_, added) if added:
            return reduce(_with, (each.name for each in added), order)
    return order if isinstance(operation, _KEEPING_ORDER) else _listed_by(operation)


def _listed_by(operation: relational.Operation) -> Order | None:
    match operation:
        case relational.Project(pairs):
            return _names(*(name for name, _ in pairs))
        case relational.Aggregate(group_by, fields):
            return _names(*operation.bounds, *group_by, *(each.name for each in fields))
        case relational.Join(_, joined) if joined:
            return _names(*(each.name for each in joined))
    return None


def _names(*names: str) -> Order:
    return tuple(map(str.lower, names))


def _with(order: Order, name: str) -> Order:
    return order if name.lower() in order else (*order, name.lower())


def _without(order: Order, name: str) -> Order:
    if name.lower() in order or all(isinstance(each, str) for each in order):
        return tuple(each for each in order if each != name.lower())
    return (*order, Unlisted(f"less {name.lower()}"))


def keeps_positions(old: Order, new: Order, *, may_grow: bool) -> bool | None:
    """Whether each column is where it was, if perhaps under a new name. None if that cannot be known."""
    kept = new[: len(old)] if may_grow and all(isinstance(each, str) for each in new[len(old) :]) else new
    if len(old) == len(kept) and all(
        one == other
        or (isinstance(one, str) and isinstance(other, str) and one not in new and other not in old)
        for one, other in zip(old, kept, strict=True)
    ):
        return True
    differing = [each for each in {*old} ^ {*new} if isinstance(each, Unlisted)]
    return None if any(each.is_opaque or each == _ANY for each in differing) else False
