"""What the shared code of table destinations needs of MySQL."""

from collections.abc import Collection, Sequence
from typing import Any

import pyarrow as pa

from headrace.api.errors import StageError
from headrace.plugin.tables import TableInfo
from headrace.stages.connectors.mysql.catalog import OWN_PREFIX, Relation
from headrace.stages.connectors.mysql.errors import ServerError
from headrace.stages.connectors.mysql.quoting import account, literal, quote
from headrace.stages.connectors.mysql.session import Session
from headrace.stages.connectors.mysql.write import ddl, types
from headrace.stages.connectors.mysql.write.applying import MySqlStatements
from headrace.stages.connectors.mysql.write.staging import COMMITS, WRITERS
from headrace.stages.database.write.target import ExistingTable
from headrace.stages.database.write_options import Placement


class MySqlDialect:
    statements = MySqlStatements()
    writers_table = WRITERS
    quote = staticmethod(quote)
    limit_of = staticmethod(types.limit_of)
    widest = staticmethod(types.widest)

    def __init__(self, session: Session) -> None:
        self.default_schema = session.config.database
        # By quoted name: each table as the planner last saw it.
        self.seen: dict[str, ExistingTable] = {}
        self._session = session
        self._accounts: set[str] = set()
        self._ignores_case = bool(session.value("SELECT @@lower_case_table_names"))
        # Those of all databases, read once for a checkpoint, since MariaDB opens every table to find them.
        self._cascades: Sequence[Sequence[str]] | None = None

    def look_up(self, schema: str, placement: Placement) -> ExistingTable | None:
        session, relation = self._session, Relation(schema, placement.table)
        quoted, self._cascades = relation.sql, None
        if table := ddl.find(session, relation):
            self.seen[quoted] = table
        elif not session.run(
            f"SELECT 1 FROM information_schema.SCHEMATA WHERE SCHEMA_NAME = {literal(schema)}"
        ):
            session.run(f"CREATE DATABASE IF NOT EXISTS {quote(schema)} CHARACTER SET utf8mb4")
        for role in set(placement.grant_select) - self._accounts:
            self._require_account(role)
        return table

    def run(self, statement: str) -> None:
        self._session.run(statement)

    def rows(self, query: str) -> Sequence[Sequence[Any]]:
        return self._session.run(query)

    def find(self, schema: str, table: str) -> ExistingTable | None:
        relation = Relation(schema, table)
        if found := ddl.find(self._session, relation):
            self.seen[relation.sql] = found
        return found

    def has_table(self, schema: str, table: str) -> bool:
        return bool(
            self.rows(f"SELECT 1 FROM information_schema.TABLES WHERE {Relation(schema, table).where()}")
        )

    def cascades(self, schema: str, table: str) -> Sequence[Sequence[str]]:
        if self._cascades is None:
            self._cascades = self.rows(
                "SELECT UNIQUE_CONSTRAINT_SCHEMA, REFERENCED_TABLE_NAME, CONSTRAINT_SCHEMA, TABLE_NAME "
                "FROM information_schema.REFERENTIAL_CONSTRAINTS WHERE DELETE_RULE IN ('CASCADE', 'SET NULL')"
            )
        fold = str.lower if self._ignores_case else str
        parent = (fold(schema), fold(table))
        return [each[2:] for each in self._cascades if (fold(each[0]), fold(each[1])) == parent]

    def is_staging(self, prefix: str) -> bool:
        return any(name.startswith(OWN_PREFIX + prefix) for (name,) in self.rows("SHOW TABLES"))

    def add_column(self, target: str, name: str, type_: str) -> None:
        self.run(f"ALTER TABLE {target} ADD {ddl.definition(name, type_, ())}")

    def types_for(self, fields: pa.Schema, info: TableInfo | None, keys: Collection[str]) -> dict[str, str]:
        return types.types_for(fields, info, keys, is_mariadb=self._session.is_mariadb)

    def _require_account(self, role: str) -> None:
        """The list of accounts is not ours to read, so this grants a harmless right and takes it back."""
        right = f"SELECT (instance) ON {COMMITS}"
        try:
            self._session.run(f"GRANT {right} TO {account(role)}")
        except ServerError as error:
            if error.is_unknown_account:
                message = f"grantSelect: there is no role or user '{role}'"
                raise StageError(message, reason="RoleNotFound", retryable=True) from None
            raise
        self._accounts.add(role)
        try:
            self._session.run(f"REVOKE {right} FROM {account(role)}")
        except ServerError as error:
            # Another engine has just done the same.
            if not error.is_unknown_grant:
                raise
