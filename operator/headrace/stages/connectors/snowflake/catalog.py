"""What a database holds."""

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

from headrace.stages.connectors.snowflake.quoting import literal, quote
from headrace.stages.connectors.snowflake.session import Session
from headrace.stages.database.read_options import matches


class Table(NamedTuple):
    schema: str
    table: str
    is_view: bool
    comment: str
    rows: int | None

    @property
    def name(self) -> str:
        return f"{self.schema}.{self.table}"


class SnowflakeCatalog:
    def __init__(self, session: Session) -> None:
        self._session = session

    def quoted(self, *parts: str) -> str:
        return quote(self._session.database, *parts)

    def schemas(self) -> list[str]:
        return [each["name"] for each in self._session.rows(f"SHOW SCHEMAS IN DATABASE {self.quoted()}")]

    def tables_for(self, patterns: Iterable[str]) -> list[Table]:
        """At least those that the patterns mean. Snowflake refuses to list a large database whole."""
        wanted: dict[str, set[str]] = {}
        for pattern in patterns:
            # A quoted name may have a dot of its own.
            for dot in (place for place, character in enumerate(pattern) if character == "."):
                schema = pattern[:dot]
                found = filter(partial(matches, schema), self.schemas()) if _is_pattern(schema) else [schema]
                for each in found:
                    wanted.setdefault(each, set()).add(pattern[dot + 1 :])
        return [
            table
            for schema, names in sorted(wanted.items())
            for table in self.tables(schema, *(() if any(map(_is_pattern, names)) else sorted(names)))
        ]

    def tables(self, schema: str, *names: str) -> list[Table]:
        """Without names, all of the schema's."""
        conditions = f" AND TABLE_SCHEMA = {literal(schema)}"
        conditions += f" AND TABLE_NAME IN ({', '.join(map(literal, names))})" if names else ""
        rows = self._session.rows(
            "SELECT TABLE_SCHEMA, TABLE_NAME, TABLE_TYPE, COMMENT, ROW_COUNT "
            f"FROM {self.quoted()}.INFORMATION_SCHEMA.TABLES "
            f"WHERE UPPER(TABLE_SCHEMA) <> 'INFORMATION_SCHEMA'{conditions} ORDER BY 1, 2"
        )
        return [
            Table(schema, table, "VIEW" in kind, comment or "", count)
            for schema, table, kind, comment, count in (each.values() for each in rows)
        ]

    def columns(self, table: Table) -> list[dict[str, Any]]:
        kind = "VIEW" if table.is_view else "TABLE"
        return self._session.rows(f"DESCRIBE {kind} {self.quoted(table.schema, table.table)}")

    def primary_key(self, table: Table) -> tuple[str, ...]:
        statement = f"SHOW PRIMARY KEYS IN TABLE {self.quoted(table.schema, table.table)}"
        rows = [] if table.is_view else self._session.rows(statement)
        return tuple(each["column_name"] for each in sorted(rows, key=lambda each: each["key_sequence"]))

    def ensure_schema(self, schema: str) -> None:
        """It looks first, since IF NOT EXISTS needs the right to create one all the same."""
        if schema not in self.schemas():
            self._session.execute(f"CREATE SCHEMA IF NOT EXISTS {self.quoted(schema)}")


def _is_pattern(name: str) -> bool:
    return "*" in name or "?" in name
