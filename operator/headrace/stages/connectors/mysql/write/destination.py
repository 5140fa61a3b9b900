"""The running mysql.write.

DDL ends a transaction here, and making a staging table is DDL. So a dry run has a session of its own, whose
transaction stays open until the checkpoint.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import pyarrow as pa

from headrace.api.model import Json
from headrace.plugin.context import Context
from headrace.stages.connectors.mysql.config import MySqlWrite
from headrace.stages.connectors.mysql.errors import ServerError
from headrace.stages.connectors.mysql.session import Session
from headrace.stages.connectors.mysql.write.applying import DryRun
from headrace.stages.connectors.mysql.write.dialect import MySqlDialect
from headrace.stages.connectors.mysql.write.loading import Loader
from headrace.stages.connectors.mysql.write.publishing import Publisher
from headrace.stages.connectors.mysql.write.staging import Staging
from headrace.stages.connectors.mysql.write.types import with_keys_fitted
from headrace.stages.database.write.destination import StagedDestination
from headrace.stages.database.write.segment import SEQUENCE, Commit, Segment

# Strict, whatever the server's own mode is, and a 0 stays a 0.
_MODE = "STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION"
_SECONDS_FOR_A_LOCK = 60


class MySqlDestination(StagedDestination):
    def __init__(self, config: MySqlWrite, context: Context) -> None:
        self._connection = context.connections[config.connection]
        self._session = self._connect()
        self._dialect = MySqlDialect(self._session)
        self._staging = Staging(self._session, context)
        self._loader = Loader(self._session)
        self._publisher = Publisher(self._session, self._staging, self._dialect, context)
        self._dry_run: DryRun | None = None
        super().__init__(config, context, self._dialect)

    def discard_abandoned(self) -> None:
        self._staging.set_up()
        self.ownership.has_committed = self._staging.has_committed()

    def create(self, segment: Segment) -> Segment:
        table = self._dialect.seen.get(segment.target)
        if table and table.is_rekeyed_by(segment.keys):
            segment = segment.but(columns=with_keys_fitted(segment.columns, segment.keys))
        return self._staging.create(segment)

    def begin_dry_run(self, segment: Segment) -> None:
        self._open_dry_run().begin(segment, self._dialect.seen[segment.target])

    def load(self, segment: Segment, columns: Mapping[str, pa.Array]) -> dict[int, str]:
        return self._loader.load(segment, columns)

    def dry_run(self, segment: Segment, rows: range) -> dict[int, str]:
        return self._open_dry_run().apply(segment, self._dialect.seen[segment.target], rows)

    def end_dry_run(self) -> None:
        if dry_run := self._dry_run:
            dry_run.session.run("ROLLBACK")
            dry_run.session.close()
            self._dry_run = None
            for table, rows in dry_run.refused.items():
                for start in range(0, len(rows), 10_000):
                    some = ", ".join(map(str, rows[start : start + 10_000]))
                    self._session.run(f"DELETE FROM {table} WHERE {SEQUENCE} IN ({some})")

    def seal(self, segments: Sequence[Segment]) -> Json:
        return self._staging.seal(segments).dump()

    def commit(self, staged: Json) -> None:
        self._publisher.publish(Commit.model_validate(staged))

    def close(self) -> None:
        if self._dry_run:
            self._dry_run.session.close()
        # If the connection is gone, the next engine drops them.
        with suppress(ServerError):
            self._session.run("ROLLBACK")
            self._staging.remove_unsealed()
        self._session.close()

    def _open_dry_run(self) -> DryRun:
        if self._dry_run is None:
            self._dry_run = DryRun(self._connect())
            self._staging.mark_dry_run(self._dry_run.session)
        return self._dry_run

    def _connect(self) -> Session:
        session = Session(self._connection)
        # Without this, MariaDB's GRANT makes a user who needs no password.
        mode = _MODE + ",NO_AUTO_CREATE_USER" * session.is_mariadb
        session.run(f"SET sql_mode = '{mode}', sql_notes = 0, lock_wait_timeout = {_SECONDS_FOR_A_LOCK}")
        # It locks no gaps, and no rows that are only read.
        session.run("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
        return session
