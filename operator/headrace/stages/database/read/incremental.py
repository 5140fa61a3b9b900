"""The method Incremental: rows by a rising key, each delivered once.

A transaction takes its keys before it commits, so a row can appear below the bookmark. A pass therefore
notes the highest key, then the open transactions, and only then takes its snapshot. A transaction that is not
among those can write no lower key than the one noted. For those that are, later passes look further back.

From the floor to the bookmark, rows are told apart by their fingerprints (see `window`). The floor stays
below each open transaction, unless the database says who wrote a row and so can find late ones itself.
It also stays below each row that `where` may yet let in (see `pending_rows`). Where transactions cannot be
seen, the rows below the floor are counted.
"""

import re
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from headrace.api.errors import StageError
from headrace.api.model import Json, seconds
from headrace.plugin.batch import Batch
from headrace.plugin.context import Context
from headrace.plugin.origin import Emission, Position
from headrace.sql.text_columns import Renderer, is_number
from headrace.stages.database.read import window as spans
from headrace.stages.database.read.bookmark import Bookmark, is_by_run, keeps_values, sql_digest
from headrace.stages.database.read.downstream import Downstream
from headrace.stages.database.read.source import FLAG, PREPARED, UNSEEN, TableSource, as_one, labelled
from headrace.stages.database.read.window import LEAST_ROOM, Additions, Fingerprinter, Summary, rows_in
from headrace.stages.database.read_options import SourceTable

_DAY = 86400
# Most transactions end at once, and waiting for them keeps the next pass short.
_PATIENCE_SECONDS, _LOOK_AGAIN_SECONDS = 1, 0.05
# Shared by a Job's tables: the fingerprints that fit in a Checkpoint, and in a stateStore.
_ROOM, _AMPLE_ROOM = 12_000, 1_000_000
# Also shared: the latest rows that stay in the window where open transactions cannot be seen.
_ROWS_IN_DOUBT = 8_000
# How far a key that is being taken can be ahead of this machine's clock, with a time zone and without one.
_SKEW, _LOCAL_TIME = timedelta(minutes=1), timedelta(hours=14, minutes=1)
_CLOCK_READING = re.compile(r"\d{4}-\d\d-\d\d.\d\d:\d\d:(?!00(\.0*)?([Z+-]|$))")


