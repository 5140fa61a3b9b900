"""Finds edits that the records in a stage's state would evade, or for which that state is too little.

Held records have passed the earlier version's stages above them, and will pass the new version's below.
So each field that is held must be made in the same way in both.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from headrace.api.plan import Lane
from headrace.edits.exposure import UNNAMED
from headrace.edits.outline import Outline, OutlinedStage, downstream, reads, tables_told_apart, upstream
from headrace.edits.stalls import Stall, consent, quoted
from headrace.plugin.config import OriginConfig, ProcessorConfig, StageConfig
from headrace.sql.covers import Cover, Strength
from headrace.sql.fields import lowered
from headrace.sql.flow import ColumnFlow, assigned_from, holders_of, passes, unpacks
from headrace.sql.state import StateTerm
from headrace.sql.times import TIME


class _Read(NamedTuple):
    origin: str
    field: str


# All that goes into a field: what is read, formulas, and masks. Nothing, if the field is not there.
_Recipe = frozenset[_Read | Cover | str]


class Misfit(NamedTuple):
    why: str
    # Whether the held records would show what the edit hides. Those may not go on as they are.
    leaks: bool = False


class HeldEdit(NamedTuple):
    """How one stage's state does not fit an edit."""

    stage: str
    heir: str
    misfits: list[Misfit]
    discard: str
    keep: str | None

    def stall(self) -> Stall:
        keeping = f" to go on with the state as it is, add '{self.keep}' instead;" if self.keep else ""
        message = (
            f"'{self.stage}' holds state from before an edit, which does not fit it: "
            f"{'; '.join(each.why for each in self.misfits)}. Change it back. To give up that state, and the "
            f"records that wait in it, add '{self.discard}' to the Job's discardOffsets;{keeping} "
            "to start over, change its resetToken"
        )
        return Stall(self.stage, "OrphanedOffsets", message, self.discard)


def held_edit(before: Outline, holder: str, after: Outline, heir: str) -> HeldEdit | None:
    old, new = upstream(before, [holder]), upstream(after, [heir])
    misfits = [
        *_outgrown(before[holder], after[heir]),
        *_evaded(before, holder, after, heir),
        *_moved_conditions(old, downstream(before, holder), new),
    ]
    if not misfits:
        return None
    keep = None if any(each.leaks for each in misfits) else consent(holder, old, new, kind="keep-")
    return HeldEdit(holder, heir, misfits, consent(holder, old, new), keep)


def _outgrown(old: OutlinedStage, new: OutlinedStage) -> Iterator[Misfit]:
    if not (isinstance(old.config, ProcessorConfig) and isinstance(new.config, ProcessorConfig)):
        return

    def suffices(was: StateTerm | None, now: StateTerm) -> bool:
        if isinstance(was, frozenset) and isinstance(now, frozenset):
            return set(map(new.meaning, now)) <= set(map(old.meaning, was))
        if isinstance(was, str) and isinstance(now, str):
            return old.meaning(was) == new.meaning(now)
        return isinstance(was, int | float) and isinstance(now, int | float) and now <= was

    held = old.config.state_terms(old.parameters)
    for name, term in new.config.state_terms(new.parameters).items():
        if not suffices(held.get(name), term):
            yield Misfit(f"{name} has changed")


def _moved_conditions(old: Outline, below: Outline, new: Outline) -> Iterator[Misfit]:
    def conditions(outline: Outline) -> set[str]:
        flows = ((stage, flow) for stage in outline.values() for _, flow in stage.flows(None))
        return {stage.meaning(each) for stage, flow in flows if flow for each in flow.conditions}

    if (conditions(new) - conditions(old)) & conditions(below):
        yield Misfit("a condition has moved in front of it, and its records would not be tested", leaks=True)


def _evaded(before: Outline, holder: str, after: Outline, heir: str) -> Iterator[Misfit]:
    old, new = upstream(before, [holder]), upstream(after, [heir])
    needed = _named({heir: after[heir], **downstream(after, heir)}) | _named(
        downstream(before, holder), made=True
    )
    hidden: set[str] = set()
    changed: set[str] = set()
    for table in (each for each in tables_told_apart(old, new) if reads(old, each) and reads(new, each)):
        names = {UNNAMED, TIME, *_named(old, table), *_named(new, table)}
        origins = frozenset(old.keys() & new.keys())
        was, now = _Recipes(old, table, names, origins), _Recipes(new, table, names, origins)
        for earlier, later in _paired(before[holder], after[heir]):
            held, passes_on = _held_fields(after[heir], later, names)
            for name in held:
                one, other = was.entering(earlier, name), now.entering(later, name)
                is_addition = passes_on and name not in needed and _is_addition(name, one, other)
                if (one and not other) or _is_newly_masked(one, other):
                    hidden.add(name)
                elif one != other and not is_addition:
                    changed.add(name)
    if hidden:
        what = quoted(hidden - {UNNAMED}) if UNNAMED not in hidden else "some fields"
        yield Misfit(f"its records have {what}, which stages before it now mask, drop or rename", leaks=True)
    if changed := changed - hidden:
        what = quoted(changed - {UNNAMED}) if UNNAMED not in changed else "its fields"
        yield Misfit(f"stages before it now make {what} in another way")


