"""Follows pumps and views back from each sink. What cannot be translated is a gap in its place."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from headrace.api.model import Json
from headrace.api.pipeline import UNSUPPORTED
from headrace.importers.draft import Migration, Source
from headrace.importers.names import slug
from headrace.importers.sqlstream.foreign import (
    ARRIVAL,
    Foreign,
    read_stream,
    read_table,
    settings,
    time_column,
    write,
)
from headrace.importers.sqlstream.places import Place
from headrace.importers.sqlstream.relations import INPUTS, Column, Node, Relation, gap
from headrace.importers.sqlstream.scope import Scope, Side
from headrace.importers.sqlstream.script import Defined, ScriptObjects
from headrace.importers.sqlstream.selects import Into, Selection
from headrace.sql.expressions import InvalidSqlError
from headrace.sql.queries.plans import Whole, plan_of
from headrace.translate import GapError
from headrace.translate.sqlstream.tree import ROWTIME, Query, Type, duration


@dataclass(frozen=True)
class Surroundings:
    """What the command line says. The places are by name, in upper case."""

    sources: Mapping[str, Place] = field(default_factory=dict)
    tables: Mapping[str, Place] = field(default_factory=dict)
    sinks: Mapping[str, Place] = field(default_factory=dict)
    volume: str | None = None
    follow: bool = True


class Flows:
    def __init__(
        self,
        migration: Migration,
        source: Source,
        catalog: ScriptObjects,
        given: Surroundings,
        pumps: Collection[Defined],
    ) -> None:
        """Only these pumps run."""
        self._migration, self._source, self._catalog, self._given = migration, source, catalog, given
        self._pumps = pumps
        self._known: dict[Defined | str, Relation] = {}
        self._open: set[Defined] = set()
        self._clocks = _Clocks()

    def sink(self, defined: Defined, pumps: Sequence[Defined]) -> Node:
        """Of a foreign object that these pumps write, or else of a stream or a view that no one reads."""
        is_foreign = defined.kind not in ("STREAM", "VIEW")
        feeds = [self.pumped(each, each.name) for each in pumps] if is_foreign else [self.relation(defined)]
        place = self._given.sinks.get(defined.name.upper())
        try:
            if is_foreign:
                has_rowtime = ROWTIME in dict(defined.columns)
                node = write(self._foreign(defined, place), feeds, has_rowtime=has_rowtime)
                return replace(node, description=defined.description, parts=(defined,))
            if feeds[0].lookup:
                raise GapError("a view of a table is not translated")
            if place is None:
                folder = f"output/{slug(defined.name, 'stream')}"
                self._note(
                    defined.name, f"nothing reads it, so it is written to {folder}; --sink names a place"
                )
                options = {"DIRECTORY": folder, "FORMATTER": "JSON", "FORMATTER_INCLUDE_ROWTIME": "false"}
                place = Place(defined.name, (), "files", options)
            node = write(self._foreign(defined, place), feeds, has_rowtime=False)
            return replace(node, title=f"{defined.name} out")
        except GapError as error:
            return self._gap(
                defined, defined.name, str(error), [each.node for each in feeds if not each.lookup]
            )

    def relation(self, defined: Defined | str) -> Relation:
        if isinstance(defined, Defined) and defined in self._open:
            raise GapError(f"{defined.name} feeds itself, and a pipeline has no cycles")
        if defined not in self._known:
            self._known[defined] = (
                self._undeclared(defined) if isinstance(defined, str) else self._declared(defined)
            )
        return self._known[defined]

    def _undeclared(self, name: str) -> Relation:
        table, place = self._given.tables.get(name.upper()), self._given.sources.get(name.upper())
        try:
            if not (place := table or place):
                raise GapError(f"the script does not define {name}; describe it with --source or --table")
            return self._read(self._foreign(name, place), _columns(place.columns), is_table=bool(table))
        except GapError as error:
            return Relation(gap(name, str(error), {"stream": name}), is_open=True)

    def _declared(self, defined: Defined) -> Relation:
        self._open.add(defined)
        columns, place = _columns(defined.columns), self._given.sources.get(defined.name.upper())
        try:
            if defined.problem or defined.kind in ("PUMP", "TABLE"):
                raise GapError(defined.problem or f"reading a {defined.kind.lower()} is not translated")
            if defined.query:
                into = Into(columns, columns) if columns else None
                found = self._query(defined, defined.query, defined.name, into, {})
            elif defined.kind == "STREAM":
                found = self._stream(defined, place)
            else:
                found = self._read(
                    self._foreign(defined, place), columns, is_table=defined.kind == "FOREIGN TABLE"
                )
            return _of(found, defined)
        except GapError as error:
            inputs = self._inputs(defined) + [
                self.pumped(each, each.name).node for each in self._feeding(defined)
            ]
            node = self._gap(defined, defined.name, str(error), inputs)
            return Relation(node, _without_rowtime(columns), is_open=not columns)
        finally:
            self._open.remove(defined)

    def _feeding(self, defined: Defined) -> list[Defined]:
        writers = self._catalog.writers(defined) if defined.kind == "STREAM" else []
        return [each for each in writers if each in self._pumps]

    def _stream(self, defined: Defined, place: Place | None) -> Relation:
        pumps, columns = self._feeding(defined), _columns(defined.columns)
        is_alone = len(pumps) + bool(place) == 1
        feeds = [self.pumped(each, defined.name if is_alone else each.name) for each in pumps]
        if place:
            feeds.append(self._read(self._foreign(defined, place), columns, is_table=False))
        if not feeds:
            raise GapError("no pump writes it; if a client does, describe that with --source")
        return _united(defined.name, feeds)

    def pumped(self, pump: Defined, title: str) -> Relation:
        """A pump's rows, with the columns of its target."""
        if pump not in self._known:
            target = self._catalog.target(pump)
            columns = _columns(target.columns if target else ())
            try:
                if pump.problem or not (pump.query and target):
                    raise GapError(
                        pump.problem or f"the script has no stream or table {'.'.join(pump.target)}"
                    )
                listed = _columns(pump.columns) or columns
                into = Into(listed, _without_rowtime(columns or listed)) if listed else None
                self._known[pump] = _of(self._query(pump, pump.query, title, into, {}), pump)
            except GapError as error:
                node = self._gap(pump, title, str(error), self._inputs(pump))
                self._known[pump] = Relation(node, _without_rowtime(columns), is_open=not columns)
        return self._known[pump]

    def _query(
        self, owner: Defined, query: Query, title: str, into: Into | None, named: Mapping[str, Relation]
    ) -> Relation:
        for name, inner in query.named:
            named = {**named, name: self._query(owner, inner, f"{title} {name}", None, named)}
        results: list[Relation] = []
        for select in query.selects:
            own = f"{title} {len(results) + 1}" if len(query.selects) > 1 else title
            sides = []
            for each in select.sources:
                if isinstance(each.source, Query):
                    alias = each.alias or "inner"
                    sides.append(
                        Side(alias, self._query(owner, each.source, f"{own} {alias}", None, named), each)
                    )
                    continue
                found = self._catalog.find(each.source, owner.default_schema) or each.source[-1]
                relation = named.get(".".join(each.source)) or self.relation(found)
                sides.append(Side(each.alias or each.source[-1], relation, each))
            selection = Selection(select, Scope(sides), partial(self._note, owner.name), self._clocks.retimed)
            results.append(selection.relation(own, into))
            _require_runnable(results[-1].node)
            names = [Column(each.name) for each in results[0].columns]
            into = into or (None if results[0].is_open else Into(names, names))
        return _united(title, results)

    def _read(self, foreign: Foreign, columns: Sequence[Column], *, is_table: bool) -> Relation:
        if is_table:
            return read_table(foreign, columns)
        words = {token.value for each in self._catalog.objects.values() for token in each.statement.tokens}
        if ARRIVAL in words - {each.name.upper() for each in columns}:
            columns = [*columns, Column(ARRIVAL, is_hidden=True)]
        found = read_stream(foreign, columns, follow=self._given.follow)
        if time := time_column(found):
            shown = tuple(replace(each, is_hidden=each.is_hidden or each is time) for each in found.columns)
            return Relation(self._clocks.retimed(found.node, time.at_origin, 0), shown)
        return found

    def _foreign(self, owner: Defined | str, place: Place | None) -> Foreign:
        name = owner if isinstance(owner, str) else owner.name
        if place:
            server, kind, options = place.kind, place.kind, place.options
        else:
            assert isinstance(owner, Defined)
            server, (kind, options) = owner.server, settings(owner, self._catalog)
        return Foreign(
            name, server, kind, options, self._migration, partial(self._note, name), self._given.volume
        )

    def _inputs(self, defined: Defined) -> list[Node]:
        found = [
            self.relation(each)
            for each in self._catalog.reads(defined, self._given.sources)
            if each not in self._open
        ]
        return [each.node for each in found if not each.lookup]

    def _gap(self, defined: Defined, title: str, reason: str, inputs: list[Node]) -> Node:
        server = self._catalog.servers.get(defined.server)
        original = {"statement": defined.statement.text} | (
            {"server": server.statement.text} if server else {}
        )
        return replace(gap(title, reason, original, *inputs), parts=(defined,))

    def _note(self, place: str, message: str) -> None:
        self._source.note(place, message)


