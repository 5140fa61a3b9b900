"""Runs a script's statements against a catalog of its streams, views and pumps.

A later statement may replace or drop what an earlier one made, so nothing is translated until all have run.
One that cannot be parsed does not stop the others.
"""

from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from headrace.translate import GapError
from headrace.translate.sqlstream.parser import QueryParser
from headrace.translate.sqlstream.tokens import Statement, statements
from headrace.translate.sqlstream.tree import Query, Type

# A schema, which may be empty, and a name.
Key = tuple[str, str]
_KINDS = ("SERVER", "STREAM", "FOREIGN STREAM", "FOREIGN TABLE", "TABLE", "VIEW", "PUMP")
_WITHOUT_EFFECT = ("SET PATH", "COMMIT", "ALTER SESSION", "ALTER SYSTEM", "ALTER STREAM", "EXPLAIN", "GRANT")
_CODE = ("FUNCTION", "JAR", "PROCEDURE", "FOREIGN DATA WRAPPER")


@dataclass(eq=False)
class Defined:
    # SERVER, STREAM, FOREIGN STREAM, FOREIGN TABLE, TABLE, VIEW or PUMP.
    kind: str
    key: Key
    statement: Statement
    # The schema of the names in it.
    default_schema: str
    description: str | None = None
    columns: tuple[tuple[str, Type | None], ...] = ()
    # Their names are in upper case.
    options: dict[str, str] = field(default_factory=dict)
    # A foreign object's server, or a server's type and wrapper.
    server: str = ""
    query: Query | None = None
    target: tuple[str, ...] = ()
    is_started: bool = False
    # Why the rest of its statement could not be parsed.
    problem: str | None = None

    @property
    def name(self) -> str:
        return self.key[1]


@dataclass
class ScriptObjects:
    """What a script has defined once all its statements have run."""

    objects: dict[Key, Defined] = field(default_factory=dict)
    servers: dict[str, Defined] = field(default_factory=dict)
    # Statements that define nothing that we know, each with the reason.
    gaps: list[tuple[Statement, str]] = field(default_factory=list)
    notes: list[tuple[Statement, str]] = field(default_factory=list)
    # Whether it has what only s-Server has, and Kinesis Data Analytics does not.
    is_for_server: bool = False

    def of_kind(self, *kinds: str) -> list[Defined]:
        return [each for each in self.objects.values() if each.kind in kinds]

    def find(self, path: tuple[str, ...], default_schema: str) -> Defined | None:
        """By its exact name, or else the only one that differs in case, or in a schema that is not said."""
        schema, name = (default_schema, *path)[-2:]
        if exact := self.objects.get((schema, name)):
            return exact
        alike = [
            each
            for (its_schema, its_name), each in self.objects.items()
            if its_name.upper() == name.upper()
            and (len(path) == 1 or its_schema.upper() in ("", schema.upper()))
        ]
        return alike[0] if len(alike) == 1 else None

    def target(self, pump: Defined) -> Defined | None:
        found = self.find(pump.target, pump.default_schema) if pump.target else None
        return found if found and found.kind not in ("PUMP", "VIEW") else None

    def writers(self, defined: Defined) -> list[Defined]:
        return [each for each in self.of_kind("PUMP") if self.target(each) is defined]

    def reads(self, defined: Defined, sources: Container[str]) -> Iterator[Defined | str]:
        """By its tokens, since it may not have been parsed. A text is one of the undeclared sources."""
        tokens = defined.statement.tokens
        for at, (before, token) in enumerate(pairwise(tokens), 1):
            is_after = (before.kind, before.value) in (("word", "FROM"), ("word", "JOIN"))
            if is_after and token.kind in ("word", "name"):
                path, rest = [token.value], tokens[at + 1 :]
                while len(rest) > 1 and (rest[0].kind, rest[0].value) == ("symbol", "."):
                    path, rest = [*path, rest[1].value], rest[2:]
                found = self.find(tuple(path), defined.default_schema)
                if found or path[-1].upper() in sources or path[-1].startswith("SOURCE_SQL_STREAM"):
                    yield found or path[-1]


def read_script(text: str, *, is_complete: bool = False) -> ScriptObjects:
    """`is_complete`: the scripts that it runs are part of the text."""
    catalog, schema = ScriptObjects(), ""
    for statement in statements(text):
        parser = StatementParser(statement, catalog, schema)
        try:
            parser.run(is_complete=is_complete)
        except (GapError, RecursionError) as error:
            reason = (
                str(error)
                if isinstance(error, GapError)
                else f"line {statement.line}: it is nested too deeply"
            )
            if parser.defined:
                parser.defined.problem = reason
            else:
                catalog.gaps.append((statement, reason))
        schema = parser.schema
    return catalog


