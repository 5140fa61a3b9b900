"""The running postgres.write: COPY into staging tables, and one transaction for each checkpoint."""

from collections.abc import Mapping, Sequence
from contextlib import closing, suppress

import psycopg
import pyarrow as pa

from headrace.api.model import Json
from headrace.plugin.batch import Batch, Rejected
from headrace.plugin.context import Context
from headrace.plugin.tables import table_of
from headrace.sql.text_columns import content
from headrace.stages.connectors.postgres.config import PostgresWrite
from headrace.stages.connectors.postgres.quoting import listed
from headrace.stages.connectors.postgres.read.table import DIALECT
from headrace.stages.connectors.postgres.session import Session, blames_the_row, discreet_cause, explaining
from headrace.stages.connectors.postgres.write.dialect import PostgresDialect
from headrace.stages.connectors.postgres.write.encoding import PostgresEncoder, as_lines, rows_with_nul
from headrace.stages.connectors.postgres.write.publishing import Publisher
from headrace.stages.connectors.postgres.write.staging import Staging
from headrace.stages.database.write.destination import StagedDestination
from headrace.stages.database.write.ownership import require_target
from headrace.stages.database.write.refusals import refused_in
from headrace.stages.database.write.segment import SEQUENCE, Commit, Segment


class PostgresDestination(StagedDestination):
    native = DIALECT

    def __init__(self, config: PostgresWrite, context: Context) -> None:
        self._config = config
        self._context = context
        self._session = Session.of(context, config.connection)
        self._staging = Staging(self._session, config.staging_schema, context)
        self._encoder = PostgresEncoder(self._session.currency)
        self._dry_run: Session | None = None
        # By staging table: the form in which its rows are tried, if they can be.
        self._tried: dict[str, Segment | None] = {}
        self._is_replica = False
        self._dialect = PostgresDialect(self._session, config.staging_schema)
        super().__init__(config, context, self._dialect)

    def discard_abandoned(self) -> None:
        with explaining(f"set up the staging schema {self._config.staging_schema}"):
            self._session.run("SET synchronous_commit = off")
            self._staging.set_up()
            self.ownership.has_committed = self._staging.has_committed()

    def write(self, batch: Batch) -> Sequence[Rejected]:
        info = table_of(batch)
        self._is_replica |= info is not None
        with explaining(f"stage rows for {self._config.placement(info.name if info else None)}"):
            return super().write(batch)

    def prepare(self) -> Json:
        with explaining("make the staged rows durable"):
            return super().prepare()

    def commit(self, staged: Json) -> None:
        publisher = Publisher(self._session, self._config.staging_schema)
        commit = Commit.model_validate(staged)
        with explaining("commit"):
            if commit.is_given_up(self._context, self._dialect.is_staging):
                return
            self._session.run("BEGIN; SET LOCAL synchronous_commit = on; SET LOCAL work_mem = '64MB'")
            segments = self._staging.advance(commit)
            require_target(segments, self._context, self._dialect)
            publisher.lock_shared_tables(segments)
            publisher.analyze(segments)
            for segment in segments:
                with explaining(f"write {segment.name}"):
                    publisher.publish(segment)
            self._session.run("COMMIT")
            self._staging.remove(commit)

    def close(self) -> None:
        if self._dry_run:
            self._dry_run.close()
        # If the connection is gone, the next engine drops them.
        with suppress(psycopg.Error):
            self._staging.remove_unsealed()
        self._session.close()

    def create(self, segment: Segment) -> Segment:
        return self._staging.create(segment)

    def share(self, segment: Segment) -> bool:
        self._staging.index(segment)
        return True

    def begin_dry_run(self, segment: Segment) -> None:
        self._staging.index(segment)
        self._tried[segment.staging] = self._dry_run_publisher().begin_dry_run(segment)

    def load(self, segment: Segment, columns: Mapping[str, pa.Array]) -> dict[int, str]:
        refuses = f"{segment.name} refuses the row"
        encoded = [
            self._encoder.for_copy(each, segment.columns.get(name, "")) for name, each in columns.items()
        ]
        reasons = {
            row: f"{refuses}: a NUL character in the column '{name}'"
            for name, column in zip(columns, encoded, strict=True)
            for row in rows_with_nul(column)
        }
        lines = as_lines(encoded)
        rows: Sequence[int] = range(len(lines))
        if reasons:
            rows = [row for row in rows if row not in reasons]
            lines = lines.take(pa.array(rows, pa.int64()))

        def attempt(part: range) -> str | None:
            try:
                self._session.copy_in(
                    segment.staging, listed(columns), content(lines.slice(part[0], len(part)))
                )
            except psycopg.Error as error:
                if not blames_the_row(error):
                    raise
                return f"{refuses}: {discreet_cause(error, columns)}"
            return None

        return reasons | {rows[index]: reason for index, reason in refused_in(range(len(rows)), attempt)}

    def dry_run(self, segment: Segment, rows: range) -> dict[int, str]:
        if (tried := self._tried.get(segment.staging)) is None:
            return {}
        segment = segment.but(columns=tried.columns, absent=tried.absent, soft=tried.soft)
        reasons = dict(self._dry_run_publisher().apply(segment, rows))
        if reasons:
            refused = ", ".join(map(str, reasons))
            self._session.run(f"DELETE FROM {segment.staging} WHERE {SEQUENCE} IN ({refused})")
        return reasons

    def end_dry_run(self) -> None:
        if dry_run := self._dry_run:
            self._dry_run, self._tried = None, {}
            with closing(dry_run):
                dry_run.run("ROLLBACK")
            self._session.run("RESET lock_timeout")

    def seal(self, segments: Sequence[Segment]) -> Json:
        return self._staging.seal(segments)

    def _dry_run_publisher(self) -> Publisher:
        if self._dry_run is None:
            self._dry_run = Session.of(self._context, self._config.connection)
            # Another stage's dry run could hold the same rows until a checkpoint that waits for this one.
            self._dry_run.run("SET lock_timeout = '60s'; BEGIN")
            self._session.run("SET lock_timeout = '60s'")
            # Only a database's tables can be trusted to fit together by the time of the commit.
            if not self._is_replica:
                self._dry_run.run("SET CONSTRAINTS ALL IMMEDIATE")
        return Publisher(self._dry_run, self._config.staging_schema)
