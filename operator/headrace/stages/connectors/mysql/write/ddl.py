"""The tables that are written: what they are like, and the DDL that makes them what a segment needs."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import UTC, datetime

from headrace.api.errors import StageError
from headrace.stages.connectors.mysql.catalog import Relation, describe
from headrace.stages.connectors.mysql.columns import BLOBS, TEXTS, Column
from headrace.stages.connectors.mysql.quoting import LONGEST_NAME, listed, quote
from headrace.stages.connectors.mysql.session import Session
from headrace.stages.connectors.mysql.write.types import inline_bytes, widest
from headrace.stages.database.write.segment import Segment
from headrace.stages.database.write.target import (
    OWN_COMMENT,
    ExistingTable,
    own_comment,
    sparing_whole_numbers,
    versioned_name,
)

# How much of a long value an index takes.
_PREFIX = 191
# For a table without a key, on a server that wants one. No `SELECT *` shows it.
_ROW_ID = "headrace_row_id"
_ROW_ID_TYPE = "bigint unsigned NOT NULL AUTO_INCREMENT INVISIBLE PRIMARY KEY"
_WANT_KEYS = ("sql_require_primary_key", "sql_generate_invisible_primary_key", "innodb_force_primary_key")


def table_options(session: Session) -> str:
    return f"ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARSET=utf8mb4 COLLATE={_exact_collation(session)}"


def _exact_collation(session: Session) -> str:
    """In any other, keys that differ in case or in their last spaces would be one row."""
    return "utf8mb4_nopad_bin" if session.is_mariadb else "utf8mb4_0900_bin"


def definition(name: str, type_: str, keys: Collection[str]) -> str:
    # Left to itself, a server may have a TIMESTAMP change at each update.
    default = (
        " DEFAULT CURRENT_TIMESTAMP" + type_.removeprefix("timestamp") if "timestamp" in type_[:9] else ""
    )
    return f"{quote(name)} {type_} " + (f"NOT NULL{default}" if name in keys else "NULL")


def find(session: Session, relation: Relation) -> ExistingTable | None:
    rows = session.run(
        "SELECT TABLE_TYPE, TABLE_COMMENT, (SELECT TRANSACTIONS FROM information_schema.ENGINES e "
        "WHERE e.ENGINE = t.ENGINE), CREATE_OPTIONS "
        f"FROM information_schema.TABLES t WHERE {relation.where()}"
    )
    if not rows:
        return None
    kind, comment, has_transactions, options = rows[0]
    if "VIEW" in kind:
        raise StageError(f"{relation.name} is not a table, so it cannot be written", reason="NotATable")
    if has_transactions != "YES":
        message = f"{relation.name} has no transactions, so it cannot be written exactly once. Make it InnoDB"
        raise StageError(message, reason="NotTransactional", retryable=True)
    columns = session.run(
        "SELECT COLUMN_NAME, COLUMN_TYPE, COLLATION_NAME, IS_NULLABLE = 'NO', GENERATION_EXPRESSION <> '', "
        "COLUMN_DEFAULT <> 'NULL' OR EXTRA LIKE '%auto_increment%' "
        f"FROM information_schema.COLUMNS WHERE {relation.where()} ORDER BY ORDINAL_POSITION"
    )
    described = describe(session, relation)
    plain = {each.name: each for each in described.columns}
    unique, has_partial = _unique_indexes(session, relation)
    json_checks = session.is_mariadb * sum(each.kind == "json" for each in plain.values())
    row_id = _row_id(session, relation) if comment.startswith(OWN_COMMENT) else None
    columns = [each for each in columns if each[0] != row_id]
    return ExistingTable(
        types={name: _type(session, plain[name], type_, collation) for name, type_, collation, *_ in columns},
        comment=comment,
        primary_key=() if row_id else described.primary_key,
        unique=[each for each in unique if each != {row_id}],
        not_null={each[0] for each in columns if each[3]},
        generated={each[0] for each in columns if each[4]},
        has_default={each[0] for each in columns if each[5]},
        has_rules=has_partial or "partitioned" in options or _rules(session, relation) > json_checks,
    )


def ddl_for(session: Session, segment: Segment, table: ExistingTable | None) -> str | None:
    """One statement, so that a table is never half changed."""
    keys = segment.keys
    if table is None:
        parts = [definition(name, type_, keys) for name, type_ in segment.columns.items()]
        parts += [f"PRIMARY KEY ({listed(keys)})"] if keys else _new_row_id(session, segment.columns)
        options = f"{table_options(session)} COMMENT='{own_comment(segment.job)}'"
        return f"CREATE TABLE {segment.target} ({', '.join(parts)}) {options}"
    clauses = list(_alterations(session, segment, table))
    return f"ALTER TABLE {segment.target} {', '.join(clauses)}" if clauses else None


def index_parts(columns: Sequence[str], types: Mapping[str, str]) -> str:
    parsed = (Column.parsed(name, types[name]) for name in columns)
    parts = (
        quote(each.name) + f"({_PREFIX})" * (each.kind in (*TEXTS, *BLOBS) or inline_bytes(each) > 4 * 255)
        for each in parsed
    )
    return f"({', '.join(parts)})"


def _alterations(session: Session, segment: Segment, table: ExistingTable) -> Iterator[str]:
    def has_row(column: str, test: str) -> bool:
        return bool(session.run(f"SELECT 1 FROM {segment.target} WHERE {quote(column)} {test} LIMIT 1"))

    collation = _exact_collation(session)
    is_rekeyed = table.is_rekeyed_by(segment.keys) or segment.unkeys
    keys = segment.keys if is_rekeyed else table.primary_key
    taken, changes = {*table.types, *segment.columns}, table.drift(segment.columns, segment.keys, widest)
    old_key = {name: table.types[name] for name in table.primary_key}
    new_key = {name: segment.columns[name] for name in segment.keys if name in table.types}
    modified = old_key | new_key if is_rekeyed else {}
    for change in sparing_whole_numbers(changes, table.types, has_row):
        if change.action == "Version":
            taken.add(old := versioned_name(change.column, taken, datetime.now(UTC), LONGEST_NAME))
            modified.pop(change.column, None)
            yield f"CHANGE {quote(change.column)} {definition(old, table.types[change.column], ())}"
        if change.action in ("Add", "Version"):
            yield f"ADD {definition(change.column, _collated(change.type, collation), keys)}"
        else:
            modified[change.column] = change.type
    yield from (f"MODIFY {definition(name, type_, keys)}" for name, type_ in modified.items())
    is_keyless = table.is_own and not table.primary_key
    row_id = _row_id(session, Relation(segment.schema_name, segment.table)) if is_keyless else None
    if is_rekeyed and (table.primary_key or (row_id and keys)):
        yield "DROP PRIMARY KEY"
    if is_rekeyed and keys:
        yield from [f"DROP COLUMN {quote(row_id)}"] if row_id else []
        yield f"ADD PRIMARY KEY ({listed(keys)})"
    if table.is_own and not (keys or row_id):
        yield from (f"ADD {each}" for each in _new_row_id(session, taken))


def _new_row_id(session: Session, taken: Collection[str]) -> list[str]:
    if "ON" not in session.variables(*_WANT_KEYS).values():
        return []
    name = _ROW_ID
    while name in map(str.lower, taken):
        name += "_"
    return [f"{name} {_ROW_ID_TYPE}"]


def _row_id(session: Session, relation: Relation) -> str | None:
    """Ours, or the one that MySQL has generated."""
    name: str | None = session.value(
        f"SELECT COLUMN_NAME FROM information_schema.COLUMNS WHERE {relation.where()} AND COLUMN_KEY = 'PRI' "
        "AND EXTRA LIKE '%auto_increment%' AND EXTRA LIKE '%INVISIBLE%'"
    )
    return name


def _collated(type_: str, collation: str) -> str:
    """Someone else's table may have a character set that lacks most characters."""
    is_text = Column.parsed("", type_).kind in (*TEXTS, "char", "varchar")
    return f"{type_} COLLATE {collation}" if is_text and "COLLATE" not in type_ else type_


