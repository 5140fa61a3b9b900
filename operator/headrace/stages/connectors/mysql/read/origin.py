"""The running mysql.read. Each copied table is a split, and all LogBased tables together are one."""

import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing

from headrace.api.model import Json, seconds
from headrace.plugin.context import Context
from headrace.plugin.origin import Cursor, Emission, Origin, Position
from headrace.stages.connectors.mysql.config import MySqlRead
from headrace.stages.connectors.mysql.read.log import SPLIT, Log
from headrace.stages.connectors.mysql.read.snapshot import begin_snapshot, watching_for_ddl
from headrace.stages.connectors.mysql.read.source import Chosen, MySqlSource, choose
from headrace.stages.connectors.mysql.session import Session
from headrace.stages.database.read.bookmark import table_cursors
from headrace.stages.database.read.copying import copy_table, is_due

_LOOK_AT_LOG_SECONDS = 0.1


class MySqlOrigin(Origin):
    def __init__(self, config: MySqlRead, context: Context) -> None:
        self._config = config
        self._context = context
        self._long_running: set[str] = set()

    def read(self, start: Position) -> Generator[Emission, None, None]:
        config, context = self._config, self._context
        splits = dict(start.splits)
        has_log = config.changelog() and context.writer.owns(SPLIT)
        with (
            Session(context.connections[config.connection]) as session,
            closing(Log(session, splits.get(SPLIT), config, context)) as log,
        ):
            while not context.stopping.is_set():
                for name, chosen in choose(session, config, context).items():
                    if context.writer.owns(name) and is_due(
                        name, chosen.entry, splits.get(name), config, context
                    ):
                        yield from _noting(self._copy(session, chosen, splits.get(name)), splits)
                next_poll = time.monotonic() + seconds(config.poll_interval)
                if has_log:
                    yield from log.catch_up(look_for_tables=True)
                if not config.follow:
                    return
                while time.monotonic() < next_poll and not context.stopping.wait(_LOOK_AT_LOG_SECONDS):
                    yield from log.catch_up() if has_log else ()

    def cursors(self, splits: Mapping[str, Json]) -> Iterator[Cursor]:
        yield from table_cursors(splits)
        if position := (splits.get(SPLIT) or {}).get("position"):
            yield Cursor("(log)", f"{position['file']}:{position['offset']}", field=None)

    def _copy(self, session: Session, chosen: Chosen, stored: Json) -> Iterator[Emission]:
        source = MySqlSource(session, chosen.found, chosen.entry, self._context)
        begin_snapshot(session)
        connection = self._context.connections[session.name]
        with watching_for_ddl(session, connection, source.info.name, [source.relation]):
            yield from copy_table(
                source, chosen.entry, stored, self._config, self._context, self._long_running
            )
            session.run("COMMIT")


def _noting(emissions: Iterator[Emission], splits: dict[str, Json]) -> Iterator[Emission]:
    for emission in emissions:
        splits.update(emission.position.splits)
        yield emission