class StatementParser(QueryParser):
    def __init__(self, statement: Statement, catalog: ScriptObjects, schema: str) -> None:
        super().__init__(statement.tokens)
        self._statement, self._catalog, self.schema = statement, catalog, schema
        self.defined: Defined | None = None

    def run(self, *, is_complete: bool) -> None:
        if self.peek().kind == "command":
            if self.peek().value.lower().startswith("!run") and not is_complete:
                self.refuse("it runs another script; put both in a folder, and import that with --together")
        elif self.take("CREATE OR REPLACE", "CREATE"):
            self._create()
        elif self.sees("INSERT"):
            self._define("PUMP", ("", f"insert {self._statement.line}")).is_started = True
            self._insert()
        elif self.sees("SELECT STREAM"):
            view = self._define("VIEW", ("", f"query {self._statement.line}"))
            view.query = self.query()
            self.finish()
        elif self.take("SET SCHEMA"):
            self._set_schema()
        elif self.take("ALTER PUMP"):
            self._alter_pumps()
        elif self.take("DROP"):
            self._drop()
        elif words := self.take("SELECT", "VALUES", *_WITHOUT_EFFECT):
            self._catalog.notes.append(
                (self._statement, f"{words} is left out: it defines no part of a pipeline")
            )
        else:
            self.fail("CREATE, INSERT, SET SCHEMA, ALTER PUMP or DROP")

    def _key(self, path: tuple[str, ...]) -> Key:
        return (self.schema, *path)[-2], path[-1]

    def _define(self, kind: str, key: Key) -> Defined:
        self.defined = Defined(kind, key, self._statement, self.schema)
        if kind == "SERVER":
            self._catalog.servers[key[1]] = self.defined
            return self.defined
        if earlier := self._catalog.objects.get(key):
            message = f"{key[1]} replaces the {earlier.kind.lower()} of line {earlier.statement.line}"
            self._catalog.notes.append((self._statement, message))
        self._catalog.objects[key] = self.defined
        return self.defined

    def _create(self) -> None:
        if words := self.take(*_CODE):
            self._catalog.notes.append(
                (self._statement, f"this {words} is left out; a query that uses it is a gap")
            )
            return
        kind = self.expect("SCHEMA", *_KINDS)
        self._catalog.is_for_server |= kind not in ("STREAM", "VIEW", "PUMP")
        key = self._key(self.path())
        if kind == "SCHEMA":
            self._clauses(Defined(kind, key, self._statement, self.schema))
            self.finish()
            return
        defined = self._define(kind, key)
        self._clauses(defined)
        if kind == "PUMP":
            self.expect("AS")
            self._insert()
        elif kind == "VIEW":
            self.expect("AS")
            defined.query = self.query()
        self.finish()

    def _clauses(self, defined: Defined) -> None:
        """They come in several orders."""
        while True:
            if self.sees("("):
                defined.columns = self.listed(self.column if defined.kind != "VIEW" else self._bare_column)
            elif self.take("DESCRIPTION"):
                defined.description = self.of_kind("text", "a text")
            elif self.take("SERVER", "FOREIGN DATA WRAPPER", "TYPE"):
                defined.server = f"{defined.server} {self.next().value}".strip()
            elif self.take("VERSION"):
                self.next()
            elif self.take("OPTIONS"):
                defined.options |= {} if self.take("( )") else dict(self.listed(self._option))
            elif state := self.take("STARTED", "STOPPED"):
                defined.is_started, self._catalog.is_for_server = state == "STARTED", True
            else:
                return

    def column(self) -> tuple[str, Type | None]:
        name, type_ = self.name(), self.type()
        while words := self.take("NOT NULL", "NULL", "PRIMARY KEY", "DESCRIPTION", "DEFAULT NULL"):
            if words == "DESCRIPTION":
                self.of_kind("text", "a text")
        return name, type_

    def _bare_column(self) -> tuple[str, Type | None]:
        return self.name(), None

    def _option(self) -> tuple[str, str]:
        return ".".join(self.path()).upper(), self.of_kind("text", "a value in single quotes")

    def _insert(self) -> None:
        assert self.defined
        self.expect("INSERT INTO", "INSERT EXPEDITED INTO")
        self.defined.target = self.path()
        if self.sees("(") and not self.sees("( SELECT"):
            self.defined.columns = self.listed(self._bare_column)
        self.defined.query = self.query()
        self.finish()

    def _set_schema(self) -> None:
        self._catalog.is_for_server = True
        inner = next(statements(self.next().value), None) if self.peek().kind == "text" else None
        self.schema = (inner.tokens[-1].value if inner else self.name()) or ""
        self.finish()

    def _alter_pumps(self) -> None:
        paths, is_started = self.several(self.path), self.expect("START", "STOP") == "START"
        self.finish()
        self._catalog.is_for_server = True
        for path in paths:
            named = self._catalog.find(path, self.schema)
            in_schema = [
                each for each in self._catalog.objects.values() if (each.key[0], "*") == self._key(path)
            ]
            if not (pumps := [each for each in [named, *in_schema] if each and each.kind == "PUMP"]):
                self._catalog.notes.append(
                    (self._statement, f"the script has no pump {'.'.join(path)} so far")
                )
            for pump in pumps:
                pump.is_started = is_started

    def _drop(self) -> None:
        kind = self.expect("SCHEMA", *_CODE, *_KINDS)
        self.take("IF EXISTS")
        key, objects = self._key(self.path()), self._catalog.objects
        self.take("CASCADE", "RESTRICT")
        self.finish()
        if kind == "SERVER":
            self._catalog.servers.pop(key[1], None)
        for each in list(objects.values()):
            if each.key[0] == key[1] if kind == "SCHEMA" else (each.kind, each.key) == (kind, key):
                del objects[each.key]
