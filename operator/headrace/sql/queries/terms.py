"""What decides which records a stage's state still holds, beyond the layout of that state."""

import math
from collections.abc import Iterable, Mapping

from headrace import sql
from headrace.api.model import Json
from headrace.sql import relational
from headrace.sql.expressions import Node, is_aggregate, names_in
from headrace.sql.queries import bounds, scope
from headrace.sql.queries.plans import Grouped, Joined, Plan, Sliding, plan_of
from headrace.sql.queries.query import Query
from headrace.sql.queries.syntax import own_nodes, text_of
from headrace.sql.queries.windows import Measure, measured
from headrace.sql.state import StateTerm
from headrace.sql.times import microseconds

REACH = "how far back it looks"
UNMATCHED = "which records it emits without a match, or when"
_FILTER = "its WHERE"
_METADATA = "the record metadata that it reads"


def terms_of(plan: relational.Plan, parameters: Mapping[str, Json]) -> Mapping[str, StateTerm]:
    """The keys are words for a message."""
    match plan:
        case [relational.Distinct(within=within, count=count)]:
            reach = microseconds(within) if within else math.inf
            return {REACH: reach, "how many records it remembers": count or math.inf}
        case [relational.Aggregate() as aggregate] if query := aggregate.windowed():
            return terms_of([query], parameters)
        case [relational.Join(inputs) as join]:
            span = microseconds(join.within or "0s")
            decided = (f"{span} {join.nulls_match} {each}" for each in inputs)
            is_inner = all(each.required for each in inputs)
            return {REACH: span, UNMATCHED: frozenset(() if is_inner else decided)}
        case [relational.Query(text)]:
            return _of_query(plan_of(text), parameters)
    return {}


def _of_query(plan: Plan, parameters: Mapping[str, Json]) -> dict[str, StateTerm]:
    if not isinstance(plan, Grouped | Sliding | Joined):
        return {}
    with sql.connect(parameters) as connection:

        def measure(length: str) -> int:
            return measured(length, connection)

        if isinstance(plan, Grouped):
            return _of_windows(plan, measure)
        own = _of_frames(plan, measure) if isinstance(plan, Sliding) else _of_join(plan.tree, measure)
    return own | {_METADATA: frozenset(Query(plan.tree).metadata)}


def _of_windows(plan: Grouped, measure: Measure) -> dict[str, StateTerm]:
    select = plan.tree
    folded = [*scope.groups(select), *filter(is_aggregate, own_nodes(select))]
    aliases = scope.aliased(select)
    meanings = [aliases.get(each.get("column_names", [""])[0].lower(), each) for each in folded]
    return {
        _FILTER: _spelled_out(select, [select["where_clause"]]),
        "what it groups by or adds up": _spelled_out(select, meanings),
        "the length of its windows": str(plan.window.lengths(measure)),
    }


def _of_frames(plan: Sliding, measure: Measure) -> dict[str, StateTerm]:
    counts: dict[str, int] = {}
    for partitions, count in plan.counts:
        name = f"the number of records that it keeps for {_spelled_out(plan.tree, partitions) or 'all'}"
        counts[name] = max(count, counts.get(name, 0))
    return {
        _FILTER: _spelled_out(plan.tree, [plan.tree["where_clause"]]),
        REACH: max([0, *map(measure, plan.ranges)]),
        **counts,
    }


def _of_join(select: Node, measure: Measure) -> dict[str, StateTerm]:
    links, joins = list(bounds.links(select)), bounds.joins(select["from_table"])
    span = sum(max(each.length(measure) for each in link.bounds) for link in links)
    # An inner join holds every record for a span, whatever it matches on. An outer one has also decided.
    decided = [
        f"{join['join_type']} {link.alias} {span} {sorted(map(text_of, link.conditions))}"
        for join, link in zip(joins, links, strict=True)
    ]
    is_inner = all(each["join_type"] == "INNER" for each in joins)
    return {REACH: span, UNMATCHED: frozenset(() if is_inner else decided)}


def _spelled_out(select: Node, nodes: Iterable[Node | None]) -> str:
    """With what the aliases in them stand for."""
    given, aliases = list(filter(None, nodes)), scope.aliased(select)
    meant = [aliases[name.lower()] for name in names_in(given) if name.lower() in aliases]
    return ", ".join(sorted({text_of(each) for each in (*given, *meant)}))
