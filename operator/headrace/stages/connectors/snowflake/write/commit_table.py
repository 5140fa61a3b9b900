"""A table with a row for each segment that is prepared and not yet published.

The transaction that publishes a commit deletes its rows. Snowflake lets one transaction at a time delete
from a table, so of all who try, only the first finds them.
"""

from collections.abc import Iterator, Sequence

from headrace.plugin.context import Context
from headrace.stages.connectors.snowflake.catalog import SnowflakeCatalog
from headrace.stages.connectors.snowflake.quoting import literal
from headrace.stages.connectors.snowflake.session import Session
from headrace.stages.connectors.snowflake.write.dialect import SnowflakeDialect
from headrace.stages.connectors.snowflake.write.last_commits import LastCommits
from headrace.stages.database.write.ownership import require_target
from headrace.stages.database.write.segment import Commit, Segment, is_abandoned, short_hash
from headrace.stages.database.write.writer_table import WRITERS_COLUMNS

# On a table that was made since owners are registered.
_COMMENT = "Commits of a known writer"


class CommitTable:
    def __init__(self, session: Session, schema: str, tables: SnowflakeDialect, context: Context) -> None:
        self._tables = tables
        self._context = context
        self._session = session
        self._catalog = SnowflakeCatalog(session)
        self._schema = schema
        self._writer = context.writer
        self._table = self._table_of(Commit.empty(context))
        self._last = LastCommits(session, schema)

    def set_up(self) -> bool:
        """Returns whether the stage wrote here before owners were registered."""
        self._catalog.ensure_schema(self._schema)
        tables = self._catalog.tables(self._schema)
        writers = f"{self._tables.writers_table} ({WRITERS_COLUMNS.format('VARCHAR')})"
        self._session.execute(f"CREATE TABLE IF NOT EXISTS {writers}")
        self._session.execute(
            f"CREATE TABLE IF NOT EXISTS {self._table} "
            "(INSTANCE NUMBER, EPOCH NUMBER, PLACE NUMBER, SEGMENT VARCHAR) "
            f"COMMENT = {literal(_COMMENT)}"
        )
        writer = self._writer
        # The rows go first: with its table gone, one would make a late repeat of its commit fail.
        self._session.execute(
            f"DELETE FROM {self._table} "
            f"WHERE MOD(INSTANCE, {writer.instances}) = {writer.instance} AND EPOCH < {writer.epoch}"
        )
        for each in tables:
            if is_abandoned(each.table, writer):
                self._session.execute(
                    f"DROP TABLE IF EXISTS {self._catalog.quoted(self._schema, each.table)}"
                )
        own = (each for each in tables if self._catalog.quoted(self._schema, each.table) == self._table)
        return any(each.comment != _COMMENT for each in own)

    def record(self, commit: Commit, segments: Sequence[Segment]) -> None:
        for place, segment in zip(commit.numbers, segments, strict=True):
            row = f"{commit.instance}, {commit.epoch}, {place}, {literal(segment.model_dump_json())}"
            self._session.execute(f"INSERT INTO {self._table} VALUES ({row})")

    def publish(self, commit: Commit) -> None:
        if commit.is_given_up(self._context, self._tables.is_staging):
            return
        session = self._session
        rows = (
            f"FROM {self._table_of(commit)} WHERE INSTANCE = {commit.instance} AND EPOCH = {commit.epoch} "
            f"AND PLACE BETWEEN {commit.first} AND {commit.last}"
        )
        found = session.rows(f"SELECT SEGMENT {rows} ORDER BY PLACE")
        segments = [Segment.model_validate_json(each["segment"]) for each in found]
        require_target(segments, self._context, self._tables)
        # A run without a state would leave a row that no later one replaces.
        notes = self._last.statements(commit) if segments and not self._context.ephemeral else []
        session.execute("BEGIN")
        try:
            is_first = session.execute(f"DELETE {rows}").rowcount
            for statement in notes if is_first else ():
                session.execute(statement)
            for segment in segments if is_first else ():
                with session.explaining(f"write {segment.name}"):
                    for statement in self._statements(segment):
                        session.execute(statement)
            session.execute("COMMIT")
        except BaseException:
            # A statement that fails leaves its transaction open, for any later DDL to commit.
            session.abandon()
            raise
        for segment in segments:
            session.execute(f"DROP TABLE IF EXISTS {segment.staging}")
            self._tables.drop_stale_columns(segment)
        if notes:
            self._last.forget_earlier(commit)

    def remove(self) -> None:
        self._session.execute(f"DROP TABLE IF EXISTS {self._table}")

    def _statements(self, segment: Segment) -> Iterator[str]:
        if segment.receipt:
            yield segment.receipt
        if segment.clears:
            yield from self._tables.statements.clear(segment)
        if segment.rows:
            yield from self._tables.statements.apply(segment, segment.staging)

    def _table_of(self, commit: Commit) -> str:
        return self._catalog.quoted(self._schema, f"commits_{short_hash(commit.checkpoint_id, commit.stage)}")
