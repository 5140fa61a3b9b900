"""Reads each of a stage's tables by its method: once, or round after round with `follow`."""

from collections.abc import Generator, Iterator, Mapping

from headrace.api.model import Json, seconds
from headrace.plugin.context import Context
from headrace.plugin.origin import Emission, Origin, Position
from headrace.plugin.tables import TableInfo
from headrace.stages.connectors.snowflake.catalog import SnowflakeCatalog, Table
from headrace.stages.connectors.snowflake.config import SnowflakeRead
from headrace.stages.connectors.snowflake.rows import Rows
from headrace.stages.connectors.snowflake.session import Session
from headrace.stages.database.copying import copy_table, is_due
from headrace.stages.database.read_options import SourceTable
from headrace.stages.database.selection import announce, select_tables


class SnowflakeOrigin(Origin):
    def __init__(self, config: SnowflakeRead, context: Context) -> None:
        self._config = config
        self._context = context
        self._session = Session(context.connections[config.connection])
        self._catalog = SnowflakeCatalog(self._session)

    def read(self, start: Position) -> Generator[Emission, None, None]:
        config, stopping, position = self._config, self._context.stopping, start
        names = [self._session.config.qualified(each.name) for each in config.entries() if not each.query]
        while True:
            with self._session.explaining("list the tables"):
                found = {each.name: each for each in self._catalog.tables_for(names)}
            views = {name for name, each in found.items() if each.is_view}
            chosen = select_tables(config, self._session.config.qualified, found.keys() - views, views)
            for name, entry in self._announce(chosen, found).items():
                table = None if entry.query else found[name]
                for emission in self._copy(name, entry, table, position.splits.get(name)):
                    position = position.then(emission.position)
                    yield emission
            if not config.follow:
                return
            yield Emission(lag_seconds=0)
            if stopping.wait(seconds(config.poll_interval)):
                return

    def close(self) -> None:
        self._session.close()

    def _copy(self, name: str, entry: SourceTable, table: Table | None, stored: Json) -> Iterator[Emission]:
        context = self._context
        if context.writer.owns(name) and is_due(name, entry, stored, self._config, context):
            with self._session.explaining(f"read {name}"):
                info = TableInfo(name=name, keys=self._catalog.primary_key(table) if table else ())
                relation = self._catalog.quoted(table.schema, table.table) if table else ""
                rows = Rows(self._session, context, info, relation, entry)
                yield from copy_table(rows, rows.entry, stored, self._config, context, outwaited=set())

    def _announce(
        self, chosen: Mapping[str, SourceTable], found: Mapping[str, Table]
    ) -> dict[str, SourceTable]:
        with self._session.explaining("list the columns"):
            return announce(
                chosen,
                self._context,
                lambda name: [each["name"] for each in self._catalog.columns(found[name])],
            )
