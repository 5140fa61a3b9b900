"""Gives a table the columns, key, indexes and grants that a segment needs, in the open transaction."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import UTC, datetime

from headrace.sql.typed_text import DIGITS
from headrace.stages.connectors.postgres.catalog import Table
from headrace.stages.connectors.postgres.quoting import LONGEST_NAME, listed, literal, quote
from headrace.stages.connectors.postgres.session import Session
from headrace.stages.connectors.postgres.write.types import widest
from headrace.stages.database.write.segment import Segment
from headrace.stages.database.write.target import (
    Drift,
    ExistingTable,
    own_comment,
    sparing_whole_numbers,
    versioned_name,
)

_PRIMARY_KEY = "SELECT conname FROM pg_constraint WHERE conrelid = %s AND contype = 'p'"
_MAY_READ = "SELECT has_schema_privilege(%s, %s, 'USAGE'), has_table_privilege(%s, %s, 'SELECT')"
_TEXT = re.compile(r"text|character varying(\(\d+\))?")
# The types whose values lose nothing as text.
_EXACT_AS_TEXT = re.compile(
    r"smallint|integer|bigint|real|double precision|numeric(\(.*\))?|boolean|uuid|date|time.* zone"
)


def existing(table: Table) -> ExistingTable:
    columns, unique = table.columns.values(), [index for index in table.indexes if index.unique]
    has_domain = any(column.type.declared != column.type.base for column in columns)
    return ExistingTable(
        types={column.name: column.type.base for column in columns},
        comment=table.comment or "",
        primary_key=table.primary_key,
        unique={frozenset(index.columns) for index in unique if index.plain},
        generated={column.name for column in columns if column.generated},
        not_null={column.name for column in columns if column.not_null},
        has_default={column.name for column in columns if column.has_default},
        has_rules=table.has_rules or has_domain or not all(index.plain for index in unique),
    )


def definitions(segment: Segment) -> list[str]:
    return [f"{quote(name)} {type_}" for name, type_ in segment.columns.items()]


def owner_comment(segment: Segment) -> str:
    return f"COMMENT ON TABLE {segment.target} IS {literal(own_comment(segment.job))}"


def primary_key(segment: Segment) -> list[str]:
    return [f"ALTER TABLE {segment.target} ADD PRIMARY KEY ({listed(segment.keys)})"] if segment.keys else []


def alterations(session: Session, segment: Segment, table: Table | None) -> Iterator[str]:
    if table is None:
        yield f"CREATE TABLE {segment.target} ({', '.join(definitions(segment))})"
        yield from (owner_comment(segment), *primary_key(segment))
        return
    alter, taken = f"ALTER TABLE {segment.target}", {*table.columns, *segment.columns}
    is_rekeyed = existing(table).is_rekeyed_by(segment.keys) or segment.unkeys
    if is_rekeyed and (constraint := session.value(_PRIMARY_KEY, table.relation.oid)):
        yield f"{alter} DROP CONSTRAINT {quote(constraint)}"
        yield from (f"{alter} ALTER {quote(name)} DROP NOT NULL" for name in table.primary_key)
    for change in _drift(session, segment, existing(table)):
        column = quote(change.column)
        if change.action == "Version" and segment.empties and not segment.scope:
            # No old value remains. Its indexes and grants stay, and no view is left with a column of NULLs.
            yield f"{alter} ALTER {column} TYPE {change.type} USING NULL"
            continue
        if change.action == "Version":
            taken.add(old := versioned_name(change.column, taken, datetime.now(UTC), LONGEST_NAME))
            yield f"{alter} RENAME {column} TO {quote(old)}"
        if change.action in ("Add", "Version"):
            yield f"{alter} ADD {column} {change.type}"
        else:
            cast = f" USING {column}::text::{change.type}" if change.action == "Convert" else ""
            yield f"{alter} ALTER {column} TYPE {change.type}{cast}"
    yield from primary_key(segment) if is_rekeyed else ()


def _drift(session: Session, segment: Segment, table: ExistingTable) -> list[Drift]:
    def has_row(column: str, test: str) -> bool:
        return bool(session.value(f"SELECT true FROM {segment.target} WHERE {quote(column)} {test} LIMIT 1"))

    changes = sparing_whole_numbers(table.drift(segment.columns, segment.keys, widest), table.types, has_row)
    if segment.empties and not segment.scope:
        return list(changes)
    return [
        kept for each in changes if (kept := _in_place(each, table.types.get(each.column), segment, has_row))
    ]


def _in_place(
    change: Drift, present: str | None, segment: Segment, has_row: Callable[[str, str], bool]
) -> Drift | None:
    """Spares a column from being set aside, which would leave NULL in the rows that are not written again."""
    if change.action != "Version" or present is None:
        return change
    if _TEXT.fullmatch(change.type) and _EXACT_AS_TEXT.fullmatch(present):
        return Drift("Convert", change.column, "text")
    # Another scope may still write text, and the two would take the column from each other in each run.
    is_shared = segment.scope and change.column not in segment.absent
    if is_shared and _TEXT.fullmatch(present) and _EXACT_AS_TEXT.fullmatch(change.type):
        return None if present == "text" else Drift("Widen", change.column, "text")
    return replace(change, action="Convert") if _keeps_numbers(change, present, has_row) else change


def _keeps_numbers(change: Drift, present: str, has_row: Callable[[str, str], bool]) -> bool:
    """A plain numeric travels as text, so it may arrive as either. The earlier rows keep their values."""
    if present != "text" or not (found := re.fullmatch(r"numeric(?:\((\d+),(\d+)\))?", change.type)):
        return False
    if found[1] is None:
        numeral = "-?(0|[1-9][0-9]*)([.][0-9]+)?|-?Infinity"
    elif int(found[2]) < int(found[1]) <= DIGITS:
        digits, scale = int(found[1]), int(found[2])
        numeral = f"-?(0|[1-9][0-9]{{0,{digits - scale - 1}}})([.][0-9]{{0,{scale}}}0*)?"
    else:
        return False
    return not has_row(change.column, f"!~ '^({numeral}|NaN)$'")


def indexes_and_grants(session: Session, segment: Segment, table: Table) -> Iterator[str]:
    for columns in dict.fromkeys(segment.indexes):
        if not any(index.columns == columns for index in table.indexes):
            yield f"CREATE INDEX ON {segment.target} ({listed(columns)})"
    for role in segment.grant_select:
        ((uses, reads),) = session.rows(_MAY_READ, role, segment.schema_name, role, segment.target)
        if not uses:
            yield f"GRANT USAGE ON SCHEMA {quote(segment.schema_name)} TO {quote(role)}"
        if not reads:
            yield f"GRANT SELECT ON {segment.target} TO {quote(role)}"
