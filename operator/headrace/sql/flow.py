"""Which of a stage's output fields come from which of its input fields.

Lineage, redaction, `headrace plan` and the engine's guards all go by a `ColumnFlow`, and read it through the
functions that follow the class:

    passes        whether an input field comes out as it went in
    sources_of    what one output field is made from, and `made_from` for a set of them
    targets_of    what comes of one input field, and `made_of` for a set of them
    fields_after  the fields that are known to come out

None stands for a flow that cannot be known, in which any input field may go into any output field.

The rest of the module derives a processor's flows from its relational plan. `flows_of` gives them in parts
that follow one another, which is exact. `flow_of` joins the parts, for those who can do with less.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import groupby
from typing import Any, Literal, Protocol

from headrace.sql import relational
from headrace.sql.covers import Cover, Strength
from headrace.sql.fields import ALL_FIELDS, NO_FIELDS, FieldSet, fields_named, lowered
from headrace.sql.metadata import METADATA_FIELDS, TIME
from headrace.sql.relational import TEXT_METHODS, Operation, Plan, input_name
from headrace.sql.requirements import Requirement, keys_of, requirements_of

_STRENGTHS = {
    "Hash": Strength.HASHED,
    "Hmac": Strength.KEYED,
    **dict.fromkeys(("Hidden", "SetNull", "Number"), Strength.CONSTANT),
}

# Which types a reader gets back: all, those of JSON, those inferred from CSV, only text, or none known.
KeptTypes = Literal["All", "Json", "Csv", "Text", "None"]


class _Declared(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def type(self) -> str: ...


@dataclass(frozen=True)
class ColumnFlow:
    """How a stage's output fields follow from its input fields.

    An origin's input is the dataset that it reads, and a destination's output is the one that it writes.
    """

    # Each field that it sets, and the input fields which that is made from.
    assigned: Mapping[str, frozenset[str]] = field(default_factory=dict)
    # Input fields that it reads for any purpose.
    used: frozenset[str] = frozenset()
    dropped: frozenset[str] = frozenset()
    # Whether input fields that are neither assigned nor dropped pass through.
    keeps_others: bool = True
    # Input fields whose values must not leave the engine.
    masked: frozenset[str] = frozenset()
    # Assigned fields that hold exactly the value of the one input field that they are made from.
    copied: frozenset[str] = frozenset()
    # Masked fields of which some values are left as they are.
    partly_masked: frozenset[str] = frozenset()
    # The DuckDB types that it gives to assigned fields, whatever they are made from.
    types: Mapping[str, str] = field(default_factory=dict)
    # Assigned fields and their SQL. With `keeps_others`, each sees those before it.
    formulas: Sequence[tuple[str, str]] = ()
    # Other SQL that it evaluates on its input.
    conditions: Sequence[str] = ()
    # Input fields from which it makes more fields, whose names only the data can tell.
    unpacked: frozenset[str] = frozenset()
    # Whether any input field may be read, and go into any assigned field, as in code.
    reads_any: bool = False
    # For a destination.
    keeps_types: KeptTypes = "All"
    # How much of each masked field is hidden, in order, if it says more than `partly_masked` does.
    covers: Sequence[Cover] = ()
    # Masked fields that are hashed without a key, so that a guessed value can be confirmed.
    hashed: frozenset[str] = frozenset()
    # For assigned fields without a formula, the options that decide their values.
    methods: Mapping[str, str] = field(default_factory=dict)
    # If set, the name of each unpacked field is that of the field which held it, this separator, and more.
    separator: str | None = None
    # Whether any input field may be unpacked so. One that is not passes through.
    unpacks_any: bool = False
    # Used fields that another input may have in place of this one, as a query does not say whose they are.
    unqualified: frozenset[str] = frozenset()
    # What it needs of input fields, besides what its SQL does. An origin needs that of its own output.
    requirements: Sequence[Requirement] = ()
    # Fields that a destination stores as text, whatever it does with the others.
    stored_as_text: frozenset[str] = frozenset()
    # Names that it gives out, and counts on its input not to have. An input field of such a name is not
    # replaced: it fails the stage, takes the new field's place, or comes out beside it.
    introduces: frozenset[str] = frozenset()

    def covers_in(self, table: str | None) -> list[Cover]:
        """Those that apply to the records of a table, or of none."""
        plain = (
            Cover(name, when="some" if name in self.partly_masked else None) for name in sorted(self.masked)
        )
        return [each for each in self.covers or plain if each.applies_to(table)]

    @classmethod
    def in_place(cls, fields: Iterable[str]) -> ColumnFlow:
        """Each of these fields is made from itself."""
        assigned = {name: frozenset({name}) for name in fields}
        return cls(assigned=assigned, used=frozenset(assigned))

    @classmethod
    def declaring(cls, columns: Iterable[_Declared], *, keeps_others: bool = True) -> ColumnFlow:
        """Each of these fields is converted to its type."""
        types = {column.name: column.type for column in columns}
        return replace(cls.in_place(types), types=types, keeps_others=keeps_others)


# What one stage does: each flow's output is the input of the next.
Parts = Sequence[ColumnFlow | None]


def passes(flow: ColumnFlow, name: str) -> bool:
    """Whether an input field comes out as it went in."""
    return flow.keeps_others and not (fields_named(name, flow.dropped) or fields_named(name, flow.assigned))


def assigned_from(flow: ColumnFlow, name: str) -> frozenset[str] | None:
    """The input fields from which it sets an output field. None if it does not set that one."""
    return flow.assigned[made[-1]] if (made := fields_named(name, flow.assigned)) else None


def holders_of(flow: ColumnFlow, name: str) -> frozenset[str]:
    """The input fields out of which an output field may be unpacked."""
    if flow.separator is None:
        return flow.unpacked
    starts = (
        name[:end] for end in range(1, len(name)) if name.lower().startswith(flow.separator.lower(), end)
    )
    return frozenset(each for each in starts if unpacks(flow, each))


def unpacks(flow: ColumnFlow, name: str | None = None) -> bool:
    """Whether it may make fields of unknown names from this input field, or with None from any."""
    return flow.unpacks_any or bool(flow.unpacked if name is None else fields_named(name, flow.unpacked))


def sources_of(flow: ColumnFlow, name: str) -> frozenset[str]:
    """The input fields that it names as going into an output field. With `reads_any`, others may too."""
    if (sources := assigned_from(flow, name)) is not None:
        return sources
    return holders_of(flow, name) | ({name} if passes(flow, name) or name.startswith("_hr_") else set())


def targets_of(flow: ColumnFlow, name: str) -> list[str]:
    """The assigned fields that an input field may go into."""
    return [each for each, sources in flow.assigned.items() if flow.reads_any or fields_named(name, sources)]


def made_from(flow: ColumnFlow | None, outputs: FieldSet) -> FieldSet:
    """The input fields that may go into any of these output fields."""
    if flow is None or flow.reads_any:
        return ALL_FIELDS if outputs else NO_FIELDS
    named = [name for name in flow.assigned if name in outputs] if outputs.inverted else outputs.names
    found = FieldSet.of(source for name in named for source in sources_of(flow, name))
    if not outputs.inverted:
        return found
    packed = ALL_FIELDS if flow.unpacks_any else FieldSet.of(flow.unpacked)
    return found | packed | (outputs & _passing(flow))


def made_of(flow: ColumnFlow | None, inputs: FieldSet) -> tuple[FieldSet, FieldSet]:
    """The output fields that show something of these input fields, and those that may."""
    if flow is None or flow.reads_any:
        return inputs, ALL_FIELDS if inputs else NO_FIELDS
    made = FieldSet.of(name for name, read in flow.assigned.items() if any(each in inputs for each in read))
    is_unpacked = bool(inputs) if flow.unpacks_any else any(name in inputs for name in flow.unpacked)
    shown = (made | (inputs & _passing(flow))) - FieldSet.of(flow.masked - flow.partly_masked)
    return shown, ALL_FIELDS if is_unpacked else NO_FIELDS


def unchanged_in(flow: ColumnFlow | None, outputs: FieldSet) -> FieldSet:
    """The input fields whose values are sure to come out whole, in one of these output fields."""
    if flow is None or flow.reads_any or flow.unpacks_any:
        return NO_FIELDS
    converted = (
        name for name in flow.types if not flow.formulas and flow.assigned.get(name) == frozenset({name})
    )
    kept = [name for name in (*flow.copied, *converted) if name in outputs and name not in flow.masked]
    copies = FieldSet.of(source for name in kept for source in flow.assigned.get(name, ()))
    return copies | (outputs & _passing(flow)) if flow.keeps_others else copies


def fields_after(parts: Parts, entering: Iterable[str], *, is_all: bool = False) -> tuple[list[str], bool]:
    """The fields that are known to come out, and whether they are all. `is_all` says that of the input."""
    names = list(entering)
    for flow in parts:
        if flow is None:
            names, is_all = [], False
            continue
        kept = _passing(flow) if flow.keeps_others and not flow.unpacks_any else NO_FIELDS
        names = [*(name for name in names if name in kept), *flow.assigned]
        is_all = (is_all or not flow.keeps_others) and not unpacks(flow)
    return names, is_all


def _passing(flow: ColumnFlow) -> FieldSet:
    """Record metadata passes even a list of fields to keep."""
    others = ALL_FIELDS if flow.keeps_others else FieldSet.of(METADATA_FIELDS)
    return others - FieldSet.of([*flow.dropped, *flow.assigned])


def fields_in(*expressions: str) -> frozenset[str]:
    from headrace.sql.expressions import referenced_fields

    return frozenset(name for expression in expressions for name in referenced_fields(expression))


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
