"""Decides how a query runs: what it must remember, and when a part of its answer is final."""

from dataclasses import dataclass, field
from functools import lru_cache

from headrace.api.model import digest
from headrace.sql.expressions import Node, is_aggregate, walk
from headrace.sql.queries import bounds, scope
from headrace.sql.queries.per_record import NeedsEverythingError, check_modifiers, is_plain, with_places
from headrace.sql.queries.query import INPUT, Query, sources
from headrace.sql.queries.syntax import (
    arguments,
    column_name,
    is_grouped,
    of_class,
    own_nodes,
    text_of,
    whole_number,
)
from headrace.sql.queries.windows import END, START, Window, is_fixed_length, window_of_bucket
from headrace.sql.times import TIME

_FRAMED = ("WINDOW_AGGREGATE", "WINDOW_FIRST_VALUE", "WINDOW_LAST_VALUE", "WINDOW_NTH_VALUE")
_GROUP_ADVICE = (
    "an aggregate covers all records unless it groups by a window: select from "
    f"tumble(input, INTERVAL 1 MINUTE) and group by {START}, or group by date_trunc('minute', {TIME})"
)
_OVER_ADVICE = (
    f"OVER needs all records unless it has ORDER BY {TIME}, and a frame that only looks back so far: "
    "RANGE INTERVAL 1 MINUTE PRECEDING, or ROWS 10 PRECEDING"
)


@dataclass(frozen=True)
class Plan:
    tree: Node
    # The fields by which records must meet. None if they need not.
    keys: tuple[str, ...] | None = None
    # What its state depends on.
    layout: str | None = None


class Plain(Plan):
    """A filter and some expressions, which the engine fuses with their neighbours."""


class PerBatch(Plan):
    """Each record gives rows of its own, which have its PLACE."""


@dataclass(frozen=True, kw_only=True)
class Grouped(Plan):
    window: Window
    # The expression that makes the windows, if they do not come from a table function.
    bucket: str | None


@dataclass(frozen=True, kw_only=True)
class Sliding(Plan):
    # How far its frames look back: in time, and in records of a partition.
    ranges: list[str] = field(default_factory=list)
    counts: list[tuple[list[Node], int]] = field(default_factory=list)


class Joined(Plan):
    """Inputs that are joined within intervals."""


@dataclass(frozen=True, kw_only=True)
class Whole(Plan):
    reason: str


@lru_cache(maxsize=1024)
def plan_of(text: str) -> Plan:
    """Raises InvalidSqlError."""
    query = Query.of(text)
    try:
        return _streaming(query)
    except NeedsEverythingError as error:
        return Whole(query.tree, keys=(), reason=str(error))


def _streaming(query: Query) -> Plan:
    tree = query.tree
    check_modifiers(tree)
    is_direct = (
        tree["type"] == "SELECT_NODE" and not tree["cte_map"]["map"] and not of_class(tree, "SUBQUERY")
    )
    if is_direct and tree["from_table"]["type"] == INPUT:
        if is_grouped(tree):
            return _grouped(scope.unqualified(tree))
        if of_class(tree, "WINDOW") and not tree["from_table"]["window"]:
            return _sliding(scope.unqualified(tree))
    is_join = is_direct and len(sources(tree)) > 1 and not (is_grouped(tree) or of_class(tree, "WINDOW"))
    if is_join and tree["from_table"]["type"] == "JOIN":
        return Joined(tree, tuple(bounds.common_keys(tree)), join_layout(query.inputs))
    carrying = with_places(tree)
    if len(query.inputs) > 1:
        raise NeedsEverythingError(
            "a UNION of inputs waits for their fields; any stage unites the inputs that it lists"
        )
    return Plain(scope.unqualified(tree)) if is_direct and is_plain(tree) else PerBatch(carrying)


def join_layout(inputs: tuple[str, ...]) -> str:
    return f"a join of {', '.join(sorted(inputs))}"


def _grouped(select: Node) -> Grouped:
    if of_class(select, "STAR"):
        raise NeedsEverythingError(
            "a query that groups by windows must name its fields, in place of * or COLUMNS"
        )
    groups = scope.groups(select)
    keys, window, bucket = scope.plain_fields(select, groups), select["from_table"]["window"], None
    if window is None:
        aliases = scope.aliased(select)
        for each in (aliases.get(column_name(each) or "", each) for each in groups):
            if window is None and (window := window_of_bucket(each)):
                bucket = text_of(each)
    if window is None or len(select["group_sets"]) > 1 or not (bucket or {START, END} & set(keys)):
        raise NeedsEverythingError(_GROUP_ADVICE)
    if not set(window.keys) <= set(keys):
        raise NeedsEverythingError("a query of sessions must group by their keys too")
    for over in of_class(select, "WINDOW"):
        if bucket or window.kind == "session" or not {START, END} & set(map(column_name, over["partitions"])):
            raise NeedsEverythingError(f"OVER after GROUP BY needs tumble or hop, and PARTITION BY {START}")
    aggregates = [text_of(each) for each in own_nodes(select) if is_aggregate(each)]
    meanings = [scope.aliased(select).get(column_name(each) or "", each) for each in groups]
    inputs = [sorted(map(text_of, meanings)), sorted(set(aggregates))]
    keys = (
        list(window.keys) if window.kind == "session" else [each for each in keys if each not in (START, END)]
    )
    layout = f"{window} by {', '.join(sorted(keys)) or 'no field'} with aggregates {digest(inputs)[-8:]}"
    return Grouped(select, tuple(keys), layout, window=window, bucket=bucket)


def _sliding(select: Node) -> Sliding:
    overs, ranges, counts = of_class(select, "WINDOW"), [], []
    for over in overs:
        orders = [(column_name(each["expression"]), each["type"] == "DESCENDING") for each in over["orders"]]
        looks_back = over["end"].startswith(("CURRENT_ROW", "EXPR_PRECEDING")) and over["type"] in _FRAMED
        if orders != [(TIME, False)]:
            raise NeedsEverythingError(_OVER_ADVICE)
        if looks_back and over["start"] == "EXPR_PRECEDING_RANGE" and is_fixed_length(over["start_expr"]):
            ranges.append(text_of(over["start_expr"]))
        elif (count := _records_back(over, is_framed=looks_back)) is not None:
            counts.append((over["partitions"], count))
        else:
            raise NeedsEverythingError(_OVER_ADVICE)
    keys = set.intersection(*(set(scope.plain_fields(select, over["partitions"])) for over in overs))
    return Sliding(select, tuple(sorted(keys)), "sliding windows", ranges=ranges, counts=counts)


def _records_back(over: Node, *, is_framed: bool) -> int | None:
    if over["type"] == "WINDOW_LAG" and not (over["ignore_nulls"] or over["arg_orders"]):
        count = whole_number(given[1]) if len(given := arguments(over)) > 1 else 1
    elif is_framed and over["start"] == "EXPR_PRECEDING_ROWS":
        count = whole_number(over["start_expr"])
    else:
        return None
    return count if count is not None and count >= 0 else None


def mentions_bounds(tree: Node | None) -> bool:
    return any(column_name(each) in (START, END) for each in walk(tree))
