"""Decides whether a poll's pages must be read again, and which records are then new. It sends no request.

Pages are read one after another while the records change. When one leaves an earlier page, another moves
up to it unseen. When one on an earlier page changes, a later change moves the cursor past it. So the pages
are read again: if all but the last are as they were, neither has happened. If not, the poll goes on until a
whole pass finds nothing that the earlier ones missed.
"""

import sqlite3
import weakref
from functools import cached_property
from typing import Any

from headrace.stages.connectors.http.documents import find_or_none
from headrace.stages.connectors.http.pages.config import Cursor, Paging
from headrace.stages.connectors.http.pages.cursor import Bookmark, PollError, Record
from headrace.stages.connectors.http.pages.marks import mark_of, steady_mark
from headrace.stages.connectors.http.pages.paging import Page
from headrace.stages.formats.json import values as json_values

_FEWEST_PASSES = 3
_MOST_PASSES = 6
_ADVICE = "name what identifies a record in paging.idPath, or if pages cannot shift, set paging.stable"

_MEMORY_KIB = 8192
_MARKS_IN_MEMORY = 1000


class Passes:
    def __init__(self, paging: Paging | None, cursor: Cursor | None, bookmark: Bookmark | None) -> None:
        self._paging = paging
        self._cursor = cursor
        self._bookmark = bookmark
        self.number = 1
        self._marks = _DigestSet()
        self._versions = _DigestSet()
        # Those that were met when the cursor's values had moved on, so that a change would give a new one.
        self._final = _DigestSet()
        # A digest of each page of this pass, and of the one before.
        self._pages: list[str] = []
        self._earlier: list[str] = []
        self._has_missed = self._is_positional = False

    @property
    def is_confirmed(self) -> bool:
        return self.number > 1 and self._pages == self._earlier[:-1]

    @property
    def may_resume_here(self) -> bool:
        cursor, paging = self._cursor, self._paging
        may_shift = self._is_positional and not (paging and paging.stable)
        is_ordered = bool(cursor and cursor.ordered and self._bookmark and self._bookmark.is_rising)
        return is_ordered and self.number == 1 and not may_shift

    def new_records(self, page: Page, *, is_positional: bool) -> list[tuple[int, bytes]]:
        """Each with its place on the page."""
        self._is_positional |= is_positional
        records = [self.described(each) for each in page.records]
        self._pages.append(mark_of("".join(each.version or each.mark for each in records).encode()))
        new = [(place, each.body) for place, each in enumerate(records, 1) if self._is_new(each)]
        if self._may_read_again():
            self._marks.update([each.mark for each in records])
            self._versions.update([each.version or each.mark for each in records])
            bookmark = self._bookmark
            final = (each for each in records if bookmark is None or self._is_passed(each, bookmark.highest))
            self._final.update([each.version for each in final if each.version])
        return new

    def go_again(self) -> bool:
        """Asked after each pass."""
        if len(self._pages) < 2 or not self._may_read_again() or self.is_confirmed:
            return False
        if self.number >= _FEWEST_PASSES and not self._has_missed:
            return False
        if self.number == _MOST_PASSES:
            # Without a cursor, what is added all the time cannot be told from what was missed.
            if self._bookmark is None:
                return False
            raise PollError(f"its pages still shift after {_MOST_PASSES} readings; {_ADVICE}")
        if self._bookmark:
            self._bookmark.bound = self._bookmark.highest
        self.number, self._earlier, self._pages, self._has_missed = self.number + 1, self._pages, [], False
        return True

    def _may_read_again(self) -> bool:
        cursor, paging = self._cursor, self._paging
        if paging is None or paging.stable:
            return False
        return self._is_positional or bool(cursor and not (cursor.ordered and paging.type == "LastRecord"))

    def _is_new(self, record: Record) -> bool:
        if self._bookmark and not self._bookmark.admit(record):
            return False
        if self.number == 1:
            # Records without an id may well be alike.
            return not (record.version and record.mark in self._marks)
        if record.mark in self._marks or (record.version and record.version in self._final):
            return False
        if self._bookmark is None and record.version is None:
            raise PollError(f"its records changed while its pages were read; {_ADVICE}")
        if (record.version or record.mark) not in self._versions:
            self._has_missed |= self._bookmark is None or self._is_passed(record, self._bookmark.bound)
        return True

    def _is_passed(self, record: Record, limit: str | None) -> bool:
        assert self._bookmark
        return record.value is not None and limit is not None and self._bookmark.precedes(record.value, limit)

    def described(self, record: Any) -> Record:
        cursor, paging = self._cursor, self._paging
        body = record if isinstance(record, bytes) else json_values.as_bytes(record)
        value = find_or_none(record, cursor.path) if cursor else None
        value = value if isinstance(value, str) and value else None
        identity = find_or_none(record, paging.id_path if paging else "id") if paging or cursor else None
        version = None if identity is None else mark_of(json_values.as_bytes([identity, value]))
        if isinstance(record, bytes):
            return Record(body, value, mark_of(body), version)
        varying = self._bookmark.varying if self._bookmark else None
        return Record(body, value, steady_mark(body, varying or ()), version)


class _DigestSet:
    """Most polls are small, so the first marks stay in memory."""

    def __init__(self) -> None:
        self._first: set[str] = set()
        self._has_more = False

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
        if mark in self._first or not self._has_more:
            return mark in self._first
        return bool(self._database.execute("SELECT 1 FROM marks WHERE mark = ?", _row(mark)).fetchone())

    def update(self, marks: list[str]) -> None:
        if len(self._first) + len(marks) <= _MARKS_IN_MEMORY:
            self._first.update(marks)
            return
        self._has_more = True
        self._database.executemany("INSERT OR IGNORE INTO marks VALUES (?)", map(_row, marks))


def _row(mark: str) -> tuple[int]:
    """A mark is 64 bits in hex."""
    return (int(mark, 16) - 2**63,)
