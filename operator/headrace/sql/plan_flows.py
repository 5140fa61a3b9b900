"""Derives a processor's column flows from its relational plan.

`flows_of` gives them in parts that follow one another, which is exact. `flow_of` joins the parts into one
flow, for those who can do with less. An operation that is not listed here has an unknown flow.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import groupby
from typing import Any

from headrace.sql import relational
from headrace.sql.covers import Cover, Strength
from headrace.sql.fields import fields_named, lowered
from headrace.sql.flow import ColumnFlow, fields_in, passes, sources_of
from headrace.sql.metadata import TIME
from headrace.sql.relational import TEXT_METHODS, Operation, Plan, input_name
from headrace.sql.requirements import keys_of, requirements_of

_STRENGTHS = {
    "Hash": Strength.HASHED,
    "Hmac": Strength.KEYED,
    **dict.fromkeys(("Hidden", "SetNull", "Number"), Strength.CONSTANT),
}


def flows_of(plan: Plan) -> list[ColumnFlow | None]:
    """A flow for each run of operations of one kind. Each one's output is the input of the next."""
    return [flow for kind, run in groupby(plan, type) for flow in _of_run(kind, list(run))]


def flow_of(plan: Plan) -> ColumnFlow | None:
    """The whole plan in one flow, which may claim less than `flows_of` does, but never more."""
    flows = flows_of(plan)
    known = [each for each in flows if each is not None and not each.unpacks_any]
    if len(known) < len(flows):
        return None
    return reduce(_followed_by, known) if known else ColumnFlow()


def join_flows(join: relational.Join, lanes: Sequence[str]) -> dict[str, ColumnFlow]:
    """What comes of each input, by its lane."""
    named, flows = {input_name(lane): lane for lane in lanes}, {}
    for side in join.inputs:
        if lane := named.get(input_name(side.name)):
            own = (each for each in join.fields if input_name(each.input) == input_name(side.name))
            flow = _copying([(each.name, each.source) for each in own], keeps_others=not join.fields)
            flows[lane] = replace(
                flow, used=flow.used.union(side.keys), dropped=frozenset(), requirements=keys_of(side.keys)
            )
    return flows


def looked_up_flow(lookup: relational.Lookup) -> ColumnFlow:
    """What a lookup adds from the rows that it looks in."""
    keys = frozenset(column for _, column in lookup.keys)
    return ColumnFlow(
        assigned={each.name: frozenset({each.source}) for each in lookup.fields},
        used=keys.union(each.source for each in lookup.fields),
        dropped=keys,
        keeps_others=not lookup.fields,
        requirements=keys_of([column for _, column in lookup.keys]),
        copied=frozenset(each.name for each in lookup.fields if each.default is None),
    )


def _of_run(kind: type, run: list[Any]) -> Iterator[ColumnFlow | None]:
    # A stage may have hundreds of these, and to join their flows one by one would take quadratic time.
    match kind:
        case relational.Compute:
            yield _computing(run)
        case relational.Cast:
            formats = {each.name: each.format for each in run if each.format}
            yield _requiring(replace(ColumnFlow.declaring(run), methods=formats), run)
        case relational.Mask:
            yield _requiring(_masking(run), run)
        case relational.Drop:
            yield ColumnFlow(dropped=frozenset(each.name for each in run))
        case _:
            derive = _of_records if issubclass(kind, relational.RecordOperation) else _of_batches
            yield from (_requiring(derive(each), [each]) for each in run)


def _requiring(flow: ColumnFlow | None, run: Plan) -> ColumnFlow | None:
    needed = [each for operation in run for each in requirements_of(operation)]
    return replace(flow, requirements=needed) if flow and needed else flow


def _of_records(operation: Operation) -> ColumnFlow | None:
    match operation:
        case relational.Filter(condition) | relational.Check(condition):
            return _testing([condition])
        case relational.Route(lanes):
            return _testing([condition for _, condition in lanes])
        case relational.Project(pairs):
            return _copying(pairs, keeps_others=False)
        case relational.Rename(pairs):
            flow = _copying(pairs, keeps_others=True)
            return replace(flow, introduces=lowered(flow.assigned) - lowered(flow.used))
        case relational.Flatten(fields, separator):
            named = frozenset(fields)
            return ColumnFlow(
                used=named, dropped=named, unpacked=named, separator=separator, unpacks_any=not named
            )
        case relational.Parse():
            return _parsing(operation)
    return None


