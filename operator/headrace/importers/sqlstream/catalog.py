"""What a script has defined once all its statements have run."""

from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from headrace.translate.sqlstream.tokens import Statement
from headrace.translate.sqlstream.tree import Query, Type

# A schema, which may be empty, and a name.
Key = tuple[str, str]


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
