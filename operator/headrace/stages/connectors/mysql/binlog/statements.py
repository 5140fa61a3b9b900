"""What a statement in the log does to a table's rows. The log has no row events for any of these.

Whatever is not known to be harmless makes the table be copied again, so an unknown form costs only time.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from headrace.stages.connectors.mysql.catalog import Relation

# Refresh: values may have changed. Reload: so may which rows there are.
Effect = Literal["Truncate", "AddColumn", "DropColumn", "Refresh", "Reload"]

_TOKEN = re.compile(
    r"""/\*M?!\d* | \*/ | /\*.*?\*/ | (?:--\s|\#)[^\n]*
      | (?P<token>'(?:[^'\\]|\\.|'')*' | `(?:[^`]|``)*` | "(?:[^"\\]|\\.|"")*" | [\w$\x80-\uffff]+ | \S)""",
    re.VERBOSE | re.DOTALL,
)
_PREAMBLE = {"ONLINE", "OFFLINE", "IGNORE", "OR", "REPLACE", "IF", "NOT", "EXISTS", "TABLE", "TABLES"}
_WRITES = {"INSERT", "UPDATE", "DELETE", "REPLACE", "LOAD", "WITH", "RENAME"}
_INDEX = "INDEX|KEY|UNIQUE|FULLTEXT|SPATIAL|FOREIGN|CHECK|CONSTRAINT"
_HARMLESS = re.compile(
    rf"((ADD|DROP|RENAME) ({_INDEX})|ADD PARTITION|ALTER|(DIS|EN)ABLE KEYS|ALGORITHM|LOCK|FORCE|COMMENT"
    r"|AUTO_INCREMENT|ROW_FORMAT|ENGINE (= )?INNODB|STATS_\w+|(DEFAULT )?(CHARACTER SET|CHARSET|COLLATE)) "
)
_MOVES_ROWS = re.compile(
    r" (PRIMARY KEY|PARTITION|SYSTEM VERSIONING|TABLESPACE|ON (DELETE|UPDATE) (CASCADE|SET)) "
)
_FILLS = re.compile(r" (DEFAULT (?!NULL )|(NOT NULL|AS|AUTO_INCREMENT|SERIAL|TIMESTAMP) )")


@dataclass(frozen=True)
class Parsed:
    # As they were written, and in upper case. Both keep their quotes.
    tokens: Sequence[str]
    words: Sequence[str]
    schema: str

    @property
    def verb(self) -> str:
        return " ".join(self.words[: 2 if self.words[:1] == ["XA"] else 1])

    @property
    def is_write(self) -> bool:
        """The log has a SELECT only if it calls a function that writes."""
        return self.verb in {*_WRITES, "SELECT"} - {"RENAME"}

    def names(self, start: int = 0) -> set[tuple[str, str]]:
        """All that may be a table or a routine, with its schema and in upper case."""
        places = (at for at in range(start, len(self.words)) if self.words[at - 1] != ".")
        return {self._name(at, self.words)[0] for at in places}

    def effects(self, table: Relation, keys: Sequence[str]) -> set[Effect]:
        words, verb = self.words, self.verb
        start = next((index for index, word in enumerate(words) if index and word not in _PREAMBLE), 0)
        is_of_table = verb == "TRUNCATE" or not {"TABLE", "TABLES"}.isdisjoint(words[1:start])
        target = (table.schema.upper(), table.table.upper())
        if verb in _WRITES or (verb == "DROP" and is_of_table):
            return {"Reload"} if target in self.names(start) else set()
        if words[start : start + 1] in (["DATABASE"], ["SCHEMA"]):
            return {"Reload"} if verb != "ALTER" and self._drops(target[0], start) else set()
        if not is_of_table or verb not in ("TRUNCATE", "CREATE", "ALTER"):
            return set()
        name, end = self._name(start, words)
        if name != target:
            # Another table can be renamed to this one, or exchanged with it.
            takes = verb == "ALTER" and not {"RENAME", "EXCHANGE"}.isdisjoint(words[end:])
            return {"Reload"} if takes and target in self.names(end) else set()
        return self._on_table(table, keys, start, end)

    def _on_table(self, table: Relation, keys: Sequence[str], start: int, end: int) -> set[Effect]:
        preamble = self.words[:start]
        if self.verb == "TRUNCATE":
            # Whether case tells tables apart depends on the server.
            return {
                "Truncate" if self._name(start, self.tokens)[0] == (table.schema, table.table) else "Reload"
            }
        if self.verb == "CREATE":
            return set() if "EXISTS" in preamble else {"Reload"}
        if "IGNORE" in preamble:
            return {"Reload"}
        effects = (_effect(clause, {key.upper() for key in keys}) for clause in _clauses(self.words[end:]))
        return {effect for effect in effects if effect}

    def _drops(self, schema: str, start: int) -> bool:
        is_dropping = self.verb == "DROP" or "REPLACE" in self.words[:start]
        return is_dropping and schema in map(_unquoted, self.words[start + 1 :])

    def _name(self, at: int, tokens: Sequence[str]) -> tuple[tuple[str, str], int]:
        match tokens[at : at + 3]:
            case [schema, ".", table]:
                return (_unquoted(schema), _unquoted(table)), at + 3
        return (self.schema.upper() if tokens is self.words else self.schema, _unquoted(tokens[at])), at + 1


def parse_statement(sql: str, schema: str) -> Parsed:
    tokens = [found["token"] for found in _TOKEN.finditer(sql) if found["token"]]
    words = [token.upper() for token in tokens]
    start = words.index("FOR") + 1 if words[:2] == ["SET", "STATEMENT"] and "FOR" in words else 0
    return Parsed(tokens[start:], words[start:], schema)


def _unquoted(word: str) -> str:
    return word[1:-1].replace(word[0] * 2, word[0]) if word[0] in '`"' else word


def _clauses(words: Sequence[str]) -> Iterator[list[str]]:
    clause: list[str] = []
    depth = 0
    for word in words:
        depth += (word == "(") - (word == ")")
        if word == "," and not depth:
            yield clause
            clause = []
        elif word != ";":
            clause.append(word)
    yield clause


def _effect(clause: Sequence[str], keys: set[str]) -> Effect | None:
    text = " ".join("''" if word[0] in "'\"`" else word for word in clause) + " "
    if not clause or text.startswith("ADD PARTITION "):
        return None
    if _MOVES_ROWS.search(" " + text):
        return "Reload"
    if _HARMLESS.match(text):
        return None
    if clause[0] == "ADD":
        return "Refresh" if _FILLS.search(text) else "AddColumn"
    if not keys.isdisjoint(map(_unquoted, clause[1:4])):
        return "Reload"
    if clause[0] == "DROP":
        return "DropColumn"
    return "Refresh" if clause[0] in ("MODIFY", "CHANGE") or text.startswith("RENAME COLUMN ") else "Reload"
