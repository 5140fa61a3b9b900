"""The method LogBased: keeps a replica of some tables by copying them and following the log.

All tables share one position. To copy any, it opens a snapshot, follows the log to exactly the snapshot's
place, and copies. So a first load, a resumed one, a table added later and a repair after DDL are one case.
"""

import time
from collections.abc import Callable, Iterator
from functools import cache, partial

import pyarrow as pa

from headrace.api.errors import StageError
from headrace.api.model import Json
from headrace.plugin.batch import Batch
from headrace.plugin.context import Context
from headrace.plugin.origin import Emission, Position
from headrace.plugin.tables import INSERT, TRUNCATE, UPDATE, with_table
from headrace.stages.connectors.mysql.binlog.position import (
    LogPosition,
    log_end,
    place_of,
    require_in_log,
    require_row_log,
)
from headrace.stages.connectors.mysql.binlog.stream import Stream
from headrace.stages.connectors.mysql.catalog import Listed, Relation
from headrace.stages.connectors.mysql.config import MySqlRead
from headrace.stages.connectors.mysql.errors import ServerError
from headrace.stages.connectors.mysql.read.cascades import Cause, causes_for, foreign_keys, logs_cascades
from headrace.stages.connectors.mysql.read.follower import Followed, Follower
from headrace.stages.connectors.mysql.read.progress import Progress, TableProgress
from headrace.stages.connectors.mysql.read.snapshot import (
    begin_snapshot_in_log,
    snapshot_groups,
    watching_for_ddl,
)
from headrace.stages.connectors.mysql.read.source import Chosen, MySqlSource, choose
from headrace.stages.connectors.mysql.session import Session
from headrace.stages.database.read.changelog import Demand, Marker, copies_at_once, has_integer_keys
from headrace.stages.database.read.source import labelled, table_finished

# No table has this name, since it has no dot.
SPLIT = "binlog"
_TRIES = 5
# After copies for cascades, the source is left alone for this many times as long as they took.
_REST = 4