class IncrementalPass:
    def __init__(
        self, source: TableSource, entry: SourceTable, state: dict[str, Json], context: Context
    ) -> None:
        self._source = source
        self._entry = entry
        self._context = context
        self._downstream = Downstream.of(context, source.info)
        self._fingerprints = Fingerprinter()
        self._renderer = Renderer()
        self._tables = len(context.catalog.tables() or context.catalog.tables_of(context.stage) or [entry])
        self._before = Bookmark.model_validate(state)
        dialect = "mysql" if source.info.dialect == "mysql" else "postgres"
        self._now = Bookmark(
            replication_key=entry.replication_key,
            resync=self._before.resync,
            where=sql_digest(entry.where, context.parameters, dialect),
            query=sql_digest(entry.query, context.parameters, dialect),
            columns=list(source.types.items()),
            storage=source.storage(),
            former_columns=sorted(
                {*self._before.former_columns, *dict(self._before.columns or ())} - source.types.keys()
            ),
        )
        self._pending, self._is_timely = None, False
        if entry.where or entry.query:
            from headrace.stages.database.read.pending_rows import pending_rows, reads_clock

            self._is_timely = reads_clock(entry.query or "")
            if entry.where:
                self._pending = pending_rows(source.where, entry.replication_key or "", source.dialect)
        # A row that `where` lets in later has not been written anew.
        self._has_versions = source.has_versions and not self._pending
        self._seen = self._summary()
        # The condition for rows that the last pass's snapshot lacked, if the database can tell.
        self._is_unread: str | None = None

    def emissions(self, long_running: set[str]) -> Iterator[Emission]:
        """A checkpoint falls only between two keys, so that the window is always known whole."""
        is_first = self._before.replication_key is None
        is_anew = not is_first and self._must_start_over()
        if is_first or is_anew:
            self._before = Bookmark(keyless={})
        is_blind = self._survey(long_running)
        if (is_first or is_anew) and self._downstream.trusts_keys:
            self._source.require_unique_keys()
        self._is_unread = self._source.written_since(self._before.versions)
        gained = self._count(is_needed=is_blind or self._is_timely)
        if self._follows_where(is_anew):
            yield from self._deletes(is_first)
        for raw in self._late_rows(gained):
            yield from self._unfinished(raw)
        yield from self._new_rows()

    def _must_start_over(self) -> bool:
        """Whether the rows that were delivered are other than they would be now."""
        before, now, downstream = self._before, self._now, self._downstream
        if before.bookmark is None and before.keyless is not None and not rows_in(before.keyless):
            return False
        if before.query not in (None, now.query):
            # Which rows the query no longer gives cannot be known, so upserts would leave those behind.
            raise self._resync_needed("its query has changed")
        if before.where not in (None, now.where):
            can_remove = not self._entry.where or (downstream.takes_deletes and not is_by_run(self._entry))
            return self._reads_again("its option where has changed", downstream.upserts and can_remove)
        if before.replication_key != now.replication_key:
            return self._reads_again("its replicationKey has changed", downstream.upserts)
        return self._columns_have_changed(dict(before.columns or self._source.types)) or self._is_refilled()

    def _is_refilled(self) -> bool:
        """A table that was truncated or swapped can have new rows below the bookmark."""
        source, before = self._source, self._before
        if before.bookmark is None or not source.is_refilled_since(before.storage):
            return False
        passed = f"{source.where} AND {source.within(below=before.floor or before.bookmark)}"
        # Where the database can tell, rows that were only moved, as by VACUUM FULL, do not count.
        is_unread = source.written_since(before.versions)
        if self._highest(f"{passed} AND {is_unread or 'TRUE'}") is None:
            return False
        if self._downstream.upserts:
            return True
        if is_unread or self._highest(source.within(at_least=before.bookmark)) is None:
            raise self._resync_needed("it was emptied or swapped, and has new rows with lower keys")
        return False

    def _columns_have_changed(self, old: dict[str, str]) -> bool:
        source, upserts = self._source, self._downstream.upserts
        retyped = [name for name, type_ in source.types.items() if old.get(name, type_) != type_]
        widened = {name for name in retyped if keeps_values(old[name], source.types[name])}
        rewritten = [*retyped, *source.rewritten_since(self._before.storage)]
        if changed := [name for name in rewritten if name not in widened]:
            keeps_keys = not set(changed).intersection(source.info.keys)
            return self._reads_again(
                f"its column '{changed[0]}' was retyped or redefined", upserts and keeps_keys
            )
        if upserts and (rewritten or self._has_column_back(list(old))):
            return True
        delivered = f"{source.within(at_most=self._before.bookmark)} OR {source.lacks_key(None)}"
        for name in (name for name in source.types if name not in old):
            has_value = f"{source.where} AND ({delivered}) AND {source.quote(name)} IS NOT NULL"
            if list(source.select(has_value, "LIMIT 1", [name])):
                return self._reads_again(f"its column '{name}' has values that were not read", upserts)
        return False

    def _has_column_back(self, old: list[str]) -> bool:
        """One that was dropped and added between two passes has moved, or has left the table as it was."""
        source, now = self._source, list(self._source.types)
        has_moved = [name for name in now if name in old] != [name for name in old if name in now]
        if has_moved or source.types.keys() & self._before.former_columns:
            return True
        return source.is_altered_since(self._before.storage)

    def _reads_again(self, cause: str, is_harmless: bool) -> bool:
        if not is_harmless:
            raise self._resync_needed(cause)
        return True

    def _resync_needed(self, cause: str) -> StageError:
        name, job = self._source.info.name, self._context.job or "JOB"
        return StageError(
            f"{name} cannot go on from its bookmark, as {cause}. Sync it anew: headrace reset {job} --table "
            f"{name}. That replaces a table that is written with no mode; empty any other destination first",
            reason="ResyncNeeded",
        )

    def _survey(self, long_running: set[str]) -> bool:
        """Decides how far back the next pass must look, and takes this one's snapshot.

        Returns whether that is a guess.
        """
        source, before = self._source, self._before
        settled = self._settled()
        with source.between_snapshots():
            # Where no key is new, waiting would settle nothing more.
            is_idle = before.columns and settled == before.settled
            transactions = self._wait_for_transactions(long_running, 0 if is_idle else _PATIENCE_SECONDS)
        is_blind = UNSEEN in transactions and self._entry.lookback is None
        if not (is_blind and self._has_versions):
            transactions.discard(UNSEEN)
        held = before.holding(transactions)
        lowest = floor = held[0][1] if held else settled
        if self._has_versions:
            floor = settled
        elif floor is not None:
            if is_blind:
                floor = self._key_below(floor, _ROWS_IN_DOUBT // self._tables)
            if floor is not None and floor != before.floor:
                raw = source.lowest_uncommitted(source.within(at_least=before.floor, below=floor))
                floor = floor if raw is None else self._text(source.replication_keys(raw))
            if floor is not None and self._pending:
                floor = self._lowest_pending(floor) or floor
        recent = f"{source.within(at_least=lowest)} OR {source.lacks_key(lowest)}"
        versions = source.versions(recent) if self._has_versions else None
        self._now = self._now.but(
            bookmark=before.bookmark, floor=floor, settled=settled, held=held, versions=versions
        )
        return is_blind and not self._has_versions

    def _lowest_pending(self, floor: str) -> str | None:
        source = self._source
        condition = f"{self._pending} AND {source.within(at_least=self._before.floor, below=floor)}"
        order = f"ORDER BY {source.key} LIMIT 1"
        found = list(source.select(condition, order, [self._entry.replication_key or ""]))
        return self._text(source.replication_keys(found[0])) if found else None

    def _count(self, *, is_needed: bool) -> list[str]:
        """Returns a condition for each span of keys that has gained rows below the window."""
        source, before, floor = self._source, self._before, self._now.floor
        bounds = [key for key, _ in before.spans]
        if is_needed and floor is not None:
            bounds += reversed(list(self._new_bounds(floor)))
        counts = spans.counted_spans(source, list(dict.fromkeys(bounds)))
        gained = spans.gained_spans(before.spans, counts)
        if gained and not self._downstream.upserts:
            raise self._resync_needed(
                "rows have appeared further below it than a pass looks (lookback says how far to look)"
            )
        self._now = self._now.but(spans=spans.thinned_spans(counts) if is_needed else [])
        return [source.within(at_least=start, below=end) for start, end in gained]

    def _new_bounds(self, floor: str) -> Iterator[str]:
        """Downwards from the floor, ever further apart."""
        rows = _ROWS_IN_DOUBT
        yield floor
        while (key := self._key_below(floor, rows)) is not None and key != self._before.floor:
            yield key
            rows *= 4

    def _settled(self) -> str | None:
        """The highest key less the lookback, but never below the floor: rows there are forgotten."""
        source, floor = self._source, self._before.floor
        highest = self._highest(source.within(at_least=floor))
        if highest is not None and (present := _present_if_before(highest)):
            # A row that is dated in the future says nothing of the keys that are being taken now.
            highest = self._highest(source.within(at_least=floor, at_most=present))
        if highest is None:
            return floor
        key = self._text(self._less_lookback(highest))
        if (
            self._entry.lookback
            and floor is not None
            and self._highest(source.within(at_least=key, below=floor))
        ):
            return floor
        return key

    def _key_below(self, key: str, rows: int) -> str | None:
        floor = self._before.floor
        found = self._highest(self._source.within(at_least=floor, at_most=key), skipping=rows)
        return floor if found is None else self._text(found)

    def _highest(self, condition: str, skipping: int = 0) -> pa.Array | None:
        source = self._source
        order = f"ORDER BY {source.key} DESC LIMIT 1 OFFSET {skipping}"
        found = list(
            source.select(f"{source.where} AND {condition}", order, [self._entry.replication_key or ""])
        )
        return source.replication_keys(found[0]) if found else None

    def _wait_for_transactions(self, long_running: set[str], patience: float) -> set[str]:
        """Those of the transactions that are open now which are still open after a short wait."""
        deadline, remaining = time.monotonic() + patience, self._source.open_transactions()
        lasting = {UNSEEN, *long_running, *dict(self._before.held)}
        while remaining - lasting and time.monotonic() < deadline:
            time.sleep(_LOOK_AGAIN_SECONDS)
            now = self._source.open_transactions()
            remaining = {name for name in now if name in remaining or name.startswith(PREPARED)}
        if patience:
            long_running.clear()
            long_running.update(remaining)
        return remaining

    def _follows_where(self, is_anew: bool) -> bool:
        """Whether a row that `where` leaves out is deleted. A condition on the key only delays or starts."""
        where, key = self._entry.where, re.escape(self._entry.replication_key or "")
        if not where or not self._downstream.wants_deletes or is_by_run(self._entry):
            return False
        return is_anew or not re.search(rf"""\b{key}\b["`]?\s*(<|between\b)""", where, re.IGNORECASE)

    def _deletes(self, is_first: bool) -> Iterator[Emission]:
        """Of such a row, only the keys leave the database. A delete that comes twice does no harm."""
        source, before, info = self._source, self._before, self._source.info
        recent = f"{source.within(at_least=self._now.floor)} OR {source.lacks_key(before.floor)}"
        changed = [source.within(at_least=before.floor), source.lacks_key(before.floor), self._held_rows()]
        condition = (
            f"{source.where} IS NOT TRUE AND ({recent if is_first else ' OR '.join(filter(None, changed))})"
        )
        columns = list(dict.fromkeys([*info.keys, self._entry.replication_key or ""]))
        summary = Summary()
        for raw in self._unseen(condition, None if is_first else before.left, summary, recent, columns):
            for keys in source.records(raw.select(info.keys)):
                blank = source.records(None)[0].schema
                row = {each.name: pa.nulls(keys.num_rows, each.type) for each in blank}
                batch = pa.table(
                    row | dict(zip(info.keys, keys.columns, strict=True)), metadata=keys.schema.metadata
                )
                yield Emission(labelled(batch, info.but(retracts=True)), unfinished=True)
        self._now = self._now.but(left=summary.dump())

    def _held_rows(self) -> str | None:
        """The condition for late rows below the floor, where there can be any."""
        before = self._before
        if not (before.versions and before.held and before.bookmark is not None and before.floor is not None):
            return None
        if not self._is_unread and not self._downstream.upserts:
            raise self._resync_needed("it was rewritten while rows could still commit below the bookmark")
        keys = self._source.within(at_least=before.held[0][1], below=before.floor, at_most=before.bookmark)
        return f"{keys} AND {self._is_unread or 'TRUE'}"

    def _late_rows(self, gained: Sequence[str]) -> Iterator[Batch]:
        source, before = self._source, self._before
        for span in gained if before.bookmark is not None else ():
            passed = f"{source.where} AND {span} AND {source.within(at_most=before.bookmark)}"
            yield from source.select(passed, f"ORDER BY {source.key}")
        yield from self._rows_without_key()
        if held := self._held_rows():
            yield from source.select(f"{source.where} AND {held}", f"ORDER BY {source.key}")
        if before.bookmark is not None:
            window = f"{source.where} AND {source.within(at_least=before.floor, at_most=before.bookmark)}"
            yield from self._unseen(window, before.seen, self._seen, source.within(at_least=self._now.floor))

    def _rows_without_key(self) -> Iterator[Batch]:
        source, stored, summary = self._source, self._before.keyless, self._summary()
        condition = f"{source.where} AND ({source.lacks_key(self._before.floor)})"
        if stored and "sums" in stored and self._is_unread:
            self._now = self._now.but(keyless=stored)
            yield from source.select(f"{condition} AND {self._is_unread}")
            return
        # An imported bookmark, or one of 0.1.0, does not say which of them were delivered.
        if stored is None and self._downstream.upserts:
            stored = {}
        yield from self._unseen(condition, stored, summary, "TRUE")
        self._now = self._now.but(keyless=summary.dump())

    def _unseen(
        self,
        condition: str,
        stored: dict[str, Json] | None,
        summary: Summary,
        stays: str,
        columns: Sequence[str] = (),
    ) -> Iterator[Batch]:
        """The rows that a stored Summary lacks; with None, no rows. Those that `stays` go in the new one."""
        source, order = self._source, f"ORDER BY {self._source.key}"
        had = list(columns or dict(self._before.columns or source.types))
        compared = [name for name in had if name in source.types]
        is_empty, prints = stored is not None and rows_in(stored) == 0, [pa.array([], pa.uint64())]
        for flagged in source.select(condition, order, columns, flag=stays):
            raw = flagged.drop_columns(FLAG)
            whole = self._fingerprints(raw)
            summary.add(whole.filter(flagged[FLAG].combine_chunks().is_valid()))
            if is_empty:
                yield raw
            elif stored is not None:
                prints.append(
                    whole if compared == raw.column_names else self._fingerprints(raw.select(compared))
                )
        if stored is None or len(prints) == 1:
            return
        window = pa.concat_arrays(prints)
        additions = Additions.since(stored, window) if compared == had else Additions.unknown()
        if additions.unclear and self._is_unread:
            condition += f" AND {self._is_unread}"
        elif additions.unclear and not self._downstream.upserts:
            self._refuse_to_guess(stored, len(window), lost_column=compared != had)
            additions.unclear = ()
        for raw in source.select(condition, order, columns) if additions.late or additions.unclear else ():
            if (new := raw.filter(additions.take(self._fingerprints(raw.select(compared))))).num_rows:
                yield new

    def _refuse_to_guess(self, stored: dict[str, Json], count: int, *, lost_column: bool) -> None:
        """Returns only if the window has no new row among those that cannot be told apart."""
        before, earlier = self._before, rows_in(stored)
        if lost_column and count == earlier:
            return
        # Rows with one past reading of the clock can leave, but none can join them.
        is_closed = stored is before.seen and before.floor == before.bookmark and not before.held
        if (
            is_closed
            and not self._pending
            and _CLOCK_READING.match(before.bookmark or "")
            and count <= (earlier or count)
        ):
            return
        raise self._resync_needed(
            "too many rows at the bookmark or without a key have changed to tell which are new (a stateStore "
            "has room to remember more)"
            if not self._pending
            else "too many rows have changed to tell which ones its where has let in since (upsert it by "
            "keys, or give the Job a stateStore, which has room to remember more)"
        )

    def _new_rows(self) -> Iterator[Emission]:
        source, tail, unsaved = self._source, None, 0
        beyond = f"{source.where} AND {source.within(above=self._before.bookmark)}"
        stays = (
            "TRUE" if self._now.floor is None else f"{source.key} >= {source.key_literal(self._now.floor)}"
        )
        for raw in source.select(beyond, f"ORDER BY {source.key}", flag=stays):
            head, tail = self._split(raw if tail is None else pa.concat_tables([tail, raw]))
            unsaved += raw.num_rows
            # A position costs as much as its list of fingerprints, so a long list makes them rare.
            if head.num_rows and len(self._seen.listed) <= _ROOM + 2 * unsaved:
                unsaved = 0
                yield from self._finished(head)
            elif head.num_rows:
                yield from self._unfinished(self._noted(head))
            elif tail.num_rows > raw.num_rows:
                # One row stays behind, to be compared with the next batch.
                yield from self._unfinished(self._noted(tail.slice(0, tail.num_rows - 1)))
                tail = tail.slice(tail.num_rows - 1)
        yield from [Emission(position=self._position())] if tail is None else self._finished(tail)

    def _split(self, raw: Batch) -> tuple[Batch, Batch]:
        """The rows before the last key, and those with it."""
        keys = self._source.replication_keys(raw)
        first = pc.index(pc.equal(keys, keys[-1]), True).as_py()
        return raw.slice(0, first), raw.slice(first)

    def _noted(self, flagged: Batch) -> Batch:
        raw = flagged.drop_columns(FLAG)
        if flagged[FLAG].null_count < raw.num_rows:
            self._seen.add(self._fingerprints(raw.filter(flagged[FLAG].is_valid())))
        return raw

    def _finished(self, flagged: Batch) -> Iterator[Emission]:
        raw = self._noted(flagged)
        last = self._source.replication_keys(raw.slice(raw.num_rows - 1))
        self._now = self._now.but(bookmark=self._text(last))
        return as_one(self._records(raw), self._position())

    def _position(self) -> Position:
        state = self._now.but(seen=self._seen.dump())
        return Position({self._source.info.name: state.model_dump(mode="json", exclude_defaults=True)})

    def _summary(self) -> Summary:
        if self._has_versions:
            return Summary()
        is_ample = self._context.roomy and not self._downstream.upserts
        return Summary(max(LEAST_ROOM, (_AMPLE_ROOM if is_ample else _ROOM) // self._tables))

    def _less_lookback(self, key: pa.Array) -> pa.Array:
        lookback, kind = self._entry.lookback, key.type
        if not lookback:
            return key
        if isinstance(lookback, int) and is_number(kind):
            return pa.array([key[0].as_py() - lookback], pa.int64() if types.is_integer(kind) else None)
        if isinstance(lookback, str) and types.is_timestamp(kind):
            return pc.subtract(key, pa.scalar(timedelta(seconds=seconds(lookback)), pa.duration("us")))
        if isinstance(lookback, str) and types.is_date(kind):
            return pa.array([key[0].as_py() - timedelta(days=-(-seconds(lookback) // _DAY))], kind)
        raise StageError(
            f"the lookback of {self._source.info.name} does not fit '{self._entry.replication_key}': "
            "a date or timestamp takes a duration such as 10m, an integer a number, and other types none",
            reason="InvalidOption",
        )

    def _text(self, key: pa.Array) -> str:
        return str(self._renderer.text(key)[0].as_py())

    def _records(self, raw: Batch) -> list[Batch]:
        return [labelled(batch, self._source.info) for batch in self._source.records(raw)]

    def _unfinished(self, raw: Batch) -> Iterator[Emission]:
        return (Emission(batch, unfinished=True) for batch in self._records(raw) if batch.num_rows)


def _present_if_before(key: pa.Array) -> str | None:
    """The latest time that can be the present, spelt as a key, if this key is a later one."""
    if not (types.is_timestamp(key.type) or types.is_date(key.type)):
        return None
    has_zone = types.is_timestamp(key.type) and key.type.tz is not None
    now = pa.array([datetime.now(UTC) + (_SKEW if has_zone else _LOCAL_TIME)]).cast(key.type, safe=False)
    return str(Renderer().text(now)[0].as_py()) if pc.greater(key, now)[0].as_py() else None
