"""Makes a commit. DDL ends a transaction here, so tables get their shape first and their rows after.

Both steps can be repeated: a table that has its shape is left alone, and the transaction that applies rows
also records which segments it applied.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from headrace.api.errors import StageError
from headrace.plugin.context import Context
from headrace.stages.connectors.mysql.catalog import Relation, indexes
from headrace.stages.connectors.mysql.errors import ServerError
from headrace.stages.connectors.mysql.quoting import account, literal, quote
from headrace.stages.connectors.mysql.session import Session
from headrace.stages.connectors.mysql.write import ddl
from headrace.stages.connectors.mysql.write.applying import apply, clear, clear_without_cascades
from headrace.stages.connectors.mysql.write.dialect import MySqlDialect
from headrace.stages.connectors.mysql.write.staging import Staging
from headrace.stages.connectors.mysql.write.types import widest
from headrace.stages.database.write.columns import is_in_view, stale_columns
from headrace.stages.database.write.ownership import require_target
from headrace.stages.database.write.refusals import require_all_taken
from headrace.stages.database.write.segment import Commit, Segment, short_hash
from headrace.stages.database.write.target import ExistingTable, plan_drift

_LOCK_WAIT_SECONDS = 600
# An engine is never idle for this long while it holds a lock, unless it is frozen or its node is gone.
_LONGEST_PAUSE_SECONDS = 30
_TRIES_IF_DEADLOCKED = 5


class Publisher:
    def __init__(self, session: Session, staging: Staging, dialect: MySqlDialect, context: Context) -> None:
        self._dialect = dialect
        self._context = context
        self._session = session
        self._staging = staging
        self._granted: set[tuple[str, str]] = set()

    def publish(self, commit: Commit) -> None:
        if commit.is_given_up(self._context, self._dialect.is_staging):
            return
        with (
            self._session.ended_if_idle(_LONGEST_PAUSE_SECONDS),
            self._alone(commit.checkpoint_id, commit.stage, str(commit.instance)),
        ):
            pending = self._staging.pending(commit)
            require_target(list(pending.values()), self._context, self._dialect)
            for group in groups(pending):
                shaped = {each.target: self._shape(each) for each in group.values()}
                for tries_left in reversed(range(_TRIES_IF_DEADLOCKED)):
                    try:
                        self._apply(commit, group, shaped)
                        break
                    except ServerError as error:
                        if not (error.is_deadlock and tries_left):
                            raise
            for segment in pending.values():
                self._drop_stale_columns(segment)
        self._staging.remove(commit)

    def _apply(
        self, commit: Commit, group: Mapping[int, Segment], shaped: Mapping[str, ExistingTable]
    ) -> None:
        with self._session.transaction():
            for number, segment in group.items():
                if segment.receipt:
                    self._session.run(segment.receipt)
                if load := _keyed_load(number, group):
                    clear_without_cascades(self._session, load, shaped[segment.target])
                elif segment.clears:
                    clear(self._session, segment, shaped[segment.target])
                require_all_taken(apply(self._session, segment, shaped[segment.target], range(segment.rows)))
            self._staging.advance(commit, max(group))

    def _drop_stale_columns(self, segment: Segment) -> None:
        """One that a view, a key or a check needs stays, with no values."""
        if stale := stale_columns(self._dialect, segment):
            views = [
                view for (view,) in self._session.run("SELECT VIEW_DEFINITION FROM information_schema.VIEWS")
            ]
            for column in (
                each for each in stale if not is_in_view(segment.table, each, filter(None, views))
            ):
                with suppress(ServerError):
                    self._session.run(f"ALTER TABLE {segment.target} DROP COLUMN {quote(column)}")

    def _shape(self, segment: Segment) -> ExistingTable:
        session, relation = self._session, Relation(segment.schema_name, segment.table)
        # Another instance or stage may be about to make the same change.
        with self._alone(segment.target):
            table = ddl.find(session, relation)
            if statement := ddl.ddl_for(session, segment, table):
                if table and segment.empties and _changes_key(table, segment):
                    # The rows that are about to go might not fit the new key.
                    clear(session, segment, table)
                session.run(statement)
                table = ddl.find(session, relation)
            assert table
            present = indexes(session, relation).values() if segment.indexes else ()
            for columns in (each for each in dict.fromkeys(segment.indexes) if each not in present):
                session.run(f"ALTER TABLE {segment.target} ADD INDEX {ddl.index_parts(columns, table.types)}")
        for role in (each for each in segment.grant_select if (segment.target, each) not in self._granted):
            session.run(f"GRANT SELECT ON {segment.target} TO {account(role)}")
            self._granted.add((segment.target, role))
        return table

    @contextmanager
    def _alone(self, *subject: str) -> Iterator[None]:
        lock = literal(f"headrace {short_hash(*subject)}")
        if not self._session.value(f"SELECT GET_LOCK({lock}, {_LOCK_WAIT_SECONDS})"):
            raise StageError("another engine is still making its commit", reason="CommitBusy", retryable=True)
        try:
            yield
        finally:
            with suppress(ServerError):
                self._session.run(f"SELECT RELEASE_LOCK({lock})")


def groups(segments: Mapping[int, Segment]) -> Iterator[dict[int, Segment]]:
    """Those for one transaction: up to the first whose shape would not hold an earlier one's rows."""
    group: dict[int, Segment] = {}
    for number, segment in segments.items():
        if any(each.target == segment.target and not _only_grows(each, segment) for each in group.values()):
            yield group
            group = {}
        group[number] = segment
    if group:
        yield group


def _keyed_load(number: int, group: Mapping[int, Segment]) -> list[Segment]:
    """The segments that fill a table again, if this one empties it and all their rows will stay."""
    first = group[number]
    if not (first.empties and first.existed and first.keys) or first.spares:
        return []
    rest = [
        each
        for at, each in group.items()
        if at > number and (each.target, each.scope) == (first.target, first.scope)
    ]
    is_undone = first.has_deletes or any(each.clears or each.has_deletes for each in rest)
    return [] if is_undone else [first, *rest]


def _only_grows(before: Segment, after: Segment) -> bool:
    changes = plan_drift(before.columns, after.columns, after.keys, widest)
    return before.keys == after.keys and all(each.action in ("Add", "Widen") for each in changes)


def _changes_key(table: ExistingTable, segment: Segment) -> bool:
    changes = table.drift(segment.columns, segment.keys, widest)
    return table.is_rekeyed_by(segment.keys) or any(each.action == "Convert" for each in changes)
