"""Reads each of a stage's tables by its method: once, or round after round with `follow`.

`problems_of` takes the same steps for `headrace check`, but reads no row and changes nothing.
"""

import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing

from headrace.api.errors import StageError
from headrace.api.model import Json, seconds
from headrace.plugin.context import Context
from headrace.plugin.origin import Cursor, Emission, Origin, Position
from headrace.stages.connectors.postgres.catalog import Relation
from headrace.stages.connectors.postgres.config import Postgres, PostgresRead
from headrace.stages.connectors.postgres.read.log import SPLIT, Log, require_logical_log
from headrace.stages.connectors.postgres.read.publication import Publication
from headrace.stages.connectors.postgres.read.table import Reader
from headrace.stages.connectors.postgres.session import Session, explaining
from headrace.stages.database.read.bookmark import table_cursors
from headrace.stages.database.read.copying import copy_table, is_due
from headrace.stages.database.read.selection import announce, select_tables
from headrace.stages.database.read_options import SourceTable


def choose_tables(
    config: PostgresRead, reader: Reader, relations: dict[str, Relation]
) -> dict[str, SourceTable]:
    database = reader.context.connections[config.connection].config
    assert isinstance(database, Postgres)
    tables = {name for name, each in relations.items() if each.kind in "rp" and not each.is_partition}
    chosen = select_tables(config, database.qualified, tables, relations.keys() - tables)
    with explaining("list the columns"):
        return announce(
            chosen,
            reader.context,
            lambda name: reader.catalog.describe(relations[name]).columns,
            lambda name: bool(reader.session.raw(f"SELECT FROM {relations[name].quoted} LIMIT 1").ntuples),
        )


class PostgresOrigin(Origin):
    def __init__(self, config: PostgresRead, context: Context) -> None:
        self._config = config
        self._context = context
        database = context.connections[config.connection].config
        assert isinstance(database, Postgres)
        self._database = database
        self._splits: dict[str, Json] = {}
        self._log: Log | None = None
        self._long_running: set[str] = set()

    def read(self, start: Position) -> Generator[Emission, None, None]:
        self._splits.update(start.splits)
        with closing(Session.of(self._context, self._config.connection)) as session:
            reader = Reader(session, self._context, visible_only=self._config.visible_rows_only)
            if self._context.writer.owns(SPLIT):
                self._log = Log(self._config, reader, self._splits)
            for emission in self._rounds(reader):
                self._splits.update(emission.position.splits)
                yield emission

    def cursors(self, splits: Mapping[str, Json]) -> Iterator[Cursor]:
        yield from table_cursors(splits)
        if lsn := (log := splits.get(SPLIT) or {}).get("lsn"):
            yield Cursor(SPLIT, lsn, field=None, era=log.get("slot"))

    def acknowledge(self, position: Position) -> None:
        if self._log:
            self._log.acknowledge(position)

    def left_behind(self, position: Position) -> str | None:
        slot = (position.splits.get(SPLIT) or {}).get("slot")
        if not slot or not self._context.writer.owns(SPLIT):
            return None
        return (
            f"its replication slot {slot} goes on retaining WAL in {self._database.address()}, until the "
            f"disk is full. Unless the Job is to come back, drop it: headrace slots PATH "
            f"--connection {self._config.connection} --drop {slot}"
        )

    def close(self) -> None:
        if self._log:
            self._log.close()

    def _rounds(self, reader: Reader) -> Iterator[Emission]:
        config, stopping = self._config, self._context.stopping
        while not stopping.is_set():
            if self._log:
                self._log.protect()
            with explaining("list the tables"):
                relations = reader.catalog.relations()
            chosen = choose_tables(config, reader, relations)
            if self._log:
                logged = {relations[name]: each for name, each in chosen.items() if each.method == "LogBased"}
                yield from self._log.prepare(logged)
                self.skipped = list(self._log.skipped.values())
            for name, entry in chosen.items():
                yield from self._copy(reader, name, entry, None if entry.query else relations[name])
            next_round = time.monotonic() + seconds(config.poll_interval) if config.follow else None
            if self._log:
                yield from self._log.read(next_round)
            if next_round is None:
                return
            stopping.wait(max(0, next_round - time.monotonic()))

    def _copy(
        self, reader: Reader, name: str, entry: SourceTable, relation: Relation | None
    ) -> Iterator[Emission]:
        context, stored = self._context, self._splits.get(name)
        if context.writer.owns(name) and is_due(name, entry, stored, self._config, context):
            with reader.snapshot(name, relation) as table:
                rows = reader.rows(name, entry, table)
                yield from copy_table(rows, entry, stored, self._config, context, self._long_running)


def problems_of(config: PostgresRead, context: Context) -> Iterator[StageError]:
    with closing(Session(context.connections[config.connection])) as session, explaining("ask the server"):
        reader = Reader(session, context, visible_only=config.visible_rows_only)
        relations, logged = reader.catalog.relations(), {}
        for name, entry in choose_tables(config, reader, relations).items():
            if entry.method == "LogBased":
                logged[relations[name]] = entry
                continue
            try:
                with reader.snapshot(name, None if entry.query else relations[name]) as table:
                    list(reader.rows(name, entry, table).select("FALSE"))
            except StageError as error:
                session.run("ROLLBACK")
                yield error
        if logged:
            require_logical_log(session)
            publication = Publication(session, config.publication or "", own=not config.publication)
            if config.publication:
                publication.require()
            yield from publication.examine(reader.catalog, logged)[1].values()