def _paired(old: OutlinedStage, new: OutlinedStage) -> list[tuple[list[Lane], list[Lane]]]:
    """A stage that names its inputs holds each apart."""
    is_named = isinstance(new.config, ProcessorConfig) and new.config.named_inputs() is not None
    if is_named and set(old.inputs) == set(new.inputs):
        return [([lane], [lane]) for lane in new.inputs]
    return [(list(old.inputs), list(new.inputs))]


def _held_fields(stage: OutlinedStage, lanes: list[Lane], names: set[str]) -> tuple[set[str], bool]:
    """The fields on which its state depends, and whether it merely passes on those that it does not use."""
    flows = [flow for lane, flow in stage.flows(None) if lane in lanes]
    config = stage.config
    times = {TIME} if isinstance(config, ProcessorConfig) and config.uses_time() else set()
    if isinstance(config, ProcessorConfig) and (only := config.remembered_fields()) is not None:
        return (set(lowered(only)) or names - {TIME}) | times, False
    if any(flow is None or flow.reads_any or flow.keeps_others for flow in flows):
        return names - {TIME} | times, True
    return {name for flow in flows if flow for name in lowered(flow.used)} | times, False


def _is_addition(name: str, old: _Recipe, new: _Recipe) -> bool:
    """A new field, which the held records simply lack."""
    was_made = any(not isinstance(each, _Read) or each.field != name for each in old)
    return not was_made and not any(isinstance(each, _Read) and each.field == name for each in new)


def _is_newly_masked(old: _Recipe, new: _Recipe) -> bool:
    earlier = [each for each in old if isinstance(each, Cover)]
    covers = (each for each in new if isinstance(each, Cover) and each.strength > Strength.NONE)
    return bool(old) and any(not any(one.includes(each) for one in earlier) for each in covers)


def _named(outline: Outline, table: str | None = None, *, made: bool = False) -> set[str]:
    """The fields that stages mention, or those that they make."""
    flows = [flow for stage in outline.values() for _, flow in stage.flows(table) if flow]
    parts = ((flow.assigned,) if made else (flow.assigned, flow.used, flow.dropped) for flow in flows)
    return {name for part in parts for names in part for name in lowered(names)}


@dataclass
class _Recipes:
    outline: Outline
    table: str | None
    names: set[str]
    # An origin that only one version has may be the other's under a new name.
    origins: frozenset[str]
    _leaving: dict[str, dict[str, _Recipe]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for stage in self.outline.values():
            results = []
            for lane, parts in stage.parts(self.table):
                recipes = {name: self.entering([lane], name) for name in self.names} if lane else None
                for flow in parts:
                    recipes = {name: self._made(stage, recipes, flow, name) for name in self.names}
                results.append(recipes or {})
            self._leaving[stage.name] = {
                name: frozenset(part for each in results for part in each.get(name, ()))
                for name in self.names
            }

    def entering(self, lanes: list[Lane], name: str) -> _Recipe:
        parts = (
            self._leaving[lane.stage].get(name, ()) if lane.carries_data else {lane.name} for lane in lanes
        )
        return frozenset(each for part in parts for each in part)

    def _made(
        self, stage: OutlinedStage, entering: Mapping[str, _Recipe] | None, flow: ColumnFlow | None, name: str
    ) -> _Recipe:
        """Nothing enters an origin."""

        def given(*names: str) -> _Recipe:
            if entering is None:
                origin = stage.name if stage.name in self.origins else ""
                return frozenset(_Read(origin, each.lower()) for each in names)
            return frozenset(part for each in names for part in entering.get(each.lower(), ()))

        config = stage.config
        if name == TIME:
            clock = config.event_time if isinstance(config, OriginConfig) else None
            return given(name) | ({stage.meaning(clock.field or clock.expr or "")} if clock else set())
        if flow is None or (flow.reads_any and assigned_from(flow, name) is not None):
            return given(*(self.names - {TIME} if entering else [name])) | {stage.code(self.table)}
        if flow.masked:
            covers = (each for each in flow.covers_in(self.table) if each.field.lower() == name)
            own = {each.settled(stage.meaning) for each in covers}
            return given(name) and given(name, *(assigned_from(flow, name) or ())) | own
        if (read := assigned_from(flow, name)) is None:
            holders = holders_of(flow, name) if name != UNNAMED else flow.unpacked
            is_unpacked = holders or (name == UNNAMED and unpacks(flow))
            how = f"{self._action(stage)} {flow.separator}"
            unpacked = given(*holders) | {how} if is_unpacked else frozenset()
            return unpacked | (given(name) if passes(flow, name) else frozenset())
        if entering is None or name in lowered(flow.copied):
            return given(*read)
        formulas = {key.lower(): stage.meaning(text) for key, text in flow.formulas}
        types = {key.lower(): type_.upper() for key, type_ in flow.types.items()}
        is_coded = not _is_per_record(config) and name not in formulas and lowered(read) != {TIME}
        methods = {text for key, text in flow.methods.items() if key.lower() == name}
        own_part = {formulas.get(name) or types.get(name, ""), *[self._action(stage)] * is_coded}
        return given(*read) | own_part | methods

    def _action(self, stage: OutlinedStage) -> str:
        is_plain = stage.looks_up or _is_per_record(stage.config)
        return type(stage.config).__name__ if is_plain else stage.digest


def _is_per_record(config: StageConfig | None) -> bool:
    return isinstance(config, ProcessorConfig) and config.is_per_record()
