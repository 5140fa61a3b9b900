"""The target tables: what planning needs to know of them, and the changes that segments need."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa

from headrace.api.errors import StageError
from headrace.plugin.tables import TableInfo
from headrace.sql.fields import find_field
from headrace.stages.connectors.snowflake.catalog import SnowflakeCatalog
from headrace.stages.connectors.snowflake.quoting import folded, listed, literal, quote
from headrace.stages.connectors.snowflake.session import Session
from headrace.stages.connectors.snowflake.write.types import Type, type_for, widest
from headrace.stages.database.write.columns import is_in_view, stale_columns
from headrace.stages.database.write.precision import Limit
from headrace.stages.database.write.segment import Segment
from headrace.stages.database.write.statements import Statements
from headrace.stages.database.write.target import ExistingTable, own_comment, versioned_name
from headrace.stages.database.write_options import Placement

_LONGEST_NAME = 255


class _Unconstrained(ExistingTable):
    """MERGE needs no index, and the only constraint that Snowflake enforces is NOT NULL."""

    def is_unique(self, keys: Sequence[str]) -> bool:
        return True

    def may_refuse(self, columns: Collection[str], keys: Sequence[str]) -> bool:
        return False


class _Statements(Statements):
    now = "CURRENT_TIMESTAMP()"

    def quote(self, name: str) -> str:
        return quote(name)

    def literal(self, text: str) -> str:
        return literal(text)


class SnowflakeDialect:
    """A `Dialect`. A look at a table takes three queries, so it holds until a checkpoint writes there."""

    statements = _Statements()

    def __init__(self, session: Session, staging_schema: str) -> None:
        self._staging_schema = staging_schema
        self.writers_table = quote(session.database, staging_schema, "writers")
        self.default_schema = session.config.schema_name
        self._session = session
        self._catalog = SnowflakeCatalog(session)
        self._known: dict[tuple[str, str], ExistingTable | None] = {}
        self._granted: set[tuple[str, str]] = set()

    def quote(self, *parts: str) -> str:
        return self._catalog.quoted(*map(folded, parts))

    def look_up(self, schema: str, placement: Placement) -> ExistingTable | None:
        return self._find(schema, placement.table)

    def run(self, statement: str) -> None:
        self._session.execute(statement)

    def rows(self, query: str) -> Sequence[Sequence[Any]]:
        return [tuple(row) for row in self._session.execute(query).fetchall()]

    def find(self, schema: str, table: str) -> ExistingTable | None:
        """What planning has seen stays as it is, since staged columns are named by that."""
        return self._describe(folded(schema), folded(table))

    def has_table(self, schema: str, table: str) -> bool:
        return bool(self._catalog.tables(folded(schema), folded(table)))

    def cascades(self, schema: str, table: str) -> Sequence[Sequence[str]]:
        """Snowflake enforces no foreign key."""
        return ()

    def is_staging(self, prefix: str) -> bool:
        return any(each.table.startswith(prefix) for each in self._catalog.tables(self._staging_schema))

    def add_column(self, target: str, name: str, type_: str) -> None:
        self.run(f"ALTER TABLE {target} ADD COLUMN {quote(name.upper())} {type_}")

    def drop_stale_columns(self, segment: Segment) -> None:
        """One that a view needs stays, with no values."""
        if stale := stale_columns(self, segment):
            self._known.pop((folded(segment.schema_name), folded(segment.table)), None)
            query = f"SELECT VIEW_DEFINITION FROM {self._catalog.quoted()}.INFORMATION_SCHEMA.VIEWS"
            views = [
                view
                for schema in self._catalog.schemas()
                for view in self.rows(f"{query} WHERE TABLE_SCHEMA = {literal(schema)}")
            ]
            for column in stale:
                if not is_in_view(folded(segment.table), column, (view or "" for (view,) in views)):
                    self.run(f"ALTER TABLE {segment.target} DROP COLUMN {quote(column)}")

    def types_for(self, fields: pa.Schema, info: TableInfo | None, keys: Collection[str]) -> dict[str, str]:
        return {each.name: type_for(each.type) for each in fields if not pa.types.is_null(each.type)}

    def limit_of(self, type_: str, /) -> Limit | None:
        """Only the digits of a second, since `loading` judges all else."""
        parsed = Type.of(type_)
        is_time = parsed.family.startswith("TIME") and parsed.size is not None
        return Limit("Instant", parsed.size or 0) if is_time else None

    def widest(self, one: str, other: str, /) -> str | None:
        return widest(one, other)

    def column_names(self, segment: Segment) -> dict[str, str]:
        """A new column is named in upper case, so that users need no quotes for it."""
        table = self._find(segment.schema_name, segment.table)
        return {name: name if table and name in table.types else name.upper() for name in segment.columns}

    def required(self, segment: Segment) -> set[str]:
        """The columns of a segment that take no NULL."""
        table = self._find(segment.schema_name, segment.table) or ExistingTable({})
        for name in table.not_null if segment.columns else ():
            if name not in table.has_default and not find_field(name, list(segment.columns)):
                message = f"the records lack '{name}', which is NOT NULL in {segment.name}"
                raise StageError(message, reason="ColumnNotFound", retryable=True)
        return {name for name in segment.columns if name in table.not_null}

    def make_ready(self, segment: Segment) -> dict[str, str]:
        """Returns the new names of the columns that it set aside."""
        place = folded(segment.schema_name), folded(segment.table)
        self._known.pop(place, None)
        if self._find(segment.schema_name, segment.table) is None:
            self._create(segment)
            del self._known[place]
        # Another instance may have been first, with other columns.
        table = self._find(segment.schema_name, segment.table)
        renamed = self._alter(segment, table) if table else {}
        for role in segment.grant_select:
            if (segment.target, role) not in self._granted:
                grantee = f"ROLE {quote(folded(role))}"
                self._session.execute(f"GRANT USAGE ON SCHEMA {self.quote(segment.schema_name)} TO {grantee}")
                self._session.execute(f"GRANT SELECT ON TABLE {segment.target} TO {grantee}")
                self._granted.add((segment.target, role))
        return renamed

    def _create(self, segment: Segment) -> None:
        parts = [f"{quote(name)} {type_}" for name, type_ in segment.columns.items()]
        parts += [f"PRIMARY KEY ({listed(segment.keys)})"] if segment.keys else []
        self._catalog.ensure_schema(folded(segment.schema_name))
        definition = f"({', '.join(parts)}) COMMENT = {literal(own_comment(segment.job))}"
        self._session.execute(f"CREATE TABLE IF NOT EXISTS {segment.target} {definition}")

    def _alter(self, segment: Segment, table: ExistingTable) -> dict[str, str]:
        alter, renamed = f"ALTER TABLE {segment.target}", {}
        for change in table.drift(segment.columns, segment.keys, widest):
            name = change.column
            if change.action == "Convert":
                message = f"Snowflake cannot change the key '{name}' of {segment.name} to {change.type}"
                raise StageError(f"{message}; convert the field, or drop the table", reason="SchemaDrift")
            self._known.pop((folded(segment.schema_name), folded(segment.table)), None)
            if change.action == "Version":
                renamed[name] = versioned_name(name, table.types, datetime.now(UTC), _LONGEST_NAME)
                self._session.execute(f"{alter} RENAME COLUMN {quote(name)} TO {quote(renamed[name])}")
            self._session.execute(f"{alter} ADD COLUMN {quote(name)} {change.type}")
        return renamed

    def _find(self, schema: str, table: str) -> ExistingTable | None:
        if (place := (folded(schema), folded(table))) not in self._known:
            self._known[place] = self._describe(*place)
        return self._known[place]

    def _describe(self, schema: str, name: str) -> ExistingTable | None:
        if (table := next(iter(self._catalog.tables(schema, name)), None)) is None:
            return None
        if table.is_view:
            raise StageError(f"{table.name} is a view", reason="NotATable", retryable=True)
        columns = {each["name"]: each for each in self._catalog.columns(table)}
        return _Unconstrained(
            types={name: each["type"] for name, each in columns.items()},
            comment=table.comment,
            primary_key=self._catalog.primary_key(table),
            generated=[name for name, each in columns.items() if each["kind"] != "COLUMN"],
            not_null=[name for name, each in columns.items() if each["null?"] == "N"],
            has_default=[name for name, each in columns.items() if each["default"] is not None],
        )