def _type(session: Session, column: Column, declared: str, collation: str | None) -> str:
    """As we would spell it, where that says all. A staging column of this type then takes the same values."""
    if column.kind == "json":
        return "json"
    type_ = (
        declared
        if column.kind in ("enum", "set", "geometry", "blob", "decimal", "float", "double")
        else column.type
    )
    return type_ if collation in (None, _exact_collation(session)) else f"{type_} COLLATE {collation}"


def _unique_indexes(session: Session, relation: Relation) -> tuple[list[frozenset[str]], bool]:
    """Those on whole columns, and whether there is any other."""
    found: dict[str, set[str]] = {}
    for index, column in session.run(
        "SELECT INDEX_NAME, IF(SUB_PART IS NULL, COLUMN_NAME, NULL) FROM information_schema.STATISTICS "
        f"WHERE {relation.where()} AND NON_UNIQUE = 0"
    ):
        found.setdefault(index, set()).add(column or "")
    return [frozenset(each) for each in found.values() if all(each)], not all(map(all, found.values()))


def _rules(session: Session, relation: Relation) -> int:
    """How many checks, triggers, and foreign keys from it or to it there are."""
    sources = [
        f"TABLE_CONSTRAINTS WHERE {relation.where()} AND CONSTRAINT_TYPE IN ('CHECK', 'FOREIGN KEY')",
        f"TRIGGERS WHERE {relation.where('EVENT_OBJECT_SCHEMA', 'EVENT_OBJECT_TABLE')}",
        # Only within the schema, since MariaDB opens every table that it has to look at.
        f"REFERENTIAL_CONSTRAINTS WHERE {relation.where('CONSTRAINT_SCHEMA', 'REFERENCED_TABLE_NAME')}",
    ]
    counts = (f"(SELECT count(*) FROM information_schema.{each})" for each in sources)
    return int(session.value(f"SELECT {' + '.join(counts)}"))