def _of_batches(operation: Operation) -> ColumnFlow | None:
    match operation:
        case relational.ParseXml():
            return _parsing(operation)
        case relational.Unnest(name, index):
            source = frozenset({name})
            return ColumnFlow(assigned=dict.fromkeys(filter(None, [name, index]), source), used=source)
        case relational.Distinct(keys):
            return ColumnFlow(used=frozenset(keys))
        case relational.Aggregate():
            return _aggregating(operation)
        case relational.Lookup():
            return _looking_up(operation)
    return None


def _testing(conditions: list[str]) -> ColumnFlow:
    return ColumnFlow(used=fields_in(*conditions), conditions=conditions)


def _copying(pairs: Sequence[tuple[str, str]], *, keeps_others: bool) -> ColumnFlow:
    assigned = {name: frozenset({source}) for name, source in pairs}
    sources = frozenset(source for _, source in pairs)
    return ColumnFlow(
        assigned, sources, sources.difference(assigned), keeps_others=keeps_others, copied=frozenset(assigned)
    )


def _computing(run: Sequence[relational.Compute]) -> ColumnFlow:
    assigned: dict[str, frozenset[str]] = {}
    used: set[str] = set()
    for each in run:
        sources: set[str] = set()
        for name in fields_in(each.expr):
            earlier = fields_named(name, assigned)
            sources |= assigned[earlier[-1]] if earlier else {name}
        assigned[each.name] = frozenset(sources)
        used |= sources
    return ColumnFlow(assigned, frozenset(used), formulas=[(each.name, each.expr) for each in run])


def _masking(run: Sequence[relational.Mask]) -> ColumnFlow:
    covers = [cover for each in run for cover in _covers(each)]
    assigned: dict[str, frozenset[str]] = {}
    hidden: set[str] = set()
    for each in covers:
        # A Custom mask may put other fields in, as they are after the masks before it.
        read = {each.field, *each.reads}
        others = lowered(read) - {each.field.lower()}
        earlier = (assigned[made] for name in read for made in fields_named(name, assigned))
        assigned[each.field] = frozenset(read).union(*earlier)
        if others:
            hidden.discard(each.field.lower())
        elif each.is_whole and not each.table:
            hidden.add(each.field.lower())
    conditions = [sql for each in run for sql in (each.when, each.expr) if sql]
    return ColumnFlow(
        assigned=assigned,
        used=fields_in(*conditions).union(each.name for each in run if not each.optional),
        masked=frozenset(assigned),
        hashed=frozenset(each.name for each in run if each.method in ("Hash", "HashSkipFirst")),
        partly_masked=frozenset(name for name in assigned if name.lower() not in hidden),
        types={each.name: "VARCHAR" for each in run if not each.paths and each.method in TEXT_METHODS},
        conditions=conditions,
        covers=covers,
    )


def _covers(mask: relational.Mask) -> Iterator[Cover]:
    reads, strength = frozenset[str](), _STRENGTHS.get(mask.method, Strength.PARTIAL)
    if mask.expr:
        from headrace.sql.disclosure import strength_of

        reads, strength = fields_in(mask.expr), strength_of(mask.expr, mask.name)
    cover = Cover(mask.name, strength, mask.expr or mask.method, mask.keep or 0, mask.table, reads=reads)
    for path in mask.paths or [""]:
        yield replace(cover, path=path.lower() or None, when=mask.when)


def _parsing(parse: relational.Parse | relational.ParseXml) -> ColumnFlow:
    types = {column.name: column.type for column in parse.columns} or {parse.field: "JSON"}
    source = frozenset({parse.field})
    return ColumnFlow(
        assigned=dict.fromkeys(types, source),
        used=source,
        dropped=source if relational.drops_text(parse) else frozenset(),
        types=types,
        methods=dict.fromkeys(types, repr(parse)),
    )