class Log:
    def __init__(self, session: Session, stored: Json, config: MySqlRead, context: Context) -> None:
        self._session = session
        self._config = config
        self._context = context
        self._connection = context.connections[config.connection]
        progress = Progress.model_validate(stored or {})
        self._position = progress.position
        self._tables = dict(progress.tables)
        self._marker = Marker(Demand.of(context), progress.era)
        self._follower = Follower(session, self._tables, context, self._marker)
        self._chosen: dict[str, Chosen] = {}
        self._stream: Stream | None = None
        self._rests_until = 0.0

    def catch_up(self, *, look_for_tables: bool = False) -> Iterator[Emission]:
        """Up to where the log ends now."""
        if look_for_tables:
            self._choose()
        if not self._to_copy():
            yield from self._follow(log_end(self._session))
        yield from self._copy_all()
        if look_for_tables and time.monotonic() >= self._rests_until:
            yield from self._copy_cascaded()

    def _copy_cascaded(self) -> Iterator[Emission]:
        """Once for each poll. What cascades meanwhile waits for the next, as it may never stop."""
        began = time.monotonic()
        for name in [name for name, each in self._tables.items() if each.has_cascaded]:
            self._context.warn(f"{name} is copied again, since the log lacks what its foreign keys changed")
            self._tables[name] = self._tables[name].after("Reload")
        yield from self._copy_all()
        self._rests_until = time.monotonic() + _REST * (time.monotonic() - began)

    def _copy_all(self) -> Iterator[Emission]:
        for _ in range(_TRIES):
            if self._follower.saw_ddl:
                self._choose()
            if not self._to_copy():
                return
            yield from self._copy_round()
        if self._to_copy() and not self._config.follow:
            message = f"{self._to_copy()[0]} was altered each time that it was being copied"
            raise StageError(message, reason="TableChanged", retryable=True)

    def close(self) -> None:
        if self._stream:
            self._stream.close()
            self._stream = None

    def _to_copy(self) -> list[str]:
        return [name for name, table in self._tables.items() if table.needs]

    def _choose(self) -> None:
        require_row_log(self._session, gtid=self._config.use_gtid)
        everything = choose(self._session, self._config, self._context)
        self._chosen = {name: each for name, each in everything.items() if each.entry.method == "LogBased"}
        for name in self._tables.keys() - self._chosen.keys():
            del self._tables[name]
        is_logged = logs_cascades(self._session)
        followed, causes = [], self._cascade_causes(is_logged=is_logged)
        for name, chosen in self._chosen.items():
            source = MySqlSource(self._session, chosen.found, chosen.entry, self._context)
            entry, keys = chosen.entry, source.info.keys
            assert chosen.found
            self._require_logged(chosen.found, keys)
            unlogged = [] if is_logged else sorted(map(str, causes[name]))
            before = self._tables.get(name, TableProgress()).with_causes(unlogged)
            if before.keys not in ([], list(keys)) and before.needs != "Reload":
                self._context.warn(f"{name} is copied again, since its key has changed")
            self._tables[name] = before.configured(
                list(keys), [entry.columns, entry.exclude_columns], self._context.reset_tables.get(name)
            )
            followed.append(Followed(chosen.found.relation, entry, keys, _truncation(source)))
        parents = (cause.table for some in causes.values() for cause in some if not is_logged)
        require_in_log(self._session, (each.schema for each in (*map(self._relation, causes), *parents)))
        self._follower.watch(followed, causes, logs_cascades=is_logged)

    def _cascade_causes(self, *, is_logged: bool) -> dict[str, frozenset[Cause]]:
        keys_of = cache(partial(foreign_keys, self._session, must_see=not is_logged))
        return {
            name: frozenset(causes_for(each.found.relation, keys_of))
            for name, each in self._chosen.items()
            if each.found and each.found.kind == "BASE TABLE"
        }

    def _require_logged(self, found: Listed, keys: tuple[str, ...]) -> None:
        name = found.relation.name
        if found.kind != "BASE TABLE":
            message = f"LogBased cannot read {name}, whose type is {found.kind}; give it another method"
            raise StageError(message, reason="InvalidOption")
        if not keys:
            message = f"LogBased needs a primary key on {name}, or the option keys"
            raise StageError(message, reason="NoKey", retryable=True)

    def _copy_round(self) -> Iterator[Emission]:
        for group in snapshot_groups(self._session, self._to_copy()):
            if names := [name for name in group if name in self._tables]:
                yield from self._copy_together(names)

    def _copy_together(self, names: list[str]) -> Iterator[Emission]:
        with Session(self._connection) as viewer:
            moment = self._now()
            place = begin_snapshot_in_log(viewer, self._connection, map(self._relation, names))
            if not any(map(self._follower.follows, self._tables)):
                self.close()
                self._stream = Stream(self._connection, place)
                self._position = self._stream.position
                self._begin_era()
            yield from self._follow(place)
            # A copy can take hours, in which the server would be waiting to send us more.
            self.close()
            # What was just followed may have changed keys, or which tables there are.
            if self._follower.saw_ddl:
                self._choose()
            marked = self._marker.copy(
                place_of(place.file, place.offset), moment, is_exact=not viewer.is_mariadb
            )
            locked = []
            for name in (each for each in names if each in self._tables):
                locked.append(self._relation(name).sql)
                try:
                    with watching_for_ddl(viewer, self._connection, name, locked):
                        yield from self._copy(viewer, name, marked)
                except ServerError as error:
                    if not error.is_table_changed:
                        raise

    def _relation(self, name: str) -> Relation:
        found = self._chosen[name].found
        assert found
        return found.relation

    def _copy(self, viewer: Session, name: str, marked: Callable[[Batch], Batch]) -> Iterator[Emission]:
        chosen, table = self._chosen[name], self._tables[name]
        source = MySqlSource(viewer, chosen.found, chosen.entry, self._context)
        if list(source.info.keys) != table.keys:
            self._follower.saw_ddl = True
            return
        source.require_unique_keys()
        batches = source.rows_after(table.mark)
        # Fetched first, so that a table that cannot be read is not emptied.
        fetched = next(batches, None)
        keys, at_once = source.info.keys, False
        if table.needs == "Reload":
            can_divide = keys == source.primary_key and has_integer_keys(source.records(None)[0], keys)
            at_once = copies_at_once(
                self._marker.demand, self._context, keys, is_repeat=table.is_repeat, can_divide=can_divide
            )
            opening = source.info.but(starts_snapshot=True)
            yield Emission(marked(with_table(_truncation(source), opening)), unfinished=True)
            table = table.but(needs="Fill", is_divided=can_divide, owes_changes=False, has_cascaded=False)
        op = INSERT if table.needs == "Fill" else UPDATE
        while fetched:
            batch, mark = fetched
            self._tables[name] = table.but(mark=mark)
            rows = marked(labelled(batch, source.info, op))
            yield Emission(rows, position=self._stored(), unfinished=at_once or mark is None)
            fetched = next(batches, None)
        copied = list(source.types) if chosen.entry.exclude_columns else []
        self._tables[name] = table.but(needs=None, mark=None, is_divided=False, copied=copied)
        yield Emission(position=self._stored(), events=[table_finished(name)])

    def _follow(self, until: LogPosition) -> Iterator[Emission]:
        assert self._position
        if self._stream is None:
            self._stream = Stream(self._connection, self._position, by_gtid=self._config.use_gtid)
            if not self._stream.position.continues(self._position):
                self._begin_era()
        for batches, boundary in self._follower.follow(self._stream, until):
            yield from (Emission(batch, unfinished=True) for batch in batches)
            if boundary:
                self._position = boundary.position
                yield Emission(position=self._stored(), lag_seconds=boundary.lag_seconds)

    def _begin_era(self) -> None:
        """The places in this log say nothing of how its changes compare with those delivered so far."""
        self._marker.era = max(self._marker.era + 1, self._now() // 1000)

    def _now(self) -> int:
        return int(self._session.value("SELECT UNIX_TIMESTAMP(NOW(6)) * 1000000"))

    def _stored(self) -> Position:
        progress = Progress(position=self._position, era=self._marker.era, tables=dict(self._tables))
        return Position({SPLIT: progress.model_dump(mode="json", exclude_defaults=True)})


def _truncation(source: MySqlSource) -> Batch:
    schema = source.records(None)[0].schema
    return labelled(
        pa.table([pa.nulls(1, field.type) for field in schema], schema=schema), source.info, TRUNCATE
    )
