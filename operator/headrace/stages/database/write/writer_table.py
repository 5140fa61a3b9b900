"""The table in which a database keeps the owners of its tables, beside the record of commits."""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass

from headrace.stages.database.owners import Owner
from headrace.stages.database.write.dialect import Dialect
from headrace.stages.database.write.segment import short_hash

# `{}` is the database's type for long text.
WRITERS_COLUMNS = (
    "id varchar(32) PRIMARY KEY, place varchar(32), job varchar(32), feed varchar(32), target {0}, "
    "claim {0}, history {0}"
)


@dataclass(frozen=True)
class Entry:
    id: str
    # The table, quoted.
    target: str
    owner: Owner
    # Which offsets the owner's last commit came from. None until it has made one.
    history: str | None


class WriterTable:
    """An entry is added before the one that it replaces is removed, so no reader misses an owner."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._table = dialect.writers_table
        self._literal = dialect.statements.literal

    def of_table(self, target: str) -> list[Entry]:
        return self._entries(f"place = '{short_hash(target)}'")

    def of_job(self, job: str) -> list[Entry]:
        return self._entries(f"job = '{short_hash(job)}'")

    def add(self, target: str, owner: Owner, history: str | None, replaced: Iterable[Entry] = ()) -> None:
        row = [uuid.uuid4().hex, short_hash(target), short_hash(owner.job), _feed(target, owner), target]
        texts = map(self._literal, [*row, owner.model_dump_json(exclude_defaults=True)])
        last = "NULL" if history is None else self._literal(history)
        self._dialect.run(f"INSERT INTO {self._table} VALUES ({', '.join(texts)}, {last})")
        self.remove(replaced)

    def change(self, entry: Entry, **changes: object) -> None:
        self.add(entry.target, entry.owner.but(**changes), entry.history, [entry])

    def remove(self, entries: Iterable[Entry]) -> None:
        if ids := ", ".join(self._literal(each.id) for each in entries):
            self._dialect.run(f"DELETE FROM {self._table} WHERE id IN ({ids})")

    def receipt(self, histories: Iterable[tuple[str, Owner, str]]) -> str | None:
        """A statement for the transaction that publishes rows, from targets, owners and their histories."""
        texts = {f"'{_feed(target, owner)}'": self._literal(history) for target, owner, history in histories}
        if not texts:
            return None
        cases = " ".join(f"WHEN {feed} THEN {text}" for feed, text in texts.items())
        return f"UPDATE {self._table} SET history = CASE feed {cases} END WHERE feed IN ({', '.join(texts)})"

    def _entries(self, condition: str) -> list[Entry]:
        query = f"SELECT id, target, claim, history FROM {self._table} WHERE {condition} ORDER BY id"
        return [
            Entry(id_, target, Owner.model_validate_json(owner), history)
            for id_, target, owner, history in self._dialect.rows(query)
        ]


def _feed(target: str, owner: Owner) -> str:
    return short_hash(target, repr(owner.feed))
