"""Applies segments to their tables, in the session's open transaction."""

from collections.abc import Iterator, Sequence
from functools import partial

import psycopg
from psycopg import errors

from headrace.api.errors import StageError
from headrace.stages.connectors.postgres.catalog import PostgresCatalog, Table
from headrace.stages.connectors.postgres.failures import blames_the_row, discreet_cause
from headrace.stages.connectors.postgres.names import listed, quote
from headrace.stages.connectors.postgres.session import Session
from headrace.stages.connectors.postgres.write import shaping
from headrace.stages.connectors.postgres.write.dialect import PostgresDialect
from headrace.stages.connectors.postgres.write.removals import require_reach, require_removed
from headrace.stages.database.cascades import blocked_by_foreign_key
from headrace.stages.database.latest import REMOVES, SEQUENCE
from headrace.stages.database.refusals import can_try, refused_in, without_ddl
from headrace.stages.database.reshaping import stale_columns
from headrace.stages.database.segment import Segment

# A table that is moved into a schema gets none of its default privileges, and subscribers miss its rows.
_MAY_MOVE_IN = """
    SELECT NOT EXISTS (SELECT FROM pg_default_acl WHERE defaclobjtype = 'r' AND defaclnamespace <> 0)
       AND NOT EXISTS (SELECT FROM pg_publication)
"""


class Publisher:
    def __init__(self, session: Session, staging_schema: str) -> None:
        self._dialect = PostgresDialect(session, staging_schema)
        self._sql = self._dialect.statements
        self._session = session
        self._catalog = PostgresCatalog(session)

    def publish(self, segment: Segment) -> None:
        if segment.receipt:
            self._session.run(segment.receipt)
        table = self._find(segment)
        if table is None and self._moves_in(segment):
            self._furnish(segment)
            return
        self._make_ready(segment)
        for _, reason in self.apply(segment, segment.sequences):
            raise StageError(
                f"{reason}, although it took the row when that was staged. "
                "Mend the table, and the commit goes on",
                reason="CommitRefused",
                retryable=True,
            )
        self._drop_stale_columns(segment)
        self._furnish(segment)

    def analyze(self, segments: Sequence[Segment]) -> None:
        """The staging tables that will be joined."""
        spared = {each.target for each in segments if each.spares}
        joined = (each for each in segments if each.has_deletes or each.absent or each.target in spared)
        for staging, keys in {each.staging: each.keys for each in joined}.items():
            self._session.run(f"ANALYZE {staging} ({listed([*keys, REMOVES, SEQUENCE])})")

    def take_turns(self, segments: Sequence[Segment]) -> None:
        """Two scopes' commits would deadlock if each had rows of a table, and then altered it."""
        for target in sorted({each.target for each in segments if each.scope}):
            self._lock(target)

    def begin_trial(self, segment: Segment) -> Segment | None:
        """Returns what to try. An ALTER would keep another scope's stage waiting until the checkpoint."""
        if not (segment.scope and (table := self._dialect.find(segment.schema_name, segment.table))):
            self._make_ready(segment)
            return segment
        tried = without_ddl(segment, table)
        if tried.clears and tried.scope.keys() <= table.types.keys():
            self._clear(tried)
        return tried if can_try(tried, table) else None

    def _make_ready(self, segment: Segment) -> None:
        table = self._find(segment)
        if table and segment.empties and segment.scope.keys() <= table.columns.keys():
            self._clear(segment)
        if any(shaping.alterations(self._session, segment, table)):
            for statement in shaping.alterations(self._session, segment, self._find_alone(segment)):
                self._session.run(statement)
        if segment.clears and not segment.empties:
            self._clear(segment)

    def apply(self, segment: Segment, rows: range) -> Iterator[tuple[int, str]]:
        """Each row that the table refuses. Changes that fail as one may yet succeed in their order."""
        if segment.has_deletes:
            require_reach(self._session, segment, deletes=not segment.soft)
        return refused_in(rows, partial(self._attempt, segment))

    def _clear(self, segment: Segment) -> None:
        require_reach(self._session, segment, deletes=segment.empties)
        try:
            self._session.run("; ".join(self._sql.clear(segment)))
        except (errors.ForeignKeyViolation, errors.RestrictViolation) as error:
            raise blocked_by_foreign_key(segment, discreet_cause(error)) from None
        # The trial of a load that spares rows has deleted them all.
        if segment.empties and not segment.spares:
            require_removed(self._session, segment, self._sql.within(segment.scope))

    def _find(self, segment: Segment) -> Table | None:
        return self._catalog.find(segment.schema_name, segment.table)

    def _find_alone(self, segment: Segment) -> Table | None:
        """Another instance or stage may be about to make the same change."""
        self._lock(segment.target)
        return self._find(segment)

    def _lock(self, target: str) -> None:
        self._session.rows("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", target)

    def _drop_stale_columns(self, segment: Segment) -> None:
        """One that a view needs stays, with no values. So does any while a trigger has yet to fire."""
        for column in stale_columns(self._dialect, segment):
            try:
                self._session.run(
                    f"SAVEPOINT tidy; ALTER TABLE {segment.target} DROP {quote(column)}; RELEASE tidy"
                )
            except (errors.DependentObjectsStillExist, errors.ObjectInUse, errors.InsufficientPrivilege):
                self._session.run("ROLLBACK TO tidy; RELEASE tidy")

    def _furnish(self, segment: Segment) -> None:
        if (segment.indexes or segment.grant_select) and (table := self._find(segment)):
            for statement in list(shaping.furnishings(self._session, segment, table)):
                self._session.run(statement)

    def _moves_in(self, segment: Segment) -> bool:
        """A table's first rows need not be copied a second time: their staging table becomes the table."""
        if segment.has_deletes or segment.absent or segment.is_shared:
            return False
        if not self._session.value(_MAY_MOVE_IN) or self._find_alone(segment):
            return False
        moved = f"{quote(segment.schema_name)}.{segment.staging.rpartition('.')[2]}"
        statements = [
            f"ALTER TABLE {segment.staging} DROP {SEQUENCE}, DROP {REMOVES}",
            f"ALTER TABLE {segment.staging} SET SCHEMA {quote(segment.schema_name)}",
            f"ALTER TABLE {moved} RENAME TO {quote(segment.table)}",
            shaping.marking(segment),
            *shaping.keying(segment),
        ]
        # It fails if a key comes twice.
        return self._failure(statements) is None

    def _attempt(self, segment: Segment, rows: range) -> str | None:
        staged = segment.staged if len(rows) == segment.rows else segment.staged_among(rows)
        # Rows that are most likely new cost half as much without the upsert.
        if (
            segment.keys
            and not segment.has_updates
            and not self._failure([self._sql.append(segment, staged)])
        ):
            return None
        error = self._failure(list(self._sql.apply(segment, staged)))
        return f"{segment.name} refuses the row: {discreet_cause(error)}" if error else None

    def _failure(self, statements: list[str]) -> psycopg.Error | None:
        try:
            self._session.run("; ".join(["SAVEPOINT attempt", *statements, "RELEASE attempt"]))
        except psycopg.Error as error:
            if not blames_the_row(error):
                raise
            self._session.run("ROLLBACK TO attempt; RELEASE attempt")
            return error
        return None
