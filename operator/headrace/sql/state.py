"""What a relational plan needs of the engine: lanes, keys, event time, and state from one batch to the next.

The layout of its state is stored beside each snapshot, and tells a later version of the stage whether it may
go on from there. So the words of a layout must not change.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from headrace.api.plan import EVENTS, MAIN
from headrace.sql import relational
from headrace.sql.metadata import SOURCE, TABLE, TIME
from headrace.sql.relational import DEFAULT, DUPLICATES, Plan, input_name

# Stored state suffices for a number that has not risen, a set that has not grown, and the same SQL.
StateTerm = float | frozenset[str] | str

ONLY_NEW_RECORDS = "this type of stage takes only new records"


@dataclass(frozen=True)
class Needs:
    """See the methods of `ProcessorConfig` that give these. The defaults are for a stage without a plan."""

    lanes: tuple[str, ...] = (MAIN,)
    optional_lanes: tuple[str, ...] = (EVENTS,)
    named_inputs: tuple[str, ...] | None = None
    keys: tuple[str, ...] | None = None
    uses_time: bool = False
    layout: str | None = None
    remembered_fields: Sequence[str] | None = None
    # How to keep it from waiting for the end of the run, if it does wait.
    why_whole_run: str | None = None
    refuses_changelog: str | None = ONLY_NEW_RECORDS
    # The record metadata that can survive it. None is all.
    metadata: frozenset[str] | None = None


def needs_of(plan: Plan) -> Needs:
    match plan:
        case [*_, relational.Route(routes)]:
            is_total = _match_everything([condition for _, condition in routes])
            lanes = (*(name for name, _ in routes), DEFAULT)
            return Needs(lanes, (DEFAULT,) if is_total else (), refuses_changelog=None)
        case [relational.Distinct() as distinct]:
            return _of_distinct(distinct)
        case [relational.Aggregate() as aggregate]:
            query = aggregate.windowed()
            own = Needs(layout=_of_query(query).layout) if query else Needs(why_whole_run="give it a window")
            return replace(own, keys=tuple(aggregate.group_by), uses_time=bool(query), metadata=frozenset())
        case [relational.Join() as join]:
            return _of_join(join)
        case [relational.Query() as query]:
            return _of_query(query)
        case [relational.Lookup()]:
            return Needs(
                refuses_changelog="a lookup takes only new records. Give the origin's tables the method "
                "FullTable, or replicate the table that it looks in too, and join the two in the target"
            )
    return Needs(refuses_changelog=None) if relational.is_per_record(plan) else Needs()


def _of_distinct(distinct: relational.Distinct) -> Needs:
    fields = ", ".join(sorted({name.lower() for name in distinct.keys})) or "all fields"
    return Needs(
        lanes=(MAIN, DUPLICATES),
        optional_lanes=(DUPLICATES,),
        # The count is over all keys.
        keys=() if distinct.count else tuple(distinct.keys),
        uses_time=distinct.within is not None,
        layout=f"dedupe on {fields}{' by time' if distinct.within else ''}",
        remembered_fields=distinct.keys,
        refuses_changelog="it would take each change of a row for a duplicate",
    )


def _of_join(join: relational.Join) -> Needs:
    from headrace.sql.queries.plans import join_layout

    inputs = tuple(input_name(each.name) for each in join.inputs)
    advice = "set within, so that it may forget old records; or, for a table, use a lookup stage"
    return Needs(
        named_inputs=inputs,
        keys=join.shared_keys,
        uses_time=join.within is not None,
        layout=join_layout(inputs) if join.within else None,
        why_whole_run=None if join.within else advice,
        metadata=frozenset({TIME}),
    )


def _of_query(operation: relational.Query) -> Needs:
    from headrace.sql.queries.plans import PerBatch, Plain, Whole, plan_of
    from headrace.sql.queries.query import Query

    plan, query = plan_of(operation.text), Query.of(operation.text)
    own = Needs(named_inputs=query.inputs, keys=plan.keys, uses_time=TIME in query.metadata)
    if isinstance(plan, Plain):
        return replace(own, refuses_changelog=None)
    return replace(
        own,
        layout=plan.layout,
        why_whole_run=plan.reason if isinstance(plan, Whole) else None,
        refuses_changelog="only a plain SELECT with WHERE can pass those on",
        metadata=frozenset({SOURCE, TABLE, TIME} if isinstance(plan, PerBatch) else ()),
    )


def _match_everything(conditions: list[str]) -> bool:
    """Only where that is certain. `a > 1` and `a <= 1` are not, since NULL matches neither."""
    from headrace.sql.expressions import InvalidSqlError, parse, render

    try:
        trees = [parse(each) for each in conditions]
        spelt = {render(tree) for tree in trees}
        opposites = ["true", *(f"({each}) IS NOT TRUE" for each in spelt)]
        opposites += [
            f"({render(tree['children'][0])}) IS NOT NULL"
            for tree in trees
            if tree["type"] == "OPERATOR_IS_NULL"
        ]
        return any(render(parse(each)) in spelt for each in opposites)
    except InvalidSqlError:
        return False