def _columns(declared: Sequence[tuple[str, Type | None]]) -> list[Column]:
    return [Column(name, type_) for name, type_ in declared]


def _without_rowtime(columns: Sequence[Column]) -> tuple[Column, ...]:
    return tuple(each for each in columns if each.name != ROWTIME)


def _of(relation: Relation, defined: Defined) -> Relation:
    node = relation.node
    description = node.description if node.type == UNSUPPORTED else defined.description or node.description
    return replace(relation, node=replace(node, description=description, parts=(*node.parts, defined)))


def _united(title: str, feeds: Sequence[Relation]) -> Relation:
    first = feeds[0]
    if len(feeds) == 1:
        return first
    if any(each.is_open for each in feeds):
        raise GapError("a union of * needs the columns, which are not known")
    columns = tuple(Column(each.name) for each in first.columns if not each.is_hidden)
    node = Node(
        title, "select", {"keep": [each.name for each in columns]}, tuple(each.node for each in feeds)
    )
    return Relation(node, columns, shift=first.shift if len({each.shift for each in feeds}) == 1 else None)


class _Clocks:
    """SQLstream sets ROWTIME anywhere, and here only an origin sets the time. This moves it there."""

    def __init__(self) -> None:
        self._made: dict[tuple[Node, str | None, int], Node] = {}

    def retimed(self, node: Node, time: str | None, lateness: int) -> Node:
        """A copy of the stages up to the origin, since others may go on reading those by the old time."""
        if (key := (node, time, lateness)) not in self._made:
            self._made[key] = self._copy(node, time, lateness)
        return self._made[key]

    def _copy(self, node: Node, time: str | None, lateness: int) -> Node:
        if node.type == UNSUPPORTED:
            return node
        if node.uses_time or len(node.inputs) > 1:
            raise GapError(
                "a new ROWTIME is translated only before any window, union or other use of ROWTIME"
            )
        if node.inputs:
            return replace(node, inputs=(self.retimed(node.inputs[0], time, lateness),))
        if time is None:
            raise GapError("a new ROWTIME is translated only if it is computed from the source's columns")
        clock: dict[str, Json] = {"field" if time.isidentifier() else "expr": time}
        clock["lateness"] = duration(lateness) if lateness else None
        return replace(node, config=node.config | {"eventTime": clock})


def _require_runnable(last: Node) -> None:
    """Asks the planner of the `sql` stage about the stages that a SELECT has become."""
    nodes = list(last.upstream())
    is_endless = any(each.config.get("follow", True) for each in nodes if not each.inputs)
    for node in (each for each in nodes if each.type == "sql" and not each.parts):
        try:
            plan = plan_of(node.config["query"].replace(INPUTS[0], "a").replace(INPUTS[1], "b"))
        except InvalidSqlError as error:
            raise GapError(f"its translation is refused: {error}") from None
        if isinstance(plan, Whole) and is_endless:
            raise GapError(f"it cannot run on a stream here: {plan.reason}")
