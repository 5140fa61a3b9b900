"""What the server says about its tables."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

from pymysql.constants import FIELD_TYPE, FLAG

from headrace.stages.connectors.mysql.columns import Column
from headrace.stages.connectors.mysql.quoting import literal, quote
from headrace.stages.connectors.mysql.session import Session
from headrace.stages.database.read.views import Definition, Input, view_inputs

OWN_PREFIX = "_hr_"
SYSTEM_SCHEMAS = ("information_schema", "mysql", "performance_schema", "sys")
_BINARY = 63
_LABEL = re.compile(r"'(?:[^']|'')*'")
# A view's definition gives each table with its database, and each column with its table or an alias.
_PAIR = re.compile(r"`((?:[^`]|``)+)`\.`((?:[^`]|``)+)`")
_RESULT_KINDS = {
    FIELD_TYPE.TINY: "tinyint",
    FIELD_TYPE.SHORT: "smallint",
    FIELD_TYPE.INT24: "mediumint",
    FIELD_TYPE.LONG: "int",
    FIELD_TYPE.LONGLONG: "bigint",
    FIELD_TYPE.FLOAT: "float",
    FIELD_TYPE.DOUBLE: "double",
    FIELD_TYPE.YEAR: "year",
    FIELD_TYPE.DATE: "date",
    FIELD_TYPE.DATETIME: "datetime(6)",
    FIELD_TYPE.TIMESTAMP: "timestamp(6)",
    FIELD_TYPE.TIME: "time(6)",
    FIELD_TYPE.JSON: "json",
    FIELD_TYPE.NULL: "text",
}


@dataclass(frozen=True)
class Relation:
    schema: str
    table: str

    @property
    def name(self) -> str:
        return f"{self.schema}.{self.table}"

    @property
    def sql(self) -> str:
        return quote(self.schema, self.table)

    def where(self, schema_column: str = "TABLE_SCHEMA", table_column: str = "TABLE_NAME") -> str:
        return f"{schema_column} = {literal(self.schema)} AND {table_column} = {literal(self.table)}"


@dataclass(frozen=True)
class Listed:
    relation: Relation
    # BASE TABLE, VIEW or SYSTEM VERSIONED.
    kind: str
    rows: int | None
    bytes: int | None

    @property
    def fits_patterns(self) -> bool:
        is_internal = self.relation.schema in SYSTEM_SCHEMAS or self.relation.table.startswith(OWN_PREFIX)
        return self.kind in ("BASE TABLE", "SYSTEM VERSIONED") and not is_internal


@dataclass(frozen=True)
class Described:
    columns: list[Column]
    primary_key: tuple[str, ...] = ()
    required: frozenset[str] = frozenset()
    # Of the generated columns.
    expressions: dict[str, str] = field(default_factory=dict)
    # Of each ENUM and SET, as they are written.
    labels: dict[str, list[str]] = field(default_factory=dict)

    @property
    def made_of(self) -> dict[str, list[str]]:
        return {
            name: [each.name for each in self.columns if _is_named(each.name, expression)]
            for name, expression in self.expressions.items()
        }


def _is_named(column: str, expression: str) -> bool:
    """How names are quoted depends on the server's settings."""
    quoted = [re.escape(mark + column.replace(mark, mark * 2) + mark) for mark in '`"']
    bare = rf"""(?<![\w$.`"']){re.escape(column)}(?![\w$(`"'\\])"""
    return bool(re.search("|".join([*quoted, bare]), expression, re.IGNORECASE))


def list_tables(session: Session, *, sizes: bool = False) -> dict[str, Listed]:
    """Sizes cost the server a look into each table."""
    measures = "TABLE_ROWS, DATA_LENGTH" if sizes else "NULL, NULL"
    rows = session.run(
        f"SELECT TABLE_SCHEMA, TABLE_NAME, TABLE_TYPE, {measures} FROM information_schema.TABLES"
    )
    found = (Listed(Relation(schema, table), *rest) for schema, table, *rest in rows)
    return {each.relation.name: each for each in found}


