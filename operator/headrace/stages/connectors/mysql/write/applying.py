"""Applies a segment's rows to their table, in the session's open transaction.

A dry run takes the same steps in a transaction that is never committed. It cannot alter the table, since DDL
would commit, so it leaves out the columns that the commit will add or change.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from pymysql.constants import ER

from headrace.stages.connectors.mysql.errors import ServerError
from headrace.stages.connectors.mysql.quoting import listed, literal, quote
from headrace.stages.connectors.mysql.session import Session
from headrace.stages.database.write.cascades import blocked_by_foreign_key
from headrace.stages.database.write.refusals import can_dry_run, refused_in, without_ddl
from headrace.stages.database.write.segment import REMOVES, SEQUENCE, Segment
from headrace.stages.database.write.statements import StagedRows, Statements
from headrace.stages.database.write.target import ExistingTable, is_versioned

# A subquery with a limit is read before the statement changes anything, so it may read the target.
_READ_FIRST = f"LIMIT {2**64 - 1}"


class _Grouped(StagedRows):
    def last(self, among: str = "TRUE") -> str:
        """A window would sort whole rows, and by only the start of a long key."""
        newest = (
            f"SELECT max({SEQUENCE}) AS hr_last FROM {self.rows} s WHERE {among} GROUP BY {listed(self.keys)}"
        )
        return f"(SELECT s.*, 1 AS hr_rank FROM ({newest}) n JOIN {self.rows} s ON {SEQUENCE} = hr_last)"


class MySqlStatements(Statements):
    """Its joins name the staged rows first, or the server may scan the target."""

    now = "now(6)"
    text = "BINARY"
    staged = _Grouped

    def __init__(self, table: ExistingTable | None = None) -> None:
        self._table = table

    def quote(self, name: str) -> str:
        return quote(name)

    def literal(self, text: str) -> str:
        return literal(text)

    def append(self, segment: Segment, rows: str) -> str:
        return f"{super().append(segment, rows)} ORDER BY {SEQUENCE}"

    def _delete(self, target: str, staged: StagedRows) -> str:
        return (
            f"DELETE {target} FROM {staged.rows} s STRAIGHT_JOIN {target} ON {self._removes(staged, target)}"
        )

    def _delete_lacking(self, segment: Segment, among: str) -> str:
        """With a long key, NOT EXISTS would scan the staged rows once for each of the target's."""
        target, keys = segment.target, listed(segment.keys)
        parts = [
            f"SELECT {keys}, 0 AS hr_stays FROM {target} WHERE {among}",
            *(
                f"SELECT {keys}, 1 FROM {each} p WHERE {REMOVES} IS NULL"
                for each in (segment.staged, *segment.rest)
            ),
        ]
        gone = f"SELECT {keys} FROM ({' UNION ALL '.join(parts)}) u GROUP BY {keys} HAVING max(hr_stays) = 0"
        match = " AND ".join(f"s.{key} <=> {target}.{key}" for key in map(quote, segment.keys))
        return f"DELETE {target} FROM ({gone}) s STRAIGHT_JOIN {target} ON {match}"

    def _mark_deleted(self, target: str, staged: StagedRows, column: str) -> str:
        joined = f"{staged.last()} s STRAIGHT_JOIN {target} t ON {self._removes(staged)}"
        return f"UPDATE {joined} SET t.{column} = {self.now}"

    def _upsert(self, segment: Segment, staged: StagedRows, surviving: str) -> Iterator[str]:
        target, key = segment.target, quote(segment.keys[0])
        # ON DUPLICATE KEY would also overwrite a row that matches in another unique index.
        is_plain = self._table and not self._table.may_refuse(segment.columns, segment.keys)
        if is_plain and not (segment.has_deletes or segment.absent):
            changes = self._changes(segment, f"{target}.", "s.") or f"{target}.{key} = s.{key}"
            yield f"{self.append(segment, staged.rows)} ON DUPLICATE KEY UPDATE {changes}"
            return
        rows, match = f"({surviving} {_READ_FIRST}) s", staged.same_key("t", "s")
        if changes := self._changes(segment, "t.", "s."):
            yield f"UPDATE {rows} STRAIGHT_JOIN {target} t ON {match} SET {changes}"
        values = self._listed(segment.columns, "s.")
        new = f"{rows} LEFT JOIN {target} t ON {match} WHERE t.{key} IS NULL"
        yield f"{self._insert(segment)} SELECT {values} FROM {new}"


def clear(session: Session, segment: Segment, table: ExistingTable) -> None:
    """A table that lacks a scope's column has no rows in that scope."""
    if segment.spares:
        # A column that was set aside just now has taken its values along.
        aside = (name for name in table.types if is_versioned(name) and name not in segment.columns)
        segment = segment.but(blanks=tuple(dict.fromkeys([*segment.blanks, *aside])))
    _remove(session, segment, table)


def _remove(session: Session, segment: Segment, table: ExistingTable) -> None:
    if not segment.scope.keys() <= table.types.keys():
        return
    try:
        for statement in MySqlStatements().clear(segment):
            session.run(statement)
    except ServerError as error:
        if error.code in (ER.ROW_IS_REFERENCED, ER.ROW_IS_REFERENCED_2):
            raise blocked_by_foreign_key(segment, error.cause) from None
        raise


def clear_without_cascades(session: Session, load: Sequence[Segment], table: ExistingTable) -> None:
    """A user is not shown the foreign keys of tables that it has no right to, and these cascade all the same.

    So only the rows that the load lacks are deleted in earnest. The others are back before the commit.
    """
    first = load[0]
    lacking = first.but(spares=True, blanks=(), rest=tuple(each.staged for each in load[1:]))
    _remove(session, lacking, table)
    checks = session.value("SELECT @@foreign_key_checks")
    session.run("SET foreign_key_checks = 0")
    try:
        clear(session, first, table)
    finally:
        session.run(f"SET foreign_key_checks = {checks}")


def apply(session: Session, segment: Segment, table: ExistingTable, rows: range) -> Iterator[tuple[int, str]]:
    """Each row that the table refuses. Changes that fail as one may yet succeed in their order."""
    return refused_in(rows, partial(_attempt, session, segment, table))


def _attempt(session: Session, segment: Segment, table: ExistingTable, rows: range) -> str | None:
    staged = segment.staged_among(rows)
    session.run("SAVEPOINT attempt")
    for statement in MySqlStatements(table).apply(segment, staged):
        if reason := session.refusal(statement):
            session.run("ROLLBACK TO attempt")
            return f"{segment.name} refuses the row: {reason}"
    return None


class DryRun:
    def __init__(self, session: Session) -> None:
        self.session = session
        # By staging table. They can be deleted only once the transaction has let go of them.
        self.refused: dict[str, list[int]] = defaultdict(list)
        session.run("BEGIN")

    def begin(self, segment: Segment, table: ExistingTable) -> None:
        if segment.clears:
            clear(self.session, without_ddl(segment, table), table)

    def apply(self, segment: Segment, table: ExistingTable, rows: range) -> dict[int, str]:
        tried = without_ddl(segment, table)
        if not can_dry_run(tried, table):
            return {}
        reasons = dict(apply(self.session, tried, table, rows))
        self.refused[segment.staging] += reasons
        return reasons
