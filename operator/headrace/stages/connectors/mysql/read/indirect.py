"""What a write that is logged as a statement may change by way of views, triggers and routines."""

from collections.abc import Sequence
from typing import NamedTuple

from headrace.stages.connectors.mysql.binlog.statements import Parsed, parse_statement
from headrace.stages.connectors.mysql.catalog import SYSTEM_SCHEMAS, Relation
from headrace.stages.connectors.mysql.session import Session

_DEFINITIONS = """
    SELECT TABLE_SCHEMA, TABLE_NAME, VIEW_DEFINITION FROM information_schema.VIEWS
    UNION ALL SELECT ROUTINE_SCHEMA, ROUTINE_NAME, ROUTINE_DEFINITION FROM information_schema.ROUTINES
    UNION ALL SELECT EVENT_OBJECT_SCHEMA, EVENT_OBJECT_TABLE, ACTION_STATEMENT
    FROM information_schema.TRIGGERS
"""


class Definition(NamedTuple):
    # The view, the routine, or the table that has the trigger.
    of: Relation
    # As a write to all that it names. None if the user may not see it.
    body: Parsed | None


def definitions(session: Session) -> list[Definition]:
    return [
        Definition(Relation(schema, name), parse_statement(f"UPDATE {text}", schema) if text else None)
        for schema, name, text in session.run(_DEFINITIONS)
        if schema not in SYSTEM_SCHEMAS
    ]


def set_off_by(statement: Parsed, known: Sequence[Definition]) -> list[Parsed | None]:
    """The bodies that it may run, also through one another."""
    found: dict[int, Parsed | None] = {}
    pending = [statement]
    while pending:
        names = pending.pop().names()
        for at, (of, body) in enumerate(known):
            if at not in found and (of.schema.upper(), of.table.upper()) in names:
                found[at] = body
                pending += [body] if body else []
    return list(found.values())
