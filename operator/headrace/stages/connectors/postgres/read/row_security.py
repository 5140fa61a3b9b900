"""Row-level security hides rows without a word, and a copy of the rest would pass for the table."""

import psycopg

from headrace.api.errors import StageError
from headrace.stages.connectors.postgres.catalog import HIDES_ROWS
from headrace.stages.connectors.postgres.session import Session

# A query has locked the tables that it reads. The policies of a parent stand for those of its children.
_GUARDED = f"""
    WITH locked AS (SELECT relation FROM pg_locks WHERE pid = pg_backend_pid())
    SELECT oid::regclass::text, {HIDES_ROWS} FROM pg_class c
    WHERE oid IN (TABLE locked) AND row_security_active(oid)
      AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid AND inhparent IN (TABLE locked))
"""


def is_refusal(error: psycopg.Error) -> bool:
    return error.diag.source_function == "check_enable_rls"


def rows_hidden(table: str, *, can_accept: bool = True) -> StageError:
    message = (
        f"row-level security may hide rows of {table} from this role. Give the role BYPASSRLS, or a policy "
        "FOR SELECT USING (true) and no restrictive one"
    )
    accept = ". To read only the rows that it sees, set visibleRowsOnly: true" if can_accept else ""
    return StageError(message + accept, reason="RowsHidden", retryable=True)


def require_all_rows(session: Session, name: str, source: str) -> None:
    """For the rest of the transaction. `source` is what follows FROM."""
    probe = f"SELECT FROM {source} LIMIT 0"
    try:
        session.run(f"SAVEPOINT probe; SET LOCAL row_security = off; {probe}; RELEASE probe")
    except psycopg.Error as error:
        if not is_refusal(error):
            raise
        # The server also refuses a role whose policies show it every row.
        session.run(f"ROLLBACK TO probe; RELEASE probe; SET LOCAL row_security = on; {probe}")
        guarded = dict(session.rows(_GUARDED))
        if not guarded or any(guarded.values()):
            raise rows_hidden(next((each for each in guarded if guarded[each]), name)) from None
