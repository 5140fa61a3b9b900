"""What the processors that go by event time share.

Each runs the user's own query over the records that it holds. It only decides which rows of the result
have become final since the last time, and which records no later row can need.

The end of a run does one of three things, which `headrace.api.plan.AtEnd` lists.
"""

from abc import abstractmethod
from collections.abc import Generator, Iterable, Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from headrace.api.plan import MAIN
from headrace.plugin.batch import METADATA, Batch, Rejected, with_fields
from headrace.plugin.context import Context
from headrace.plugin.processor import BatchProcessor, Output
from headrace.plugin.snapshots import Snapshot, in_pieces
from headrace.sql.queries.syntax import RESERVED
from headrace.sql.queries.windows import PLACE
from headrace.sql.times import BEGINNING, CLOSED, END, TIME
from headrace.stages.processors.execution.spool import Spool, moments, stored_pieces
from headrace.stages.processors.execution.workspace import Workspace, as_records

_INSTANT = pa.timestamp("us", "UTC")
NO_RECORDS = pa.schema({TIME: _INSTANT, PLACE: pa.int64()}).empty_table()
_START_OVER = "remove the Job's output and reset it"
_LATE = (
    "the record is late: this stage has already emitted its results for that time. "
    f"To count it in them, {_START_OVER}"
)
_CLOSED = (
    "the record is late: the end of an earlier run closed this stage's results for its time. To keep them "
    f"open between runs, give the Job a schedule, then {_START_OVER}. To emit each run's part of them by "
    "itself, set closeAtEnd: true"
)
_HOLDS = (
    "it holds results that the watermark has not closed, and a later run will emit them. "
    "If each run's input is complete, set closeAtEnd: true"
)


class TimedProcessor(BatchProcessor):
    def __init__(
        self, spools: Iterable[str], context: Context, aliases: Mapping[str, str] | None = None
    ) -> None:
        self.workspace = Workspace(context, aliases)
        self.spools = {name: Spool(context.scratch) for name in spools}
        # All that was due before this time has been emitted.
        self.reached = BEGINNING
        self._arrived = 0
        # The records before this place have given their results, at the end of an earlier run.
        self.flushed = 0
        # A record before this time would change a result that the end of a run has emitted.
        self._closed = BEGINNING
        self._has_ended = False
        self._at_end = context.feeds.stages[context.stage].at_end
        self._warn = context.warn
        self._store = context.pieces
        self._named: dict[str, list[str]] = {}

    @abstractmethod
    def release(self, after: int, until: int) -> Iterator[Batch]:
        """Yields what became final between two watermarks, and forgets what it then can."""

    @abstractmethod
    def close_results(self, after: int, latest: int) -> Generator[Batch, None, int]:
        """Yields all that is left, given the latest time held. Returns the time from which it can go on."""

    def open_from(self) -> int:
        """The earliest time of a record that changes nothing that the watermark has released."""
        return self.reached

    def hold(self, name: str, records: Batch) -> None:
        self.spools[name].append(records)

    def process(self, batch: Batch) -> Output:
        return self.process_input(next(iter(self.spools)), batch)

    def process_input(self, name: str, batch: Batch) -> Output:
        # An origin's clock has refused its late records. These come from one that had ended and went on,
        # or whose lateness was raised.
        in_time, rejected = pc.greater_equal(moments(batch), max(self.open_from(), self._closed)), []
        if not pc.all(in_time, min_count=0, skip_nulls=False).as_py():
            in_time = in_time.fill_null(False)
            entered = [
                each for each in batch.column_names if each in METADATA or not each.startswith(RESERVED)
            ]
            message = _CLOSED if self._closed >= self.reached else _LATE
            rejected.append(Rejected(batch.filter(pc.invert(in_time)).select(entered), "Late", message))
            batch = batch.filter(in_time)
        self._has_ended = False
        places = pa.arange(self._arrived, self._arrived + batch.num_rows)
        self._arrived += batch.num_rows
        self.hold(name, batch.append_column(PLACE, places))
        return Output(rejected=rejected)

    def advance(self, watermark: int) -> Iterator[Output]:
        if watermark == END:
            yield from self._emit(self._end())
        elif watermark > self.reached:
            if any(self.spools.values()):
                yield from self._emit(self.release(self.reached, watermark))
            self.reached = watermark

    def finish(self) -> Iterator[Output]:
        if self._at_end != "StayOpen":
            yield from self.advance(END)
        elif any(self.spools.values()):
            self._warn(_HOLDS)

    def _end(self) -> Iterator[Batch]:
        if self._has_ended:
            return
        latest = max((each.latest() for each in self.spools.values()), default=BEGINNING)
        if self._at_end == "Close":
            self._closed = max(self._closed, self.reached)
            if latest != BEGINNING:
                self._closed = max(self._closed, (yield from self.close_results(self.reached, latest)))
        elif latest != BEGINNING:
            yield from self.release_all(self.reached)
        self.reached, self.flushed, self._has_ended = BEGINNING, self._arrived, True

    def release_all(self, after: int) -> Iterator[Batch]:
        yield from self.release(after, END)
        for spool in self.spools.values():
            spool.replace(())

    def _emit(self, results: Iterator[Batch]) -> Iterator[Output]:
        with self.workspace.explaining():
            for result in results:
                yield Output({MAIN: as_records(result)})

    def withdraw_watermark(self, beyond: int) -> None:
        if self.reached > beyond:
            self.reached = BEGINNING

    def snapshot(self) -> bytes | None:
        self._named, rests = {}, {}
        if self.reached == BEGINNING and not any(self.spools.values()):
            return None if self._closed == BEGINNING else CLOSED + str(self._closed).encode()
        for name, spool in self.spools.items():
            self._named[name], rests[name] = spool.store(self._store)
        facts = {
            "pieces": self._named,
            "reached": self.reached,
            "arrived": self._arrived,
            "flushed": self.flushed,
            "closed": self._closed,
        }
        return Snapshot(facts, rests).encode()

    def pieces(self) -> list[str]:
        return [name for names in self._named.values() for name in names]

    def restore(self, snapshot: bytes) -> None:
        if snapshot.startswith(CLOSED):
            self._closed = int(snapshot.removeprefix(CLOSED))
            return
        facts, stored, pieces = in_pieces(snapshot)
        self.reached, self._arrived = facts["reached"], facts["arrived"]
        self.flushed = facts.get("flushed", 0)
        if self._at_end != "Forget":
            self._closed = facts.get("closed", BEGINNING)
        # A stage with one input does not mind what that is called.
        names = stored if set(stored) <= self.spools.keys() else self.spools
        present = dict(zip(stored, names, strict=True))
        for name, named in facts.get("pieces", {}).items():
            for piece in stored_pieces(self._store, named):
                self.spools[present[name]].append(*piece)
        for name, table in pieces:
            # Release 0.1.0 stored times without a zone.
            times = {TIME: table[TIME].cast(_INSTANT)} if TIME in table.column_names else {}
            self.spools[present[name]].append(with_fields(table, times))

    def held(self) -> int:
        return sum(map(len, self.spools.values()))

    def missing_fields(self) -> set[str]:
        return self.workspace.missing

    def close(self) -> None:
        self.workspace.close()


def with_metadata(records: Batch, kept: Iterable[str]) -> Batch:
    unwanted = METADATA.difference(kept)
    return records.select([name for name in records.column_names if name not in unwanted])