def describe(session: Session, relation: Relation) -> Described:
    """It has no columns if there is no such table."""
    rows = session.run(
        "SELECT COLUMN_NAME, COLUMN_TYPE, IS_NULLABLE, GENERATION_EXPRESSION FROM information_schema.COLUMNS "
        f"WHERE {relation.where()} ORDER BY ORDINAL_POSITION"
    )
    checks = _checks(session, relation) if any(type_ == "longtext" for _, type_, *_ in rows) else set()
    columns = [Column.parsed(name, type_) for name, type_, *_ in rows]
    # MariaDB's JSON is a longtext with this check.
    columns = [
        replace(each, kind="json") if f"json_valid({quote(each.name)})" in checks else each
        for each in columns
    ]
    required = frozenset(name for name, _, nullable, _ in rows if nullable == "NO")
    expressions = {name: expression for name, *_, expression in rows if expression}
    labels = {name: _LABEL.findall(type_) for name, type_, *_ in rows if type_.startswith(("enum(", "set("))}
    return Described(columns, indexes(session, relation).get("PRIMARY", ()), required, expressions, labels)


def inputs_of_view(session: Session, view: Relation) -> dict[str, set[Input]]:
    """Without the right SHOW VIEW, the server keeps a definition to itself."""
    known, listed = {view.name: view}, list_tables(session)

    def define(name: str) -> Definition:
        table = describe(session, known[name])
        rows = session.run(
            f"SELECT VIEW_DEFINITION FROM information_schema.VIEWS WHERE {known[name].where()}"
        )
        query = rows[0][0] if rows else ""
        pairs = (".".join(each).replace("``", "`") for each in _PAIR.findall(query))
        reads = {each: listed[each].relation for each in pairs if each in listed}
        known.update(reads)
        return Definition([each.name for each in table.columns], table.made_of, query, list(reads))

    return view_inputs(view.name, define, "mysql")


def defined_at(session: Session, relation: Relation) -> str:
    """When the table was made or last altered, in whole seconds."""
    rows = session.run(f"SELECT CREATE_TIME FROM information_schema.TABLES WHERE {relation.where()}")
    return str(rows[0][0] or "") if rows else ""


def indexes(session: Session, relation: Relation) -> dict[str, tuple[str, ...]]:
    found: dict[str, tuple[str, ...]] = {}
    for index, column in session.run(
        "SELECT INDEX_NAME, COLUMN_NAME FROM information_schema.STATISTICS "
        f"WHERE {relation.where()} ORDER BY SEQ_IN_INDEX"
    ):
        found[index] = (*found.get(index, ()), column or "")
    return found


def describe_query(session: Session, rows: str) -> Described:
    fields = session.fields(f"SELECT * FROM {rows} LIMIT 0")
    return Described([Column.parsed(each.name, _result_type(each)) for each in fields])


def _checks(session: Session, relation: Relation) -> set[str]:
    if not session.is_mariadb:
        return set()
    where = relation.where("CONSTRAINT_SCHEMA")
    rows = session.run(f"SELECT CHECK_CLAUSE FROM information_schema.CHECK_CONSTRAINTS WHERE {where}")
    # As they are spelt without ANSI_QUOTES, too.
    return {form for (clause,) in rows for form in (clause, clause.replace('"', "`"))}


def _result_type(result: Any) -> str:
    unsigned = bool(result.flags & FLAG.UNSIGNED)
    if result.type_code in _RESULT_KINDS:
        return _RESULT_KINDS[result.type_code] + " unsigned" * unsigned
    if result.type_code == FIELD_TYPE.NEWDECIMAL:
        # The length counts the sign and the point.
        digits = result.length - (not unsigned) - bool(result.scale)
        return f"decimal({max(digits, result.scale, 1)},{result.scale})"
    if result.type_code == FIELD_TYPE.BIT:
        return f"bit({result.length})"
    return "longblob" if result.charsetnr == _BINARY else "longtext"
