"""What one stage does to a set of columns, going by the `ColumnFlow` that its type declares."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from headrace.analysis.lineage.columns import Column, Columns, Kind, Mark, combined, either, whichever
from headrace.analysis.lineage.types import family, result_type, spelled, with_values
from headrace.api.model import Json
from headrace.sql.expressions import parse, referenced_fields
from headrace.sql.flow import ColumnFlow

_JSON_FAMILIES = ("number", "VARCHAR", "BOOLEAN")
_METADATA_PREFIX = "_hr_"


@dataclass(frozen=True)
class Use:
    """A stage depends on these columns."""

    job: str
    stage: str
    columns: tuple[Column, ...]
    # What it evaluates on them, or the type to which it converts them, if it does either.
    expression: str | None = None
    converted_to: str | None = None


@dataclass
class StageTrace:
    """One stage of one Job. It notes what the stage depends on, as columns are passed through it."""

    job: str
    stage: str
    parameters: Mapping[str, Json]
    is_origin: bool = False
    uses: list[Use] = field(default_factory=list)
    masked: list[Column] = field(default_factory=list)
    formulas: list[tuple[str, str]] = field(default_factory=list)
    # What enters it, if there is no telling which of that it uses.
    swallowed: list[Columns] = field(default_factory=list)

    def apply(self, flow: ColumnFlow | None, entering: Columns) -> Columns:
        if flow is None or flow.reads_any:
            self.swallowed.append(entering)
        if flow is None:
            return Columns(others=Column.beginning(self._mark("Opaque")))
        self.use(flow.used, flow.conditions, entering)
        assigned = self._assigned(flow, entering)
        leaving = self._passed(flow, entering).having(assigned.values())
        return leaving if flow.keeps_types == "All" else _less_types(leaving, flow)

    def join(self, sides: Sequence[tuple[ColumnFlow, Columns]]) -> Columns:
        results = [self.apply(flow, entering) for flow, entering in sides]
        makers: dict[str, list[Column]] = {}
        for (flow, _), result in zip(sides, results, strict=True):
            for name in flow.assigned:
                makers.setdefault(name.lower(), []).append(result.get(name))
        return combined(results, whichever).having(map(whichever, makers.values()))

    def use(self, names: Iterable[str], conditions: Iterable[str], entering: Columns) -> None:
        self.uses += [Use(self.job, self.stage, (_read(entering, name),)) for name in sorted(names)]
        for condition in conditions:
            self._evaluate(condition, entering)

    def _mark(self, kind: Kind, name: str = "") -> Mark:
        return Mark(kind, self.job, self.stage, name.lower())

    def _assigned(self, flow: ColumnFlow, entering: Columns) -> dict[str, Column]:
        done: dict[str, Column] = {}
        self.formulas += flow.formulas
        for name, expression in flow.formulas:
            visible = entering.having(done.values()) if flow.keeps_others else entering
            done[name] = self._computed(name, expression, visible)
        for name, sources in flow.assigned.items():
            if name not in done:
                done[name] = self._set(name, [_read(entering, each) for each in sorted(sources)], flow)
        return done

    def _computed(self, name: str, expression: str, visible: Columns) -> Column:
        root = parse(expression)
        if root["class"] == "COLUMN_REF" and root["column_names"] == list(referenced_fields(expression)):
            return self._copy(name, _read(visible, root["column_names"][0]))
        use = self._evaluate(expression, visible)
        assert use.expression
        type_ = result_type(use.expression, {each.name: each.type for each in use.columns})
        return replace(self._derived(name, use.columns), type=type_)

    def _evaluate(self, expression: str, visible: Columns) -> Use:
        bound = with_values(expression, self.parameters)
        columns = tuple(_read(visible, name) for name in referenced_fields(bound))
        self.uses.append(Use(self.job, self.stage, columns, bound))
        return self.uses[-1]

    def _set(self, name: str, sources: list[Column], flow: ColumnFlow) -> Column:
        if name in flow.copied and len(sources) == 1:
            return self._copy(name, sources[0])
        column = self._derived(name, sources)
        in_place = [each.name.lower() for each in sources] == [name.lower()]
        if name in flow.types:
            column = replace(column, type=spelled(flow.types[name]))
            needed = tuple(each for each in sources if name in flow.used)
            self.uses.append(Use(self.job, self.stage, needed, converted_to=column.type))
        elif in_place:
            column = replace(column, type=sources[0].type)
        if name in flow.masked:
            self.masked += sources
            column = column.marked(self._mark("Hashed", name)) if name in flow.hashed else column
            spared = column.clear | column.partly_clear if name in flow.partly_masked else frozenset()
            return replace(column, clear=frozenset(), partly_clear=spared)
        return column.marked(self._mark("Made", name)) if self.is_origin else column

    def _copy(self, name: str, source: Column) -> Column:
        copy = replace(source, name=name)
        return copy if name.lower() == source.name.lower() else copy.marked(self._mark("Made", name))

    def _derived(self, name: str, sources: Sequence[Column]) -> Column:
        """A field that goes into its own new value must have been there, so the stage does not make it."""
        own = next((each for each in sources if each.name.lower() == name.lower()), None)
        start = own or Column.beginning(self._mark("Made", name))
        return replace(
            either([start, *sources]),
            name=name,
            present=all(each.present for each in sources),
            type=None,
            identity=start.identity,
            unchanged_since=frozenset(),
        )

    def _passed(self, flow: ColumnFlow, entering: Columns) -> Columns:
        if flow.keeps_others:
            passed = entering.having(self._dropped(name) for name in flow.dropped)
        else:
            passed = Columns(others=self._dropped(""))
        if not flow.unpacked:
            return passed
        packed = [_read(entering, name) for name in sorted(flow.unpacked)]
        inner = either([Column.beginning(self._mark("Opaque")), *packed])
        inner = replace(inner, name="", type=None, unchanged_since=frozenset())
        kept = {key: each for key, each in passed.known.items() if each.present}
        return Columns(kept, whichever([inner, passed.others]))

    def _dropped(self, name: str) -> Column:
        return Column(name, present=False, history=frozenset({self._mark("Dropped", name)}))


def _read(columns: Columns, name: str) -> Column:
    """Record metadata, and a parameter that has no value, are no columns of the data."""
    return Column(name) if name.startswith((_METADATA_PREFIX, "${")) else columns.get(name)


def _less_types(columns: Columns, flow: ColumnFlow) -> Columns:
    def stored(column: Column, _: str) -> Column:
        is_kept = column.type and flow.keeps_types == "Json" and family(column.type) in _JSON_FAMILIES
        return column if is_kept else replace(column, type=None)

    return columns.each(stored)
