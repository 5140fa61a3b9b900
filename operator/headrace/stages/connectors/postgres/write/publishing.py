"""Applies segments to their tables, in the session's open transaction.

DDL is transactional here, so a table's shape and its rows change together, and a dry run takes the very steps
that the commit will. A policy, a trigger or a rule can make a DELETE pass over rows, and the server says
nothing of it, so each removal is checked.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import psycopg
from psycopg import errors

from headrace.api.errors import StageError
from headrace.stages.connectors.postgres.catalog import PostgresCatalog, Table
from headrace.stages.connectors.postgres.quoting import listed, quote
from headrace.stages.connectors.postgres.session import Session, blames_the_row, discreet_cause
from headrace.stages.connectors.postgres.write import ddl
from headrace.stages.connectors.postgres.write.dialect import PostgresDialect
from headrace.stages.database.write.cascades import blocked_by_foreign_key
from headrace.stages.database.write.columns import stale_columns
from headrace.stages.database.write.refusals import can_dry_run, refused_in, require_all_taken, without_ddl
from headrace.stages.database.write.segment import REMOVES, SEQUENCE, Segment

# A table that is moved into a schema gets none of its default privileges, and subscribers miss its rows.
_MAY_MOVE_IN = """
    SELECT NOT EXISTS (SELECT FROM pg_default_acl WHERE defaclobjtype = 'r' AND defaclnamespace <> 0)
       AND NOT EXISTS (SELECT FROM pg_publication)
"""

# How pg_policy spells each command.
_COMMANDS = {"SELECT": "r", "UPDATE": "w", "DELETE": "d"}
_REACHES_ALL_ROWS = """
    SELECT coalesce(bool_or(polpermissive AND is_open) AND bool_and(polpermissive OR is_open), false)
    FROM pg_policy, LATERAL (SELECT pg_get_expr(polqual, polrelid) = 'true' AS is_open) AS qual
    WHERE polrelid = to_regclass(%s) AND polcmd::text IN (%s, '*') AND EXISTS (
        SELECT FROM unnest(polroles) role
        WHERE CASE role WHEN 0 THEN true ELSE pg_has_role(role, 'USAGE') END)
"""
# The bits are those of FOR EACH ROW, BEFORE and DELETE.
_MAY_SKIP_DELETES = """
    WITH RECURSIVE family (oid) AS (
        SELECT to_regclass(%s)::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = oid)
    SELECT 'trigger ' || tgname FROM pg_trigger
    WHERE tgrelid IN (TABLE family) AND tgtype & 11 = 11 AND tgenabled <> 'D'
    UNION ALL
    SELECT 'rule ' || rulename FROM pg_rewrite
    WHERE ev_class IN (TABLE family) AND ev_type = '4' AND is_instead AND ev_enabled <> 'D'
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
            self._add_indexes_and_grants(segment)
            return
        self._make_ready(segment)
        require_all_taken(self.apply(segment, segment.sequences))
        self._drop_stale_columns(segment)
        self._add_indexes_and_grants(segment)

    def analyze(self, segments: Sequence[Segment]) -> None:
        """The staging tables that will be joined."""
        spared = {each.target for each in segments if each.spares}
        joined = (each for each in segments if each.has_deletes or each.absent or each.target in spared)
        for staging, keys in {each.staging: each.keys for each in joined}.items():
            self._session.run(f"ANALYZE {staging} ({listed([*keys, REMOVES, SEQUENCE])})")

    def lock_shared_tables(self, segments: Sequence[Segment]) -> None:
        """Two scopes' commits would deadlock if each had rows of a table, and then altered it."""
        for target in sorted({each.target for each in segments if each.scope}):
            self._lock(target)

    def begin_dry_run(self, segment: Segment) -> Segment | None:
        """Returns what to try. An ALTER would keep another scope's stage waiting until the checkpoint."""
        if not (segment.scope and (table := self._dialect.find(segment.schema_name, segment.table))):
            self._make_ready(segment)
            return segment
        tried = without_ddl(segment, table)
        if tried.clears and tried.scope.keys() <= table.types.keys():
            self._clear(tried)
        return tried if can_dry_run(tried, table) else None

    def _make_ready(self, segment: Segment) -> None:
        table = self._find(segment)
        if table and segment.empties and segment.scope.keys() <= table.columns.keys():
            self._clear(segment)
        if any(ddl.alterations(self._session, segment, table)):
            for statement in ddl.alterations(self._session, segment, self._find_alone(segment)):
                self._session.run(statement)
        if segment.clears and not segment.empties:
            self._clear(segment)

    def apply(self, segment: Segment, rows: range) -> Iterator[tuple[int, str]]:
        """Each row that the table refuses. Changes that fail as one may yet succeed in their order."""
        if segment.has_deletes:
            _require_policies_allow(self._session, segment, deletes=not segment.soft)
        return refused_in(rows, partial(self._attempt, segment))

    def _clear(self, segment: Segment) -> None:
        _require_policies_allow(self._session, segment, deletes=segment.empties)
        try:
            self._session.run("; ".join(self._sql.clear(segment)))
        except (errors.ForeignKeyViolation, errors.RestrictViolation) as error:
            raise blocked_by_foreign_key(segment, discreet_cause(error)) from None
        # The dry run of a load that spares rows has deleted them all.
        if segment.empties and not segment.spares:
            _require_removed(self._session, segment, self._sql.within(segment.scope))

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

    def _add_indexes_and_grants(self, segment: Segment) -> None:
        if (segment.indexes or segment.grant_select) and (table := self._find(segment)):
            for statement in list(ddl.indexes_and_grants(self._session, segment, table)):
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
            ddl.owner_comment(segment),
            *ddl.primary_key(segment),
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


def _require_policies_allow(session: Session, segment: Segment, *, deletes: bool) -> None:
    """Before rows are deleted, or else marked as deleted."""
    if not session.value("SELECT row_security_active(to_regclass(%s))", segment.target):
        return
    for command in ("SELECT", "DELETE" if deletes else "UPDATE"):
        if not session.value(_REACHES_ALL_ROWS, segment.target, _COMMANDS[command]):
            raise StageError(
                f"row-level security may keep this role from removing rows of {segment.name}. Give the role "
                f"BYPASSRLS, or a policy FOR {command} USING (true) and no restrictive one",
                reason="RowsHidden",
                retryable=True,
            )


def _require_removed(session: Session, segment: Segment, condition: str) -> None:
    """After the rows that meet it were deleted. Without a cause, any that are left came in meanwhile."""
    causes = [name for (name,) in session.rows(_MAY_SKIP_DELETES, segment.target)]
    if causes and session.rows(f"SELECT 1 FROM {segment.target} WHERE {condition} LIMIT 1"):
        raise StageError(
            f"{segment.name} cannot be replaced, since the {' or the '.join(causes)} keeps its rows from "
            "being deleted. Drop that, or have it let this role's deletes through",
            reason="DeleteSkipped",
            retryable=True,
        )
