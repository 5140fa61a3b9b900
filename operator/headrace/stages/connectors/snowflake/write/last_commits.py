"""The table COMMITS, which names the Job and run of each stage's last commit. No commit depends on it.

It is apart from the tables of prepared commits, whose rows go when they are published, and which release
0.1.0 fills by position. Snowflake locks a whole table to change a row, but not to add one. So a commit's
transaction only adds its row, and the one before is deleted afterwards.
"""

from contextlib import suppress
from functools import cached_property

from headrace.api.errors import StageError
from headrace.stages.connectors.snowflake.quoting import literal, quote
from headrace.stages.connectors.snowflake.session import Session
from headrace.stages.database.write.segment import Commit

_COLUMNS = {
    "CHECKPOINT_ID": "VARCHAR",
    "STAGE": "VARCHAR",
    "INSTANCE": "NUMBER",
    "EPOCH": "NUMBER",
    "SEQUENCE": "NUMBER",
    "JOB": "VARCHAR",
    "RUN_ID": "VARCHAR",
    "COMMITTED_AT": "TIMESTAMP_TZ",
}


class LastCommits:
    def __init__(self, session: Session, schema: str) -> None:
        self._session = session
        self._table = quote(session.database, schema, "COMMITS")
        self._insert = f"INSERT INTO {self._table} ({', '.join(map(quote, _COLUMNS))})"

    def statements(self, commit: Commit) -> list[str]:
        """For the commit's transaction. Ask before that begins, since DDL would end it."""
        texts = [literal(each) if each else "NULL" for each in (commit.job, commit.run)]
        row = [
            literal(commit.checkpoint_id),
            literal(commit.stage),
            commit.instance,
            commit.epoch,
            commit.last,
        ]
        values = ", ".join(map(str, [*row, *texts, "CURRENT_TIMESTAMP()"]))
        return [f"{self._insert} SELECT {values}"] if self._is_writable else []

    def forget_earlier(self, commit: Commit) -> None:
        if not self._is_writable:
            return
        with suppress(StageError), self._session.explaining("tidy up"):
            self._session.execute(
                f"DELETE FROM {self._table} WHERE CHECKPOINT_ID = {literal(commit.checkpoint_id)} "
                f"AND STAGE = {literal(commit.stage)} AND INSTANCE = {commit.instance} AND (EPOCH < "
                f'{commit.epoch} OR EPOCH = {commit.epoch} AND "SEQUENCE" < {commit.last})'
            )

    @cached_property
    def _is_writable(self) -> bool:
        """Another role may have made the table, and granted nothing on it."""
        columns = ", ".join(f"{quote(name)} {type_}" for name, type_ in _COLUMNS.items())
        with suppress(StageError), self._session.explaining("make the table of last commits"):
            self._session.execute(f"CREATE TABLE IF NOT EXISTS {self._table} ({columns})")
        with suppress(StageError), self._session.explaining("try the table of last commits"):
            self._session.execute(f"{self._insert} SELECT {', '.join(['NULL'] * len(_COLUMNS))} WHERE FALSE")
            self._session.execute(f"DELETE FROM {self._table} WHERE FALSE")
            return True
        return False
