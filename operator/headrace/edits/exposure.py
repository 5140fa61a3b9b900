"""Follows the values of one column through a pipeline, to tell whether one version shows more than another.

A stage that declares no flow may put them into any field. So a mask behind it is only as good as its code,
and other code counts as another way out.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from headrace.api.plan import ERRORS, Lane
from headrace.edits.outline import Outline, OutlinedStage, upstream
from headrace.plugin.config import DestinationConfig, ProcessorConfig, plan_in
from headrace.sql.covers import Cover, Strength
from headrace.sql.disclosure import hashed_by, is_placeholder, may_show, only_counts, only_members, redacts
from headrace.sql.expressions import parse, render
from headrace.sql.fields import lowered
from headrace.sql.flow import (
    ColumnFlow,
    Parts,
    assigned_from,
    fields_in,
    holders_of,
    passes,
    targets_of,
    unpacks,
)

# In place of a field's name.
ANYWHERE, NOWHERE = "*", ""
# Stands for every column that no stage names.
UNNAMED = "?"
# Routes that part and meet again double the ways. Beyond this many, their conditions are not told apart.
_MOST_WAYS = 512


class Subject(NamedTuple):
    """A column whose values are followed. Names are in lower case."""

    name: str
    # Whether a stage makes it, as opposed to an origin finding it.
    is_made: bool = False


class Source(NamedTuple):
    """A column that goes into a field."""

    subject: Subject
    # Whether the field is that column, as opposed to being computed from it.
    is_itself: bool
    is_formula: bool = False


@dataclass(frozen=True)
class Exposure:
    """One way by which a column's values get into a field."""

    # The origin that found them, or nothing if a stage made them.
    origin: str
    field: str
    covers: frozenset[Cover] = frozenset()
    # The formulas and code that they went through. With none, the field holds them as they were.
    via: frozenset[str] = frozenset()
    # What a record must meet to come this way.
    conditions: frozenset[str] = frozenset()
    # Whether none of those formulas is known to take something away, so that the values can still be read.
    is_whole: bool = True
    # For a struct: whether no list of members has left out the others.
    has_all_members: bool = True

    @property
    def shows(self) -> bool:
        return self.field != NOWHERE and not any(each.hides_all for each in self.covers)

    def is_column(self, subject: Subject) -> bool:
        return self.is_whole or self.field == subject.name


class Hiding(NamedTuple):
    stage: str
    field: str
    is_mask: bool
    # How many parts of the stage come before it.
    part: int = 0


def hidings(outline: Outline, table: str | None) -> Iterator[Hiding]:
    """The fields that are masked, hashed or redacted in a formula, overwritten, or dropped by name."""
    origins = (flow for each in outline.values() if each.is_origin for _, flow in each.flows(table))
    declared = {name for flow in origins if flow for name in lowered(flow.used)}
    for stage in outline.values():
        for part, flow in (each for _, parts in stage.parts(table) for each in enumerate(parts)):
            if flow is None:
                continue
            masked = {each.field.lower() for each in flow.covers_in(table) if each.strength > Strength.NONE}
            hashed = (name for _, formula in flow.formulas for name in hashed_by(formula))
            masked.update(name for name in hashed if not passes(flow, name))
            masked.update(name.lower() for name, formula in flow.formulas if redacts(formula, name))
            dropped = (lowered(flow.dropped) | _overwritten(flow, declared)) - lowered(flow.used)
            yield from (Hiding(stage.name, name, name in masked, part) for name in sorted(masked | dropped))


def _overwritten(flow: ColumnFlow, declared: Collection[str]) -> frozenset[str]:
    """The fields that it sets to a constant, where that is known not to be a new field."""
    constants = ((name, formula) for name, formula in flow.formulas if not assigned_from(flow, name))
    known = (name for name, formula in constants if name.lower() in declared or is_placeholder(formula))
    return lowered(known) - flow.introduces


def counted(outline: Outline, table: str | None) -> Iterator[Hiding]:
    """The fields of which a stage lets through nothing but a count."""
    for stage, part, flow in _known_flows(outline, table):
        formulas = dict(flow.formulas)
        for name in () if flow.keeps_others else sorted(lowered(flow.used)):
            targets = targets_of(flow, name)
            if targets and all(x in formulas and only_counts(formulas[x], name) for x in targets):
                yield Hiding(stage.name, name, False, part)


