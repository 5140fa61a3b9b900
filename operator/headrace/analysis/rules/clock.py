"""Whether a replica lies behind a condition that a row can come to meet while it stays as it is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from headrace.analysis.graph import Graph
from headrace.analysis.stages import Node
from headrace.api.pipeline import Issue
from headrace.plugin.config import ProcessorConfig
from headrace.sql import expressions, relational
from headrace.sql.flow import ColumnFlow
from headrace.stages.database.read_options import DatabaseRead
from headrace.stages.database.write_options import DatabaseWrite

_CLOCK_WORDS = frozenset({"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"})
_CLOCK_CALLS = _CLOCK_WORDS | {
    *("now", "today", "transaction_timestamp", "get_current_time", "get_current_timestamp"),
    *("current_localtime", "current_localtimestamp", "ago"),
}


@dataclass(frozen=True)
class _Feed:
    """The rows of an origin that sends each only when it changes."""

    origin: str
    # In lower case, the fields that are made from the clock.
    timed: frozenset[str] = frozenset()
    # The stage that has chosen among them by the clock.
    judge: str | None = None


def check_clock_conditions(graph: Graph) -> Iterator[Issue]:
    if not any(isinstance(node.config, DatabaseWrite) for node in graph.written):
        return
    entering: dict[str, list[_Feed]] = {}
    for name, node in graph.nodes.items():
        feeds = [_Feed(name)] if _sends_only_changes(node) else []
        for lane in (each for each in graph.inputs[name] if each.carries_data):
            feeds += _leaving(graph.nodes[lane.stage], lane.name, entering.get(lane.stage, []))
        entering[name] = list(dict.fromkeys(feeds))
        judged = next((each for each in feeds if each.judge), None)
        if judged and isinstance(node.config, DatabaseWrite) and node.config.mode is None:
            message = (
                f"'{judged.judge}' chooses rows by the clock, but '{judged.origin}' sends a row only when it "
                "changes, so one that comes due would never arrive, and one that expires would stay. Give "
                "its tables the method FullTable. To judge each row only when it changes, state mode: Upsert "
                "on this stage, or mode: Append if the rows have no key"
            )
            yield node.issue("OnlyNewRecords", (), message)


def _sends_only_changes(node: Node) -> bool:
    config = node.config
    if not isinstance(config, DatabaseRead) or config.reads_everything():
        return False
    # A query without keys is no replica.
    return any(each.method != "FullTable" and (each.keys or not each.query) for each in config.entries())


def _leaving(node: Node, lane: str, feeds: list[_Feed]) -> list[_Feed]:
    config = node.config
    if not feeds or not isinstance(config, ProcessorConfig):
        return feeds
    if config.needs_whole_run() or config.uses_time():
        return []
    flow = node.flow() or ColumnFlow()
    conditions = _conditions(config, flow, lane)
    leaving = []
    for feed in feeds:
        is_judge = any(reads_clock(each, feed.timed) for each in conditions)
        judge = feed.judge or (node.name if is_judge else None)
        leaving.append(replace(feed, timed=_timed_after(flow, feed.timed), judge=judge))
    return leaving


def _conditions(config: ProcessorConfig, flow: ColumnFlow, lane: str) -> Sequence[str]:
    match config.relational_plan():
        case [relational.Route() as route]:
            return _deciding(route, lane)
        case [relational.Query(text)]:
            where = expressions.parse_select(text).get("where_clause")
            return [expressions.render(where)] if where else []
    return flow.conditions


def _deciding(route: relational.Route, lane: str) -> list[str]:
    names, conditions = [name for name, _ in route.lanes], [where for _, where in route.lanes]
    if lane not in names:
        return conditions
    place = names.index(lane)
    return conditions[0 if route.first_match_only else place : place + 1]


def _timed_after(flow: ColumnFlow, timed: frozenset[str]) -> frozenset[str]:
    made = {name.lower() for name, sources in flow.assigned.items() if timed & {*map(str.lower, sources)}}
    for name, formula in flow.formulas:
        if reads_clock(formula, timed | made):
            made.add(name.lower())
    return timed.difference(map(str.lower, flow.assigned)) | made


def reads_clock(expression: str, timed: frozenset[str]) -> bool:
    try:
        calls, tree = expressions.calls(expression), expressions.parse(expression)
    except expressions.InvalidSqlError:
        return False
    names = (name for each in expressions.walk(tree) for name in each.get("column_names", ()))
    called = {(each["function_name"].lower(), len(each.get("children", ()))) for each in calls}
    return (
        ("age", 1) in called
        or any(name in _CLOCK_CALLS for name, _ in called)
        or not (timed | _CLOCK_WORDS).isdisjoint(map(str.lower, names))
    )
