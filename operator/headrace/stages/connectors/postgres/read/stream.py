"""Turns the stream of a replication slot into emissions. A checkpoint falls only between transactions."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from headrace.api.errors import StageError
from headrace.plugin.batch import Batch
from headrace.plugin.origin import Emission, Position
from headrace.stages.connectors.postgres.read import pgoutput
from headrace.stages.connectors.postgres.read.changes import Changes, truncation
from headrace.stages.connectors.postgres.read.followed import Followed
from headrace.stages.connectors.postgres.read.pgoutput import ROWS, Transaction
from headrace.stages.connectors.postgres.read.replication import YEAR_2000, Replication
from headrace.stages.connectors.postgres.read.rewriting import arrivals_last, as_roots
from headrace.stages.connectors.postgres.read.table import Reader
from headrace.stages.connectors.postgres.read.toast import LatestValues, Lookahead, PastValues, StreamPosition
from headrace.stages.connectors.postgres.read.values import LARGEST_BATCH_BYTES
from headrace.stages.connectors.postgres.session import Session
from headrace.stages.database.read.changelog import Mark, Marker
from headrace.stages.database.read.source import as_one

_QUIET_SECONDS = 0.05
_LONGEST_GATHERING = 0.5


class Stream:
    def __init__(
        self, reader: Reader, connection: str, marker: Marker, lsn: int, roots: Mapping[int, int]
    ) -> None:
        self.roots = roots
        # All that committed before `lsn` has been gathered.
        self.lsn = lsn
        # Only what is checkpointed. At 0, the server is told nothing.
        self.acknowledged = 0
        self.needs_copy = False
        self._context = context = reader.context
        self._replication = Replication(context, connection, lambda: (self.lsn, self.acknowledged))
        self._marker = marker
        self._is_marking = marker.demand.marks
        self._tables: Mapping[int, Followed] = {}
        self._logged: dict[int, list[pgoutput.LoggedColumn]] = {}
        self._changes: dict[int, Changes] = {}
        # Where this transaction's rows go, for each table that it has changed so far.
        self._routes: dict[int, Changes | None] = {}
        self._ready: list[Batch] = []
        self._rows = self._bytes = 0
        self._transaction: Transaction | None = None
        # Its time, and the number of its next change. Each has two numbers, since a change of key is two.
        self._moment = self._number = 0
        self._committed_at: float | None = None
        self._messages = self._replication.messages(_QUIET_SECONDS)
        if roots:
            self._messages = as_roots(self._messages, roots)
        # The table that the last message described. That of a partitioned one is followed by its partition's.
        self._described = 0
        self._source: LatestValues | PastValues = LatestValues(reader, self._current)
        if not marker.demand.latest_only:
            ahead = Lookahead(self._messages, self._place, self._keys_of, context)
            self._source = PastValues(reader, self._current, ahead, lambda: Session.of(context, connection))
            self._messages = ahead.messages()

    def start(self, slot: str, publication: str) -> None:
        self._replication.start(slot, publication, self.lsn)

    def read(
        self, tables: Mapping[int, Followed], position: Callable[[], Position], is_over: Callable[[], bool]
    ) -> Iterator[Emission]:
        """Until `is_over`, which is asked between transactions."""
        self._tables, self._changes, self.needs_copy = tables, {}, False
        most, due = self._context.batch_size, time.monotonic() + _LONGEST_GATHERING
        keys = {oid: self._keys_of(oid) for oid, each in tables.items() if each.logged.may_share_keys}
        held = self._context.scratch / "arrivals"
        for message in arrivals_last(self._messages, keys, self._logged, held) if keys else self._messages:
            if message is not None:
                self._take(message)
            is_full = self._rows >= most or self._bytes >= LARGEST_BATCH_BYTES
            if self._transaction:
                if is_full:
                    yield from (Emission(batch, unfinished=True) for batch in self._drain())
                    due = 0
            elif (ends := is_over()) or is_full or message is None or time.monotonic() >= due:
                yield from as_one(self._drain(), position(), self._lag(quiet=message is None))
                self._replication.report()
                due = time.monotonic() + _LONGEST_GATHERING
                if ends:
                    return
        raise StageError("the server ended the replication stream", reason="DatabaseFailed", retryable=True)

    def close(self) -> None:
        self._replication.close()
        self._source.close()

    def _lag(self, *, quiet: bool) -> float:
        committed_at, self._committed_at = self._committed_at, None
        return 0 if quiet or committed_at is None else max(0, time.time() - committed_at)

    def _take(self, framed: memoryview) -> None:
        if framed[0] == pgoutput.KEEPALIVE:
            if not self._transaction:
                self.lsn = max(self.lsn, pgoutput.keepalive(framed))
            return
        message = bytes(framed[pgoutput.HEADER_BYTES :])
        kind = message[0]
        if kind in ROWS:
            self._take_row(message)
        elif kind == pgoutput.BEGIN:
            lsn, xid, micros = pgoutput.begin(message)
            self._transaction, self._routes = Transaction(lsn, xid), {}
            self._moment, self._number = micros + YEAR_2000 * 10**6, 0
        elif kind == pgoutput.COMMIT:
            self.lsn, micros = pgoutput.commit(message)
            self._transaction, self._committed_at = None, YEAR_2000 + micros / 1e6
        elif kind == pgoutput.RELATION:
            self._take_relation(pgoutput.oid_of(message), pgoutput.columns(message))
        elif kind == pgoutput.TRUNCATE:
            self._described = 0
            for oid in pgoutput.truncated(message):
                self._take_truncate(oid, self._mark())

    def _take_truncate(self, oid: int, mark: Mark) -> None:
        if (changes := self._changes_of(oid)) is None:
            return
        self._set_aside()
        table = self._tables[oid]
        if changes.copied_after and table.replica:
            # It would also remove the later rows that the resumed copy has delivered.
            table.require_copy()
            self._routes.pop(oid, None)
            self.needs_copy = True
        if table.known:
            self._ready.append(self._marker.changes(truncation(changes.info), [mark]))

    def _take_relation(self, oid: int, columns: list[pgoutput.LoggedColumn]) -> None:
        root, self._described = self._described, oid
        table = self._tables.get(root)
        if (
            table
            and table.relation.kind == "p"
            and oid not in self._tables
            and table.takes(root, self._current())
        ):
            table.saw_part(oid)
            self.needs_copy |= table.replica is None and table.outdated is None
        if self._logged.get(oid) != columns:
            self._set_aside()
            self._changes.pop(oid, None)
            self._routes.pop(oid, None)
            self._logged[oid] = columns

    def _take_row(self, message: bytes) -> None:
        mark = self._mark() if self._is_marking else None
        if (oid := pgoutput.oid_of(message)) not in self._routes:
            self._routes[oid] = self._changes_of(oid)
        if (changes := self._routes[oid]) is None:
            return
        self._rows += 1
        self._bytes += len(message) + changes.take(message, mark)

    def _mark(self) -> Mark:
        self._number += 2
        return self._current().commit_lsn, self._number - 2, self._moment

    def _changes_of(self, oid: int) -> Changes | None:
        """None if the table is not followed, or if its copy has this transaction already."""
        table = self._tables.get(oid)
        if not (table and self._transaction and table.takes(oid, self._transaction)):
            return None
        was_current = table.replica is not None
        if oid not in self._changes and (made := table.changes_of(self._logged[oid], self._source)):
            self._changes[oid] = made
        self.needs_copy |= was_current and table.replica is None
        changes, after = self._changes.get(oid), table.copied_after(self._transaction)
        if changes and changes.copied_after != after:
            self._set_aside()
            changes.copied_after = after
        return changes

    def _current(self) -> Transaction:
        assert self._transaction
        return self._transaction

    def _place(self) -> StreamPosition:
        return StreamPosition(self.lsn, self._transaction, self._logged)

    def _keys_of(self, oid: int) -> Sequence[str]:
        table = self._tables.get(oid)
        return table.known.keys if table and table.known else ()

    def _set_aside(self) -> None:
        self._ready += [batch for changes in self._changes.values() for batch in changes.drain()]

    def _drain(self) -> list[Batch]:
        self._set_aside()
        self._source.rest()
        ready, self._ready, self._rows, self._bytes = self._ready, [], 0, 0
        return ready