def member_lists(outline: Outline, table: str | None) -> Iterator[Hiding]:
    """The structs of which a stage lets through only the members that it lists."""
    for stage, part, flow in _known_flows(outline, table):
        for name in sorted(lowered(flow.used)):
            targets = targets_of(flow, name)
            if targets and not passes(flow, name) and all(_picks(stage, flow, name, x) for x in targets):
                yield Hiding(stage.name, name, False, part)


def _known_flows(outline: Outline, table: str | None) -> Iterator[tuple[OutlinedStage, int, ColumnFlow]]:
    for stage in outline.values():
        for _, parts in stage.parts(table):
            yield from ((stage, part, flow) for part, flow in enumerate(parts) if flow)


def _picks(stage: OutlinedStage, flow: ColumnFlow, name: str, target: str) -> bool:
    """Whether only listed members get into the target. A `convert` leaves none out: it refuses them."""
    if formula := dict(flow.formulas).get(target):
        return only_members(formula, name)
    return stage.is_origin and flow.types.get(target, "").upper().startswith("STRUCT")


def keep_lists(outline: Outline, table: str | None) -> Iterator[tuple[str, frozenset[str]]]:
    """Each stage that lets through only the fields that it lists, and those fields."""
    for stage in outline.values():
        config = stage.config
        if stage.is_origin or (
            isinstance(config, ProcessorConfig)
            and (config.named_inputs() is not None or config.is_per_record() or plan_in(config))
        ):
            flows = (flow for _, flow in stage.flows(table) if flow and not flow.keeps_others)
            yield from ((stage.name, lowered(flow.used)) for flow in flows)


def sources(outline: Outline, stage: str, field: str, table: str | None, part: int = 0) -> set[Source]:
    """What goes into a field that enters a stage, or one of its later parts."""
    found: set[Source] = set()
    wanted = {stage: {(field, True)}}
    for each in (each for each in reversed(list(outline.values())) if each.name in wanted):
        for lane, parts in each.parts(table):
            names = wanted[each.name]
            for flow in reversed(parts[:part] if each.name == stage else parts):
                found.update(_made(flow, name, is_itself) for name, is_itself in names if _makes(flow, name))
                names = {one for name, is_itself in names for one in _earlier(each, flow, name, is_itself)}
            if lane is None:
                found.update(Source(Subject(name), is_itself) for name, is_itself in names)
            elif lane.carries_data or each.name == stage:
                wanted.setdefault(lane.stage, set()).update(names)
    return found


def _made(flow: ColumnFlow | None, name: str, is_itself: bool) -> Source:
    return Source(Subject(name, is_made=True), is_itself, bool(flow and name in lowered(dict(flow.formulas))))


def _earlier(
    stage: OutlinedStage, flow: ColumnFlow | None, name: str, is_itself: bool
) -> set[tuple[str, bool]]:
    """The input fields that go into an output field, each with whether it is still the same column."""
    if flow is None or (read := assigned_from(flow, name)) is None:
        return {(name, is_itself)} if flow is None or passes(flow, name) else set()
    is_copy = name in lowered(flow.copied)
    return {(one, is_itself and (is_copy or one == name)) for one in lowered(() if stage.looks_up else read)}


def follow(
    outline: Outline, subject: Subject, table: str | None, lookups: Collection[str] = ()
) -> dict[str, set[Exposure]]:
    """What leaves each stage. For a destination, that is what it writes.

    `lookups` are stages that find the column too, in the dataset that they look in.
    """
    entering: dict[str, set[Exposure]] = {}
    leaving: dict[str, set[Exposure]] = {}

    def carried(lane: Lane) -> set[Exposure]:
        if lane.stage not in leaving or not (lane.carries_data or lane.name == ERRORS):
            return set()
        stage = outline[lane.stage]
        if lane.name == ERRORS:
            return set(_in_error_records(stage, entering[lane.stage]))
        return _admitted(stage, lane, leaving[lane.stage], table)

    for name, stage in outline.items():
        entering[name], leaving[name] = set(), set()
        found = set() if subject.is_made else {Exposure(name, subject.name)}
        for lane, parts in stage.parts(table):
            given = carried(lane) if lane else found
            entering[name] |= given if lane else set()
            spelt = _with_formulas(outline, stage, parts, table)
            leaving[name] |= _through_all(stage, spelt, given, subject, table)
        if name in lookups and not subject.is_made:
            leaving[name].update(_looked_up(stage, subject))
        if stage.run_if:
            met = {stage.meaning(stage.run_if)}
            leaving[name] = {replace(each, conditions=each.conditions | met) for each in leaving[name]}
        if len(leaving[name]) > _MOST_WAYS:
            leaving[name] = {replace(each, conditions=frozenset()) for each in leaving[name]}
    return leaving


