"""Finds the tables that the stage's options name."""

from dataclasses import dataclass

from headrace.plugin.context import Context
from headrace.stages.connectors.mysql.catalog import Listed, describe, list_tables
from headrace.stages.connectors.mysql.session import Session
from headrace.stages.database.read_options import DatabaseRead, SourceTable
from headrace.stages.database.selection import announce, select_tables


@dataclass(frozen=True)
class Chosen:
    entry: SourceTable
    # None for a query.
    found: Listed | None


def choose(session: Session, config: DatabaseRead, context: Context) -> dict[str, Chosen]:
    listed = list_tables(session)
    tables = {name for name, each in listed.items() if each.fits_patterns}
    entries = select_tables(config, session.config.qualified, tables, listed.keys() - tables)
    entries = announce(
        entries,
        context,
        lambda name: [each.name for each in describe(session, listed[name].relation).columns],
        lambda name: bool(session.run(f"SELECT 1 FROM {listed[name].relation.sql} LIMIT 1")),
    )
    return {name: Chosen(entry, None if entry.query else listed[name]) for name, entry in entries.items()}
