"""What the shared code of table destinations needs of PostgreSQL."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import pyarrow as pa

from headrace.api.errors import StageError
from headrace.plugin.tables import TableInfo
from headrace.sql.typed_text import marks_in
from headrace.stages.connectors.postgres.catalog import PostgresCatalog
from headrace.stages.connectors.postgres.config import DEFAULT_SCHEMA
from headrace.stages.connectors.postgres.quoting import literal, quote
from headrace.stages.connectors.postgres.read.table import DIALECT
from headrace.stages.connectors.postgres.session import Session
from headrace.stages.connectors.postgres.write.ddl import existing
from headrace.stages.connectors.postgres.write.staging import WRITERS, ensure_schema
from headrace.stages.connectors.postgres.write.types import limit_of, type_for, widest
from headrace.stages.database.write.precision import Limit
from headrace.stages.database.write.segment import Segment
from headrace.stages.database.write.statements import StagedRows, Statements
from headrace.stages.database.write.target import ExistingTable
from headrace.stages.database.write_options import Placement

_CASCADES = """
    SELECT n.nspname, c.relname
    FROM pg_constraint k JOIN pg_class c ON c.oid = k.conrelid JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE k.confrelid = to_regclass(%s) AND k.confdeltype IN ('c', 'n', 'd') AND k.conparentid = 0
"""


class _Statements(Statements):
    def quote(self, name: str) -> str:
        return quote(name)

    def literal(self, text: str) -> str:
        return literal(text)

    def _insert(self, segment: Segment) -> str:
        return f"{super()._insert(segment)} OVERRIDING SYSTEM VALUE"

    def _upsert(self, segment: Segment, staged: StagedRows, surviving: str) -> Iterator[str]:
        """MERGE needs version 15, and fails where another session inserts the same key."""
        changes = self._changes(segment, "", "excluded.")
        action = f"UPDATE SET {changes}" if changes else "NOTHING"
        yield f"{self._insert(segment)} {surviving} ON CONFLICT ({self._listed(segment.keys)}) DO {action}"


class PostgresDialect:
    statements = _Statements()
    default_schema = DEFAULT_SCHEMA
    quote = staticmethod(quote)
    widest = staticmethod(widest)

    def __init__(self, session: Session, staging_schema: str) -> None:
        self.writers_table = quote(staging_schema, WRITERS)
        self._staging_schema = staging_schema
        self._session = session
        self._catalog = PostgresCatalog(session)

    def run(self, statement: str) -> None:
        self._session.run(statement)

    def rows(self, query: str) -> Sequence[Sequence[Any]]:
        return self._session.rows(query)

    def find(self, schema: str, table: str) -> ExistingTable | None:
        found = self._catalog.find(schema, table)
        return existing(found) if found else None

    def has_table(self, schema: str, table: str) -> bool:
        return self._session.value("SELECT to_regclass(%s)::oid", quote(schema, table)) is not None

    def cascades(self, schema: str, table: str) -> Sequence[Sequence[str]]:
        return self._session.rows(_CASCADES, quote(schema, table))

    def is_staging(self, prefix: str) -> bool:
        query = "SELECT true FROM pg_tables WHERE schemaname = %s AND starts_with(tablename, %s) LIMIT 1"
        return bool(self._session.value(query, self._staging_schema, prefix))

    def add_column(self, target: str, name: str, type_: str) -> None:
        self._session.run(f"ALTER TABLE {target} ADD IF NOT EXISTS {quote(name)} {type_}")

    def look_up(self, schema: str, placement: Placement) -> ExistingTable | None:
        quote(schema, placement.table)
        for role in set(placement.grant_select) - {"public"}:
            if not self._session.value("SELECT true FROM pg_roles WHERE rolname = %s", role):
                message = f"grantSelect: there is no role '{role}'"
                raise StageError(message, reason="RoleNotFound", retryable=True)
        if (table := self._catalog.find(schema, placement.table)) is None:
            ensure_schema(self._session, schema)
            return None
        if table.relation.kind not in "rp":
            message = f"{table.relation.name} is not a table, so it cannot be written"
            raise StageError(message, reason="NotATable")
        return existing(table)

    def limit_of(self, type_: str) -> Limit | None:
        is_money = type_.removesuffix("[]") == "money"
        return Limit("Decimal", self._session.currency.scale) if is_money else limit_of(type_)

    def types_for(self, fields: pa.Schema, info: TableInfo | None, keys: Collection[str]) -> dict[str, str]:
        decimals = {name: f"numeric({p},{s})" for name, (p, s) in (info.decimals() if info else {}).items()}
        marks = ((name, each) for name, each in marks_in(fields).items() if not each.collation)
        copies = {name: each.type.replace("decimal", "numeric") for name, each in marks}
        source = copies | decimals | (info.types_in(DIALECT) if info else {})
        found = {field.name: source.get(field.name) or type_for(field.type) for field in fields}
        return {name: self._session.currency.column_type(type_) for name, type_ in found.items() if type_}