def beyond(
    shown: Iterable[Exposure],
    allowed: Collection[Exposure],
    *,
    among: Collection[Exposure] = (),
    is_strict: bool = True,
) -> list[Exposure]:
    """Those that show what none of the allowed ones does.

    Where some of `among` are hidden and some are not, the conditions that choose between them count too.
    If it is not strict, one formula is as good as another.
    """
    is_mixed = len({(each.covers, each.field == NOWHERE) for each in among if not each.via}) > 1
    common = frozenset.intersection(*(each.conditions for each in among)) if is_mixed else None
    origins = {each.origin for each in allowed}

    def permits(old: Exposure, new: Exposure) -> bool:
        if old.field == NOWHERE or (new.origin in origins and new.origin != old.origin):
            return False
        if old.covers:
            return all(any(one.includes(each) for one in new.covers) for each in old.covers)
        is_chosen = common is None or bool(new.covers) or old.conditions - common <= new.conditions
        is_as_derived = (
            old.via <= new.via if is_strict else not old.via or bool(new.via) or old.field == new.field
        )
        return is_chosen and is_as_derived

    return [new for new in shown if new.shows and not any(permits(old, new) for old in allowed)]


def _with_formulas(outline: Outline, stage: OutlinedStage, parts: Parts, table: str | None) -> Parts:
    """A mask's condition also changes when a formula of a field that it reads does, so it is given those."""
    if not any(each.when for flow in parts if flow for each in flow.covers):
        return parts
    above = (each for each in upstream(outline, [stage.name]).values() if each is not stage)
    earlier = [(each, flow) for each in above for _, flow in each.flows(table) if flow]
    found: list[ColumnFlow | None] = []
    for flow in parts:
        found.append(flow and replace(flow, covers=[_spelt_out(each, earlier) for each in flow.covers]))
        earlier += [(stage, flow)] if flow else []
    return found


def _spelt_out(cover: Cover, earlier: Sequence[tuple[OutlinedStage, ColumnFlow]]) -> Cover:
    if not (when := cover.settled(str).when):
        return cover
    wanted, formulas = set(lowered(fields_in(when))), []
    for stage, flow in reversed(earlier):
        for name, formula in reversed(flow.formulas):
            if name.lower() in wanted:
                formulas.append(f"{name.lower()} = {stage.meaning(formula)}")
                wanted |= lowered(fields_in(formula))
        copied = (flow.assigned.get(name, ()) for name in flow.copied if name.lower() in wanted)
        wanted = wanted.union(*map(lowered, copied))
    return replace(cover, when=f"{when} /* {', '.join(formulas)} */") if formulas else cover


def _through_all(
    stage: OutlinedStage, parts: Parts, ways: set[Exposure], subject: Subject, table: str | None
) -> set[Exposure]:
    for flow in parts:
        is_new = all(each.field != subject.name for each in ways)
        ways = {way for each in ways for way in _through(stage, flow, each, table)}
        if subject.is_made and is_new and _makes(flow, subject.name):
            ways.add(Exposure("", subject.name))
    return ways


def _through(
    stage: OutlinedStage, flow: ColumnFlow | None, entering: Exposure, table: str | None
) -> Iterator[Exposure]:
    def derived(field: str, how: str, *, is_whole: bool = True) -> Exposure:
        return replace(
            entering, field=field, via=entering.via | {how}, is_whole=entering.is_whole and is_whole
        )

    name = entering.field
    if name == NOWHERE:
        yield entering
    elif flow is None:
        yield from (entering, derived(ANYWHERE, stage.code(table)))
    elif flow.masked:
        yield from _masked(stage, flow.covers_in(table), entering)
    else:
        formulas, is_kept = dict(flow.formulas), name == ANYWHERE or passes(flow, name)
        ways = [entering] if (is_kept and flow.keeps_others) or name in flow.introduces else []
        known = None if name == ANYWHERE else name
        made = [each for each, read in flow.assigned.items() if read or flow.reads_any]
        for field in () if stage.looks_up else targets_of(flow, known) if known else made:
            if field in formulas and only_counts(formulas[field], known):
                continue
            is_same = field in flow.copied or (field.lower() == name and field not in formulas)
            how = (
                stage.meaning(formulas[field]) if field in formulas else _unknown_formula(stage, flow, table)
            )
            is_whole = may_show(formulas[field], known) if field in formulas else flow.reads_any
            covers = _formula_covers(stage, formulas[field], name, field) if field in formulas else set()
            copy = replace(entering, field=field.lower(), covers=entering.covers | covers)
            way = copy if is_same or covers else derived(field.lower(), how, is_whole=is_whole)
            ways.append(replace(way, has_all_members=False) if _picks(stage, flow, name, field) else way)
        if unpacks(flow, known) and not stage.looks_up:
            ways.append(derived(ANYWHERE, _unknown_formula(stage, flow, table)))
        if isinstance(stage.config, DestinationConfig) and not ways and name in lowered(flow.used):
            ways.append(derived(name, stage.digest, is_whole=False))
        yield from ways or [replace(entering, field=NOWHERE)]


