"""What one stage does to a set of columns, going by its flows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import permutations

from headrace.analysis.lineage.columns import Column, Columns, Kind, Mark, combined, either, whichever
from headrace.analysis.lineage.names import changes_only_case, earlier_names, evaluated
from headrace.analysis.lineage.spellings import Spellings, function_of, of_expression, of_mask
from headrace.analysis.lineage.storing import stored
from headrace.analysis.lineage.types import family, kinds_of_result, result_type, spelled, with_values
from headrace.api.model import Json
from headrace.sql.covers import Cover, Strength
from headrace.sql.disclosure import HASHES, may_show, strength_of
from headrace.sql.expressions import Node, parse, referenced_fields, render, walk
from headrace.sql.fields import lowered, names_before_a_clash
from headrace.sql.flow import ColumnFlow, holders_of, passes, unpacks
from headrace.sql.metadata import RUN, TIME
from headrace.sql.requirements import Requirement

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
    requirement: Requirement | None = None


@dataclass
class StageTrace:
    """One stage of one Job. It notes what the stage depends on, as columns are passed through it."""

    job: str
    stage: str
    parameters: Mapping[str, Json]
    is_origin: bool = False
    # Whether its fields may hold values that are in none of their sources, as those of code do.
    adds_values: bool = True
    # Whether records of several tables come by, so that a field which it renames or converts may be absent.
    has_many_tables: bool = False
    # What `_hr_time` is made from.
    time: Column | None = None
    # For each field that it masks with a key, in lower case, the Connection that holds the key.
    mask_keys: Mapping[str, str | None] = field(default_factory=dict)
    uses: list[Use] = field(default_factory=list)
    masked: list[Column] = field(default_factory=list)
    formulas: list[tuple[str, str]] = field(default_factory=list)
    # Differs if the stage does, or any before it in its Job.
    recipe: int = field(default=0, compare=False)
    # The columns that must be absent, since it gives their names to others.
    in_the_way: list[Column] = field(default_factory=list)
    # What enters it, if there is no telling which of that it uses.
    swallowed: list[Columns] = field(default_factory=list)
    # What enters it, if even a new column or another order may change its result.
    taken_whole: list[Columns] = field(default_factory=list)
    # Whether it fails if two inputs have one name, as opposed to giving one of them another.
    refuses_rivals: bool = True
    # Two inputs, and a name that only the second may have, since the stage would confuse the two columns.
    rivals: list[tuple[Columns, Columns, str]] = field(default_factory=list)

    def apply(self, flow: ColumnFlow | None, entering: Columns, table: str | None = None) -> Columns:
        if flow is None or flow.reads_any or flow.compares_all:
            self.swallowed.append(entering)
        if flow and flow.compares_all:
            self.taken_whole.append(entering)
        if flow is None:
            return Columns(others=self._opaque())
        entering = self._with_optional(flow, entering)
        # An origin fails if a column that it excludes is not there.
        self.use(flow.used | flow.dropped if self.is_origin else flow.used, flow.conditions, entering)
        self.in_the_way += map(entering.get, sorted(flow.introduces))
        assigned = self._assigned(flow, entering)
        assigned |= self._masked(flow, table, entering, assigned)
        leaving = self._passed(flow, entering).having(assigned.values())
        self._require(flow.requirements, leaving if self.is_origin else entering)
        return _as_stored(leaving, flow)

    def rename_all(self, expression: str, entering: Columns) -> Columns:
        """Known names are evaluated. A column of another name is sought under the parts of that name."""
        expression = with_values(expression, self.parameters)
        names = evaluated(expression, "name", tuple(each.name for each in entering.known.values()))
        if names is None:
            return self.apply(None, entering)
        renamed = [self._copy(new, entering.get(old)) for old, new in names.items() if new]
        renamed.sort(key=lambda each: each.present)
        if changes_only_case(expression):
            return entering.having(renamed)
        self.swallowed.append(Columns(others=entering.others))
        rest = self._opaque() if entering.others.present else self._dropped("")

        @cache
        def find(name: str) -> Column:
            earlier = (old for old in earlier_names(expression, name) if old.lower() not in entering.known)
            guesses = [self._copy(name, entering.get(old)) for old in earlier]
            return whichever([*(replace(x, is_optional=True) for x in guesses), rest.called(name)])

        return Columns(others=rest, find=find).having(renamed)

    def join(
        self, sides: Mapping[str, tuple[ColumnFlow | None, Columns]], owners: Mapping[str, str]
    ) -> Columns:
        """By lane. A field that one side is sure to have is not sought in the others.

        `owners` has the lane that a name comes from, for those where that is known and all fields pass.
        """
        taken = [x.get(name) for flow, x in sides.values() if flow for name in filter(x.has, flow.introduces)]
        if taken:
            # Which of two columns gets the name is not traced.
            self.in_the_way += taken
            sides = {lane: (None, each) for lane, (_, each) in sides.items()}
        sure = {
            lane: lowered(filter(each.has, flow.unqualified)) for lane, (flow, each) in sides.items() if flow
        }
        bare = [(each, flow.unqualified) for flow, each in sides.values() if flow]
        for (one, names), (other, its_names) in permutations(bare, 2):
            self.rivals += [(one, other, name) for name in sorted(names & its_names)]
        results = []
        for lane, (flow, entering) in sides.items():
            elsewhere = frozenset[str]().union(*sure.values()) - sure.get(lane, frozenset())
            own = flow and _without(flow, lowered(flow.unqualified) & elsewhere)
            results.append((own, self.apply(own, entering)))
        joined = _side_by_side(results)
        passed = [each for flow, each in results if flow and flow.keeps_others]
        by_lane = dict(zip(sides, results, strict=True))
        for name, lane in owners.items():
            flow, result = by_lane[lane]
            if flow and passes(flow, name) and not any(x and name in lowered(x.assigned) for x, _ in results):
                joined = joined.having([result.get(name)])
        if len(sides) < 2 or not passed:
            return joined

        @cache
        def find(name: str) -> Column:
            earlier = sorted(names_before_a_clash(name, sides))
            clashing = (side.get(each) for each in earlier for side in passed if joined.has(each))
            guesses = (replace(each, name=name, is_optional=True) for each in clashing if each.present)
            return whichever([joined.get(name), *guesses])

        return replace(joined, find=find)

    def look_up(self, flow: ColumnFlow, entering: Columns, rows: tuple[ColumnFlow, Columns]) -> Columns:
        """The keys choose the values that it adds, but do not show in them."""
        own = self.apply(flow, entering)
        own = own.having(own.get(name).showing([]) for name in flow.assigned)
        both = _side_by_side([(flow, own), (rows[0], self.apply(*rows))])
        # The stage fails if the rows have one of these names too.
        return both.having(own.get(name) for name in own.known if own.has(name) and not flow.assigned)

    def use(self, names: Iterable[str], conditions: Iterable[str], entering: Columns) -> None:
        self.uses += [Use(self.job, self.stage, (self._read(entering, name),)) for name in sorted(names)]
        for condition in conditions:
            self._evaluate(condition, entering)

    def _require(self, requirements: Iterable[Requirement], columns: Columns) -> None:
        for each in requirements:
            if each.kind == "Expression":
                self._evaluate(each.field, columns)
            else:
                self.uses.append(
                    Use(self.job, self.stage, (self._read(columns, each.field),), requirement=each)
                )

    def _mark(self, kind: Kind, name: str = "") -> Mark:
        return Mark(kind, self.job, self.stage, name.lower())

    def _opaque(self) -> Column:
        return Column.beginning(self._mark("Opaque"))

    def _dropped(self, name: str) -> Column:
        return Column(name, present=False, history=frozenset({self._mark("Dropped", name)}))

    def _read(self, columns: Columns, name: str) -> Column:
        """Record metadata, and a parameter that has no value, are no columns of the data."""
        if name.lower() == TIME and self.time:
            return replace(self.time, name=name, present=True, type=None, unchanged_since=frozenset())
        if name.lower() == RUN:
            # Like ${run.id}, it cannot hold a value of the data.
            return Column(name)
        if name.lower().startswith(_METADATA_PREFIX):
            return Column(name, clear=frozenset({self._mark("Made", name)}))
        return Column(name) if name.startswith("${") else columns.get(name)

    def _with_optional(self, flow: ColumnFlow, entering: Columns) -> Columns:
        """Notes the fields that it works on only where they are there, so that none of them is invented."""
        is_lenient = self.has_many_tables and flow.keeps_others and not (flow.formulas or flow.masked)
        names = flow.masked - flow.used
        names |= {x for sources in flow.assigned.values() for x in sources} if is_lenient else set()
        unknown = (name for name in names if name.lower() not in entering.known)
        return entering.having(replace(entering.get(name), is_optional=True) for name in sorted(unknown))

    def _assigned(self, flow: ColumnFlow, entering: Columns) -> dict[str, Column]:
        """By lower-case name."""
        done: dict[str, Column] = {}
        self.formulas += flow.formulas
        for name, expression in flow.formulas:
            visible = entering.having(done.values()) if flow.keeps_others else entering
            done[name.lower()] = self._computed(name, expression, visible)
        computed = set(done)
        for name, sources in flow.assigned.items():
            if name.lower() not in computed:
                done[name.lower()] = self._set(name, self._sources(name, sources, flow, entering), flow)
        return {name.lower(): done[name.lower()] for name in flow.assigned} | done

    def _sources(self, name: str, names: Iterable[str], flow: ColumnFlow, entering: Columns) -> list[Column]:
        """A source that the stage does not need counts unless it is known to be absent."""
        needed = (
            None if self.adds_values or flow.masked or name in flow.copied else lowered([name, *flow.used])
        )
        wanted = (
            x for x in sorted(names) if needed is None or x.lower() in needed or entering.get(x).present
        )
        return [self._read(entering, each) for each in wanted]

    def _computed(self, name: str, expression: str, visible: Columns) -> Column:
        root = parse(expression)
        if root["class"] == "COLUMN_REF" and root["column_names"] == list(referenced_fields(expression)):
            return self._copy(name, self._read(visible, root["column_names"][0]))
        use = self._evaluate(expression, visible)
        assert use.expression
        types = {each.name: each.type for each in use.columns}
        type_ = result_type(use.expression, types)
        shown = [
            each.under(Strength.HASHED) if strength_of(expression, each.name) == Strength.HASHED else each
            for each in use.columns
        ]
        # A count or a comparison is a value of its own, whether or not what it looks at is masked.
        if not any(each.history and may_show(expression, each.name.lower()) for each in use.columns):
            shown.append(Column.beginning(self._mark("Made", name)))
        earlier = tuple(step for each in use.columns for step in each.reshaped)
        reshaped = (
            () if type_ and all(types.values()) else (*earlier, *kinds_of_result(use.expression, types))
        )
        is_blank = not use.columns and render(root["child"] if root["class"] == "CAST" else root) == "NULL"
        column = self._derived(name, use.columns).showing(shown)
        members = _members_named(root).union(*(each.members for each in use.columns))
        is_constant = all(each["class"] in ("CONSTANT", "CAST") for each in walk(parse(use.expression)))
        column = replace(column, is_blank=is_blank, constant=use.expression if is_constant else None)
        spellings = _spellings(use.expression, use.columns, type_)
        return replace(column, type=type_, reshaped=reshaped, members=members, spellings=spellings)

    def _evaluate(self, expression: str, visible: Columns) -> Use:
        bound = with_values(expression, self.parameters)
        columns = tuple(self._read(visible, name) for name in referenced_fields(bound))
        self.uses.append(Use(self.job, self.stage, columns, bound))
        return self.uses[-1]

    def _set(self, name: str, sources: list[Column], flow: ColumnFlow) -> Column:
        if name in flow.copied and len(sources) == 1:
            return self._copy(name, sources[0])
        column = self._derived(name, sources)
        if sources and not self.adds_values:
            column = column.showing(sources)
        own = [each for each in sources if each.name.lower() == name.lower()]
        if name in flow.types:
            column = replace(column, type=spelled(flow.types[name]))
            if (
                column.type in ("VARCHAR", "JSON")
                and own == sources
                and own
                and not (flow.masked or flow.methods)
            ):
                column = replace(column, text_of=own[0].text_of or own[0].type)
            needed = tuple(each for each in (own if flow.masked else sources) if name in flow.used)
            self.uses.append(Use(self.job, self.stage, needed, converted_to=column.type))
        elif own and own == sources:
            column = replace(column, type=own[0].type, unnested=own[0].unnested, reshaped=own[0].reshaped)
            if Requirement(name, "List") in flow.requirements:
                item = column.type[:-2] if column.type and column.type.endswith("[]") else None
                column = replace(column, type=item, unnested=column.unnested + 1)
        return column.marked(self._mark("Made", name)) if self.is_origin else column

    def _masked(
        self, flow: ColumnFlow, table: str | None, entering: Columns, assigned: Mapping[str, Column]
    ) -> dict[str, Column]:
        """Each mask works on what those before it have left."""
        done: dict[str, Column] = {}

        def latest(name: str) -> Column:
            return done.get(name.lower()) or self._read(entering, name)

        for cover in _covers(flow, table):
            name = cover.field.lower()
            self.masked.append(self._read(entering, name))
            hashes = cover.method == "HashSkipFirst"
            own = latest(name).under(cover.strength, is_whole=cover.is_whole, hashes=hashes)
            others = sorted(lowered(cover.reads) - {name})
            put_in = [latest(each).under(strength_of(cover.method, each)) for each in others]
            is_blank = cover.is_whole and cover.strength == Strength.CONSTANT and not others
            spellings = self._spelt_by(cover, {each: latest(each) for each in (name, *others)})
            done[name] = replace(
                assigned.get(name, own).showing([own, *put_in]), is_blank=is_blank, spellings=spellings
            )
            if cover.path:
                done[name] = replace(done[name], struct_became="JSON")
        return done

    def _spelt_by(self, cover: Cover, fields: Mapping[str, Column]) -> Spellings:
        name = cover.field.lower()
        if cover.path or cover.method in ("Date", "Number", "SetNull"):
            return fields[name].spellings
        if not cover.reads:
            return of_mask(cover.method, cover.keep, self.mask_keys.get(name), fields[name])
        formula = parse(with_values(cover.method, self.parameters))
        found = of_expression(formula, fields)
        if any(each.is_mask for each in found):
            return found
        return of_mask(render(formula), 0, None, fields[name])

    def _copy(self, name: str, source: Column) -> Column:
        copy = replace(source, name=name)
        return copy if name.lower() == source.name.lower() else copy.marked(self._mark("Made", name))

    def _derived(self, name: str, sources: Sequence[Column]) -> Column:
        """A field that goes into its own new value must have been there, so the stage does not make it."""
        own = next((each for each in sources if each.name.lower() == name.lower()), None)
        start = own or Column.beginning(self._mark("Made", name))
        return replace(
            either([start, *sources]),
            name=own.name if own and not self.is_origin else name,
            present=all(each.present for each in sources),
            type=None,
            text_of=None,
            stored_as="All",
            unnested=0,
            reshaped=(),
            struct_became=None,
            identity=start.identity,
            unchanged_since=frozenset(),
            is_optional=start.is_optional,
        )

    def _passed(self, flow: ColumnFlow, entering: Columns) -> Columns:
        if flow.keeps_others:
            passed = entering.having(self._dropped(name) for name in flow.dropped)
        else:
            passed = Columns(others=self._dropped(""))
        return self._unpacked(flow, entering, passed) if unpacks(flow) else passed

    def _unpacked(self, flow: ColumnFlow, entering: Columns, passed: Columns) -> Columns:
        """What the packed fields hold is not known, so each column is sought in them by its name."""
        if flow.unpacks_any:
            passed = passed.each(lambda x, _: x if x.type else replace(x, struct_became="Columns"))

        def inside(holders: Iterable[str]) -> Column:
            packed = [self._read(entering, name) for name in sorted(holders)]
            is_possible = not packed or any(each.present for each in packed)
            inner = whichever([*([self._opaque()] if is_possible else ()), *packed])
            return replace(inner, name="", type=None, unchanged_since=frozenset())

        @cache
        def find(name: str) -> Column:
            if not (holders := holders_of(flow, name)):
                return passed.get(name)
            return replace(whichever([inside(holders).called(name), passed.get(name)]), is_optional=True)

        kept = {key: each for key, each in passed.known.items() if each.present}
        if flow.unpacks_any:
            self.swallowed.append(Columns(kept))
            kept = {key: self._unless_struct(each) for key, each in kept.items()}
        doubted = {key: each for key, each in kept.items() if holders_of(flow, key) and not passed.has(key)}
        known = {key: find(each.name) if key in doubted else each for key, each in kept.items()}
        return Columns(known, whichever([inside(flow.unpacked), passed.others]), find)

    def _unless_struct(self, column: Column) -> Column:
        if column.type is None:
            return replace(column, is_optional=True)
        return self._dropped(column.name) if family(column.type) == "STRUCT" else column


def _spellings(expression: str, columns: Sequence[Column], result: str | None) -> Spellings:
    tree = parse(expression)
    has_hash = any(function_of(each) in HASHES for each in walk(tree))
    if function_of(tree) not in HASHES and result not in ("VARCHAR", None):
        return Spellings()
    # Most formulas make text of plain text, and to ask the binder about their parts takes time.
    if not has_hash and all(each.type in ("VARCHAR", None) and not each.as_text for each in columns):
        return Spellings()
    return of_expression(tree, {each.name.lower(): each for each in columns})


def _members_named(tree: Node) -> frozenset[str]:
    """Those of the structs and JSON objects that it builds."""
    names = []
    for call in (each for each in walk(tree) if each["class"] == "FUNCTION"):
        given = call.get("arguments", [])
        if call["function_name"].lower() == "struct_pack":
            names += [
                each.get("name") or each["expression"]["alias"] or render(each["expression"])
                for each in given
            ]
        elif call["function_name"].lower() == "json_object":
            names += [render(each["expression"]).strip("'") for each in given[::2]]
    return lowered(names)


def _side_by_side(results: Sequence[tuple[ColumnFlow | None, Columns]]) -> Columns:
    makers: dict[str, list[Column]] = {}
    for flow, result in results:
        for name in flow.assigned if flow else ():
            makers.setdefault(name.lower(), []).append(result.get(name))
    sides = [each for _, each in results]
    both = combined(sides, whichever)
    # That one side has lost a field is no reason to list it as a column of another.
    named = {key for side in sides for key, each in side.known.items() if each.present}
    known = {key: each for key, each in both.known.items() if key in named or not each.present}
    listed = both if len(known) == len(both.known) else Columns(known, both.others, both.get)
    return listed.having(map(whichever, makers.values()))


def _covers(flow: ColumnFlow, table: str | None) -> list[Cover]:
    """A flow that is declared by hand may only say which fields it masks, and is taken at its word."""
    if flow.covers:
        return flow.covers_in(table)
    plain = flow.covers_in(table)
    return [replace(x, strength=Strength.HASHED if x.field in flow.hashed else Strength.KEYED) for x in plain]


def _without(flow: ColumnFlow, absent: frozenset[str]) -> ColumnFlow:
    """For an input that is known to lack these fields."""
    if not absent:
        return flow
    rest = {name: lowered(sources) - absent for name, sources in flow.assigned.items()}
    assigned = {name: sources for name, sources in rest.items() if sources or not flow.assigned[name]}
    return replace(flow, assigned=assigned, used=lowered(flow.used) - absent)


def _as_stored(columns: Columns, flow: ColumnFlow) -> Columns:
    texts = [stored(columns.get(name), "Text") for name in sorted(flow.stored_as_text)]
    if flow.keeps_types != "All":
        columns = columns.each(lambda column, _: stored(column, flow.keeps_types))
    return columns.having(texts) if texts else columns
