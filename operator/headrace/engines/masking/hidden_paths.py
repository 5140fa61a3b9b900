"""Follows the fields of an origin down the lanes, to find those that a mask or a drop is meant for."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from headrace.api.errors import blaming
from headrace.api.model import Json
from headrace.api.plan import PlannedStage
from headrace.plugin.config import DestinationConfig, ProcessorConfig, plan_in
from headrace.plugin.hiding import Hidden, hidden_in
from headrace.plugin.steps import new_names
from headrace.sql import relational
from headrace.sql.covers import EVERY_ITEM
from headrace.sql.fields import spellings
from headrace.sql.flow import ColumnFlow
from headrace.sql.plan_flows import flow_of
from headrace.stages.registry import config_of, stage_type

# A field, and then members of structs, with ITEM for the items of a list.
Path = tuple[str, ...]
ITEM = "[]"
# For each path on a lane, the path of the origin that it comes from.
_Trails = set[tuple[Path, Path]]


@dataclass(frozen=True)
class HiddenTarget:
    stage: str
    hidden: Hidden
    # How many of the stage's operations come first. `hidden` names a field as those leave it.
    place: int = 0


@dataclass(frozen=True)
class Arrivals:
    # The paths that a target names, or that hold the part which it names.
    named: Mapping[HiddenTarget, set[Path]]
    # The paths whose whole value some target hides.
    hidden: set[Path]


def folded(path: Iterable[str]) -> Path:
    return tuple(each.lower() for each in path)


def segments(path: str) -> Path:
    return folded(path.strip("/").split("/"))


def is_related(one: Path, other: Path) -> bool:
    """Whether one lies within the other."""
    length = min(len(one), len(other))
    return folded(one[:length]) == folded(other[:length])


class HiddenPaths:
    def __init__(self, stages: Sequence[PlannedStage], parameters: Mapping[str, Json]) -> None:
        self._stages = {stage.name: stage for stage in stages}
        self._parameters = parameters
        self.targets = [
            HiddenTarget(stage.name, hidden, place)
            for stage in stages
            if issubclass(stage_type(stage.type), ProcessorConfig)
            for place, hidden in hidden_in(plan_in(config_of(stage)))
        ]
        # For each stage that hides something: itself, and the stages whose records can reach it.
        self.above = {name: self._above(name) for name in {target.stage for target in self.targets}}

    def _above(self, name: str) -> set[str]:
        found = {name}
        for stage in reversed(self._stages.values()):
            if stage.name in found:
                found.update(lane.stage for lane in stage.inputs if lane.carries_data)
        return found & self._stages.keys()

    @cached_property
    def _configs(self) -> dict[str, ProcessorConfig]:
        needed = set[str]().union(*self.above.values())
        configs = {name: config_of(stage) for name, stage in self._stages.items() if name in needed}
        return {name: each for name, each in configs.items() if isinstance(each, ProcessorConfig)}

    @cached_property
    def _flows(self) -> dict[str, dict[str, ColumnFlow | None]]:
        found = {}
        for name, config in self._configs.items():
            lanes = [lane for lane in self._stages[name].inputs if lane.carries_data]
            flows = config.input_flows(list(map(str, lanes))) or {}
            found[name] = {lane.stage: flows.get(str(lane)) or config.column_flow() for lane in lanes}
        return found

    def _earlier(self, target: HiddenTarget) -> relational.Plan:
        return plan_in(self._configs[target.stage])[: target.place] if target.place else ()

    def is_made_above(self, target: HiddenTarget) -> bool:
        own = (flow_of([operation]) for operation in self._earlier(target))
        return _makes(own, target.hidden.name) or self.is_assigned_above(target.stage, target.hidden.name)

    def is_assigned_above(self, stage: str, name: str) -> bool:
        flows = (flow for each in self.above[stage] - {stage} for flow in self._flows.get(each, {}).values())
        return _makes(flows, name)

    def is_published(
        self, stage: str, path: Path, table: str | None, through: str | None = None, place: int = 0
    ) -> bool:
        """Whether what enters a stage there gets to a destination, and meets no mask or drop of its field.

        With `through`, only the ways that pass that stage count. With `place`, the path is one that the
        stage has after so many operations.
        """
        through = None if stage == through else through
        config = config_of(self._stages[stage])
        if isinstance(config, DestinationConfig):
            return through is None
        trails = {(path, path)}
        own = [each for each in self.targets if each.stage == stage and each.hidden.applies_to(table)]
        if own or place:
            for index, operation in enumerate(plan_in(config)[place:], start=place):
                names = folded(each.hidden.name for each in own if each.place == index)
                trails = self._after(
                    [operation], {each for each in trails if each[0][0].lower() not in names}
                )
        elif isinstance(config, ProcessorConfig):
            trails = set(self._through(config, config.column_flow(), trails))
        return any(
            self.is_published(name, moved, table, through)
            for moved, _ in trails
            for name, reader in self._stages.items()
            if any(lane.stage == stage and lane.carries_data for lane in reader.inputs)
        )

    def shares_origin(self, stage: str, target: HiddenTarget) -> bool:
        return not self._above(stage).isdisjoint(self.above[target.stage])

    def expected(self, target: HiddenTarget) -> set[Path] | None:
        """Fields of which an origin needs one for this target. None if a stage between may supply it."""
        names = {target.hidden.name}
        between = [
            self._configs[name] for name in self.above[target.stage] & self._configs.keys() - {target.stage}
        ]
        flows = [each.column_flow() if each.is_per_record() else None for each in between]
        for flow in (*flows, flow_of(self._earlier(target))):
            if flow is None or flow.unpacked:
                return None
            names |= flow.used
        return {(name,) for name in names if not name.startswith("_hr_")}

    def follow(
        self, origin: str, table: str | None, paths: Collection[Path], repeats: Collection[str] = ()
    ) -> Arrivals:
        leaving: dict[str, _Trails] = {origin: {(path, path) for path in paths}}
        found = Arrivals(defaultdict(set), set())
        for name, config in (each for each in self._configs.items() if each[0] != origin):
            flows = {source: flow for source, flow in self._flows[name].items() if source in leaving}
            entering = set[tuple[Path, Path]]().union(*(leaving[source] for source in flows))
            with blaming(name):
                for target in self.targets:
                    if target.stage == name and target.hidden.applies_to(table):
                        _meet(target, self._after(self._earlier(target), entering), repeats, found)
                after = [self._through(config, flow, leaving[source]) for source, flow in flows.items()]
                leaving[name] = {trail for trails in after for trail in trails}
        return found

    def _through(
        self, config: ProcessorConfig, flow: ColumnFlow | None, trails: _Trails
    ) -> Iterator[tuple[Path, Path]]:
        plan = config.relational_plan() or ()
        if len(plan) < 2 or not any(
            isinstance(each, relational.RenameAll | relational.Flatten) for each in plan
        ):
            return self._past(plan[0] if len(plan) == 1 else None, flow, trails)
        return iter(self._after(plan, trails))

    def _after(self, plan: relational.Plan, trails: _Trails) -> _Trails:
        for operation in plan:
            trails = set(self._past(operation, flow_of([operation]), trails)) if trails else trails
        return trails

    def _past(
        self, operation: relational.Operation | None, flow: ColumnFlow | None, trails: _Trails
    ) -> Iterator[tuple[Path, Path]]:
        if isinstance(operation, relational.RenameAll):
            names = dict(new_names(operation, {path[0] for path, _ in trails}, self._parameters))
            yield from (((names[path[0]], *path[1:]), start) for path, start in trails if path[0] in names)
            return
        for path, start in trails:
            if isinstance(operation, relational.Flatten):
                yield _flattened(operation, path), start
            elif isinstance(operation, relational.Unnest) and folded(path[:2]) == (
                operation.field.lower(),
                ITEM,
            ):
                yield (path[0], *path[2:]), start
            else:
                yield from ((each, start) for each in _moved(path, flow))


def _makes(flows: Iterable[ColumnFlow | None], name: str) -> bool:
    name = name.lower()
    made = (pair for flow in flows if flow for pair in flow.assigned.items())
    return any(field.lower() == name and name not in folded(sources) for field, sources in made)


def _flattened(flatten: relational.Flatten, path: Path) -> Path:
    """Where a member ends up. Only the part of its path that leads through structs becomes a name."""
    structs = path.index(ITEM) if ITEM in path else len(path)
    is_chosen = not flatten.fields or path[0].lower() in folded(flatten.fields)
    length = min(structs, flatten.depth + 1) if is_chosen else 1
    return flatten.separator.join(path[:length]), *path[length:]


def _moved(path: Path, flow: ColumnFlow | None) -> Iterator[Path]:
    """A copy of a field that stays is not followed: to hide the copy is not to hide the field."""
    if flow is None or flow.reads_any:
        yield path
        return
    field, assigned = path[0].lower(), folded(flow.assigned)
    is_gone = field in folded(flow.dropped) or not flow.keeps_others
    for name, sources in flow.assigned.items():
        if field not in folded(sources):
            continue
        if name.lower() == field or (is_gone and name in flow.copied):
            yield name, *path[1:]
        elif field in folded(flow.dropped) and len(path) == 1:
            yield (name,)
    if not is_gone and field not in assigned:
        yield path


def _meet(target: HiddenTarget, trails: _Trails, repeats: Collection[str], found: Arrivals) -> None:
    name = target.hidden.name.lower()
    parts = [_without_positions(segments(path)) for path in target.hidden.paths] or [()]
    spelt = spellings(name, {path[0] for path, _ in trails}, repeats)
    for path, start in (each for each in trails if each[0][0] in spelt):
        inner = _without_positions(folded(path[1:]))
        if any(inner[: len(part)] == part for part in parts):
            found.hidden.add(folded(start))
        if path[0].lower() == name and (not inner or inner in parts):
            found.named[target].add(start)


def _without_positions(path: Path) -> Path:
    return tuple(ITEM if each.isdigit() or each == EVERY_ITEM else each for each in path)
