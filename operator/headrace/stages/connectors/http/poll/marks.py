"""A set of the marks of a poll's records, which spills to a temporary file."""

import sqlite3
import weakref
from functools import cached_property

_MEMORY_KIB = 8192


class Marks:
    @cached_property
    def _database(self) -> sqlite3.Connection:
        # Without a name, SQLite makes the file only when its cache is full, and removes it itself.
        database = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, database.close)
        database.executescript(
            f"PRAGMA journal_mode = OFF; PRAGMA cache_size = -{_MEMORY_KIB};"
            "CREATE TABLE marks (mark INTEGER PRIMARY KEY)"
        )
        return database

    def __contains__(self, mark: str) -> bool:
        return bool(self._database.execute("SELECT 1 FROM marks WHERE mark = ?", _row(mark)).fetchone())

    def update(self, marks: list[str]) -> None:
        self._database.executemany("INSERT OR IGNORE INTO marks VALUES (?)", map(_row, marks))


def _row(mark: str) -> tuple[int]:
    """A mark is 64 bits in hex."""
    return (int(mark, 16) - 2**63,)