def _formula_covers(stage: OutlinedStage, formula: str, name: str, target: str) -> set[Cover]:
    """The mask that a formula amounts to for the field `name`, if any."""
    if name in hashed_by(formula):
        return {Cover("", Strength.HASHED)}
    is_redacted = target.lower() == name and redacts(formula, name)
    return {Cover("", Strength.PARTIAL, stage.meaning(render(parse(formula))))} if is_redacted else set()


def _looked_up(stage: OutlinedStage, subject: Subject) -> Iterator[Exposure]:
    if isinstance(stage.config, ProcessorConfig) and (flow := stage.config.dataset_flow()):
        fields = [name.lower() for name in targets_of(flow, subject.name)]
        yield from (
            Exposure(stage.name, each) for each in fields + [subject.name] * passes(flow, subject.name)
        )


def is_other_member(shown: Exposure, subject: Subject, allowed: Iterable[Exposure]) -> bool:
    """Whether it is only a member such as `user.city`, of a column that was published but for other paths."""
    holder, *members = next(iter(shown.via)).lower().split(".") if len(shown.via) == 1 else [""]
    if holder != subject.name or not members or not all(map(str.isidentifier, members)):
        return False

    def spares(cover: Cover) -> bool:
        pairs = zip(cover.path.strip("/").split("/") if cover.path else (), members, strict=False)
        return any(step.isidentifier() and step != member for step, member in pairs)

    published = (each for each in allowed if each.covers and not each.via and each.origin == shown.origin)
    ways = [all(map(spares, each.covers)) for each in published]
    return bool(ways) and all(ways)


def _unknown_formula(stage: OutlinedStage, flow: ColumnFlow, table: str | None) -> str:
    """A stage that passes the other fields on takes one apart, whatever its options. Others run code."""
    return type(stage.config).__name__ if flow.keeps_others and not flow.reads_any else stage.code(table)


def _masked(stage: OutlinedStage, covers: Iterable[Cover], entering: Exposure) -> set[Exposure]:
    ways = {entering}
    for cover in covers:
        field = cover.field.lower()
        own = cover.settled(stage.meaning)
        copies = {
            replace(each, field=field, via=each.via | {own.method})
            for each in ways
            if each.field != field and each.field in lowered(cover.reads)
        }
        added = {own} if own.strength > Strength.NONE else set()
        ways = {replace(each, covers=each.covers | added) if each.field == field else each for each in ways}
        ways |= copies
    return ways


def _admitted(stage: OutlinedStage, lane: Lane, leaving: set[Exposure], table: str | None) -> set[Exposure]:
    flows = (flow for _, flow in stage.flows(table) if flow and not flow.masked)
    met = {f"{lane.name}: {stage.meaning(each)}" for flow in flows for each in flow.conditions}
    return {replace(each, conditions=each.conditions | met) for each in leaving} if met else leaving


def _in_error_records(stage: OutlinedStage, entering: Iterable[Exposure]) -> Iterator[Exposure]:
    for each in (each for each in entering if each.field != NOWHERE):
        if stage.redact is None:
            yield replace(each, field="record", conditions=frozenset())
        elif each.field != ANYWHERE and each.field not in stage.redact:
            yield replace(each, field="record", via=each.via | {ERRORS}, conditions=frozenset())


def _makes(flow: ColumnFlow | None, name: str) -> bool:
    if flow is None:
        return True
    if (read := assigned_from(flow, name)) is None:
        return bool(holders_of(flow, name))
    return name not in lowered(read | flow.copied)