def _aggregating(aggregate: relational.Aggregate) -> ColumnFlow:
    def read(expression: str) -> frozenset[str]:
        return frozenset(TIME if name.lower() in aggregate.bounds else name for name in fields_in(expression))

    assigned = {name: frozenset({TIME}) for name in aggregate.bounds}
    assigned |= {name: frozenset({name}) for name in aggregate.group_by}
    assigned |= {each.name: read(each.expr) for each in aggregate.fields}
    is_zoned = aggregate.window and aggregate.window.time_zone
    return ColumnFlow(
        assigned=assigned,
        used=frozenset().union(*assigned.values()),
        keeps_others=False,
        copied=frozenset(aggregate.group_by),
        types=dict.fromkeys(aggregate.bounds, "TIMESTAMP WITH TIME ZONE" if is_zoned else "TIMESTAMP"),
        formulas=[
            (each.name, each.expr) for each in aggregate.fields if read(each.expr) == fields_in(each.expr)
        ],
    )


def _looking_up(lookup: relational.Lookup) -> ColumnFlow:
    keys = frozenset(name for name, _ in lookup.keys)
    matched = sorted((name.lower(), column.lower()) for name, column in lookup.keys)
    return ColumnFlow(
        assigned={each.name: keys for each in lookup.fields},
        used=keys,
        unpacked=frozenset() if lookup.fields else keys,
        methods={each.name: repr((each.source.lower(), each.default, matched)) for each in lookup.fields},
    )


def _followed_by(first: ColumnFlow, second: ColumnFlow) -> ColumnFlow:
    def behind(names: Iterable[str]) -> frozenset[str]:
        return frozenset(source for name in names for source in sources_of(first, name))

    def is_input(name: str) -> bool:
        return sources_of(first, name) == {name} and not fields_named(name, first.assigned)

    kept = {name: sources for name, sources in first.assigned.items() if passes(second, name)}
    assigned = kept | {name: behind(sources) for name, sources in second.assigned.items()}
    copies = (
        name
        for name in second.copied
        if all(is_input(each) or fields_named(each, first.copied) for each in second.assigned[name])
    )
    formulas = _formulas_after(first, second)
    both = ColumnFlow(
        assigned=assigned,
        used=first.used | behind(second.used),
        dropped=frozenset(
            name for name in first.dropped | second.dropped if not fields_named(name, assigned)
        ),
        keeps_others=first.keeps_others and second.keeps_others,
        copied=first.copied.intersection(kept).union(copies),
        types={name: type_ for name, type_ in first.types.items() if name in kept} | dict(second.types),
        formulas=formulas,
        conditions=[*first.conditions, *(x for x in second.conditions if all(map(is_input, fields_in(x))))],
        unpacked=first.unpacked | behind(second.unpacked),
    )
    # Where a formula cannot be kept, any change to either half must count as a change of the field.
    halves = repr([(each.formulas, each.types, each.methods, each.covers) for each in (first, second)])
    unsaid = assigned.keys() - both.copied - dict(formulas).keys()
    return _with_masks(replace(both, methods=dict.fromkeys(unsaid, halves)), first, second)


def _formulas_after(first: ColumnFlow, second: ColumnFlow) -> list[tuple[str, str]]:
    """Each formula sees the input and the formulas before it, and nothing else that either half does."""
    earlier = list(first.formulas) if all(passes(second, name) for name, _ in first.formulas) else []
    said = [name for name, _ in earlier]
    read = fields_in(*(formula for _, formula in second.formulas))
    is_plain = all(fields_named(name, said) or (passes(first, name) and not first.unpacked) for name in read)
    return [*earlier, *(second.formulas if is_plain and first.keeps_others else ())]


def _with_masks(both: ColumnFlow, first: ColumnFlow, second: ColumnFlow) -> ColumnFlow:
    """A field counts as masked only if it is at the end. What went into it stays out of error records."""
    standing = second.masked.union(name for name in first.masked if passes(second, name))
    hidden = first.masked.union(source for name in second.masked for source in sources_of(first, name))
    spared = second.partly_masked | (first.partly_masked - second.masked) | (hidden - standing)
    return replace(
        both,
        masked=standing | hidden,
        partly_masked=spared,
        hashed=second.hashed | ((first.hashed & standing) - second.masked),
        covers=[*(each for each in first.covers if each.field in standing), *second.covers],
    )
