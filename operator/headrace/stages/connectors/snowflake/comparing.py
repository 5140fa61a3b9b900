"""Snowflake as a target of `headrace verify`. Its rows are read, and it computes no checksums."""

from collections.abc import Iterator
from contextlib import contextmanager

from headrace.plugin.context import Context
from headrace.plugin.tables import TableInfo
from headrace.stages.connectors.snowflake.catalog import SnowflakeCatalog
from headrace.stages.connectors.snowflake.origin import SnowflakeSource
from headrace.stages.connectors.snowflake.quoting import folded, literal
from headrace.stages.connectors.snowflake.session import Session
from headrace.stages.database.comparing import ComparedDatabase, whole_table
from headrace.stages.database.read.source import TableSource
from headrace.stages.database.write_options import Placement


class ComparedSnowflake(ComparedDatabase):
    def __init__(self, context: Context, connection: str) -> None:
        self._context = context
        self._session = Session(context.connections[connection])

    def close(self) -> None:
        self._session.close()

    @contextmanager
    def target(self, placement: Placement) -> Iterator[TableSource | None]:
        catalog = SnowflakeCatalog(self._session)
        place = self._place(placement)
        with self._session.explaining(f"read {placement}"):
            if not (found := catalog.tables(*place)):
                yield None
                return
            table = found[0]
            entry = whole_table(table.name, [each["name"] for each in catalog.columns(table)])
            info = TableInfo(name=table.name, keys=catalog.primary_key(table))
            yield SnowflakeSource(self._session, self._context, info, catalog.quoted(*place), entry)

    def defaulted(self, placement: Placement) -> set[str]:
        catalog = SnowflakeCatalog(self._session)
        columns = [
            each for table in catalog.tables(*self._place(placement)) for each in catalog.columns(table)
        ]
        return {each["name"] for each in columns if each["default"] is not None}

    def _place(self, placement: Placement) -> tuple[str, str]:
        return folded(placement.schema or self._session.config.schema_name), folded(placement.table)

    def literal(self, text: str) -> str:
        return literal(text)
