"""Follows the values of one column through a pipeline, to tell whether one version shows more than another.

A stage that declares no flow may put them into any field. So a mask behind it is only as good as its code,
and other code counts as another way out.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from headrace.api.model import Json
from headrace.api.plan import ERRORS, Lane
from headrace.edits.outline import Outline, OutlinedStage
from headrace.plugin.config import DestinationConfig, ProcessorConfig
from headrace.sql.covers import Cover, Strength
from headrace.sql.expressions import names_in, parse, render, walk
from headrace.sql.flow import ColumnFlow

# In place of a field's name.
ANYWHERE, NOWHERE = "*", ""
# Stands for every column that no stage names.
UNNAMED = "?"
# Routes that part and meet again double the ways. Beyond this many, their conditions are not told apart.
_MOST_WAYS = 512
_COUNTS = ("count", "approx_count_distinct")
_HASHES = ("sha256", "sha1", "md5", "md5_number", "hash")
_ARITHMETIC = ("+", "-", "*", "/", "//", "%")
_TESTS = ("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL", "OPERATOR_NOT", "COMPARE_IN", "COMPARE_NOT_IN")
# Functions from whose result the value cannot be read. Any other may show it.
_COARSE = frozenset(
    {*_COUNTS, "sum", "avg", "mean", "median", "stddev", "length", "len", "strlen", "sign", "typeof"}
    | {"year", "quarter", "month", "week", "dayofweek", "hour", "date_part", "datepart", "date_trunc"}
    | {"~~", "!~~", "~~*", "!~~*", "contains", "starts_with", "ends_with", "regexp_matches"}
)
_DOMAIN = re.compile(r"split_part\(.*, '@', (2|-1)\)")
# A format without the day of the month makes a date coarser.
_DAY = re.compile(r"%-?[dejcxF]")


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

    @property
    def shows(self) -> bool:
        return self.field != NOWHERE and not any(each.hides_all for each in self.covers)

    def is_column(self, subject: Subject) -> bool:
        return self.is_whole or self.field == subject.name


class Hiding(NamedTuple):
    stage: str
    field: str
    is_mask: bool


def hidings(outline: Outline, table: str | None) -> Iterator[Hiding]:
    """The fields that are masked, hashed in a formula, or dropped by name."""
    for stage in outline.values():
        for flow in (flow for _, flow in stage.flows(table) if flow):
            masked = {each.field.lower() for each in flow.covers_in(table)}
            hashed = (name for _, formula in flow.formulas for name in _hashed_by(formula))
            masked.update(name for name in hashed if not passes(flow, name))
            dropped = lowered(flow.dropped) - lowered(flow.used)
            yield from (Hiding(stage.name, name, name in masked) for name in sorted(masked | dropped))


def keep_lists(outline: Outline, table: str | None) -> Iterator[tuple[str, frozenset[str]]]:
    """Each stage that lets through only the fields that it lists, and those fields."""
    for stage in outline.values():
        config = stage.config
        if stage.is_origin or (
            isinstance(config, ProcessorConfig)
            and (config.named_inputs() is not None or config.is_per_record())
        ):
            flows = (flow for _, flow in stage.flows(table) if flow and not flow.keeps_others)
            yield from ((stage.name, lowered(flow.used)) for flow in flows)


def sources(outline: Outline, stage: str, field: str, table: str | None) -> set[Source]:
    """What goes into a field that enters a stage."""
    found: set[Source] = set()
    wanted: dict[str, set[tuple[str, bool]]] = {lane.stage: {(field, True)} for lane in outline[stage].inputs}
    if not wanted:
        return {Source(Subject(field), is_itself=True)}
    for each in reversed(list(outline.values())):
        for name, is_itself in wanted.pop(each.name, ()):
            for lane, flow in each.flows(table):
                own = assigned_in(flow).get(name) if flow else None
                is_copy = bool(flow and name in lowered(flow.copied))
                if _makes(flow, name):
                    is_formula = bool(flow and name in lowered(dict(flow.formulas)))
                    found.add(Source(Subject(name, is_made=True), is_itself, is_formula))
                if own is None:
                    own = frozenset({name} if flow is None or passes(flow, name) else ())
                elif each.looks_up:
                    continue
                earlier = {(one, is_itself and (is_copy or one == name)) for one in own}
                if lane is None:
                    found.update(Source(Subject(one), is_same) for one, is_same in earlier)
                elif lane.carries_data:
                    wanted.setdefault(lane.stage, set()).update(earlier)
    return found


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
        for lane, flow in stage.flows(table):
            given = carried(lane) if lane else found
            entering[name] |= given if lane else set()
            leaving[name].update(way for each in given for way in _through(stage, flow, each, table))
            is_new = all(each.field != subject.name for each in given)
            if subject.is_made and _makes(flow, subject.name) and is_new:
                leaving[name].add(Exposure("", subject.name))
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
        ways = [entering] if is_kept and flow.keeps_others else []
        for field, read in flow.assigned.items():
            if stage.looks_up or not (flow.reads_any or (read and name in {*lowered(read), ANYWHERE})):
                continue
            if field in formulas and _only_counts(formulas[field], None if name == ANYWHERE else name):
                continue
            is_same = field in flow.copied or (field.lower() == name and field not in formulas)
            how = (
                stage.meaning(formulas[field]) if field in formulas else _unknown_formula(stage, flow, table)
            )
            is_whole = _may_show(parse(formulas[field]), name) if field in formulas else flow.reads_any
            hashed = {Cover("", Strength.HASHED)} if name in _hashed_by(formulas.get(field, "0")) else set()
            copy = replace(entering, field=field.lower(), covers=entering.covers | hashed)
            ways.append(copy if is_same or hashed else derived(field.lower(), how, is_whole=is_whole))
        if flow.unpacked and not stage.looks_up and name in {*lowered(flow.unpacked), ANYWHERE}:
            ways.append(derived(ANYWHERE, _unknown_formula(stage, flow, table)))
        if isinstance(stage.config, DestinationConfig) and not ways and name in lowered(flow.used):
            ways.append(derived(name, stage.digest, is_whole=False))
        yield from ways or [replace(entering, field=NOWHERE)]


def _looked_up(stage: OutlinedStage, subject: Subject) -> Iterator[Exposure]:
    if isinstance(stage.config, ProcessorConfig) and (flow := stage.config.dataset_flow()):
        fields = [name for name, read in assigned_in(flow).items() if subject.name in read]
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


def _only_counts(formula: str, name: str | None) -> bool:
    """Whether it only counts this field, or asks if it is NULL. None stands for any field."""

    def counts(node: dict[str, Json]) -> bool:
        is_count = str(node.get("function_name")).lower() in _COUNTS and not node.get("filter")
        is_test = node.get("type") in ("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL")
        # Around anything but the plain field, either could ask what its value is.
        return (is_count or is_test) and all(each["class"] == "COLUMN_REF" for each in list(walk(node))[1:])

    def rest(tree: Json) -> Json:
        if isinstance(tree, dict):
            return None if counts(tree) else {key: rest(each) for key, each in tree.items()}
        return list(map(rest, tree)) if isinstance(tree, list) else tree

    tree = parse(formula)
    before, after = lowered(names_in(tree)), lowered(names_in(rest(tree)))
    return bool(before and not after) if name is None else name in before - after


def _may_show(tree: Json, name: str) -> bool:
    """Whether the field, or a telling part of it, may be readable in the result."""
    if not isinstance(tree, dict):
        return isinstance(tree, list) and any(_may_show(each, name) for each in tree)
    match tree.get("class"):
        case "COLUMN_REF":
            return name in {*lowered(tree["column_names"]), ANYWHERE}
        case "CASE":
            return _may_show([tree["else_expr"], *(each["then_expr"] for each in tree["case_checks"])], name)
        case "FUNCTION":
            is_coarse = _is_coarse(tree)
        case other:
            is_coarse = other in ("COMPARISON", "CONJUNCTION", "BETWEEN") or tree.get("type") in _TESTS
    return not is_coarse and _may_show(list(tree.values()), name)


def _is_coarse(call: dict[str, Json]) -> bool:
    match function := call["function_name"].lower():
        case "strftime":
            return not _DAY.search(render(call))
        case "split_part":
            return bool(_DOMAIN.fullmatch(render(call)))
        case _:
            return function in _COARSE or (function in _ARITHMETIC and len(names_in(call)) > 1)


def _hashed_by(formula: str) -> frozenset[str]:
    """The field of which it is a hash. A hash of several is a key, and is not meant to hide them."""
    tree = parse(formula)
    while tree["class"] == "CAST":
        tree = tree["child"]
    names = lowered(names_in(tree))
    return names if len(names) == 1 and str(tree.get("function_name")).lower() in _HASHES else frozenset()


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
        ways = {replace(each, covers=each.covers | {own}) if each.field == field else each for each in ways}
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
    read = assigned_in(flow).get(name)
    return bool(flow.unpacked) if read is None else name not in read and name not in lowered(flow.copied)


def passes(flow: ColumnFlow, name: str) -> bool:
    return flow.keeps_others and name not in lowered([*flow.dropped, *flow.assigned])


def assigned_in(flow: ColumnFlow) -> Mapping[str, frozenset[str]]:
    return {name.lower(): lowered(read) for name, read in flow.assigned.items()}


def lowered(names: Iterable[str]) -> frozenset[str]:
    return frozenset(name.lower() for name in names)
