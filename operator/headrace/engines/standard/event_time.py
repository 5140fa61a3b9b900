"""Gives an origin's records their time, refuses the late ones, and keeps the origin's watermark.

A record is judged by the records before it in the origin's order, so batches change nothing.
One misdated record must not make all later ones late, so a time that is hard to believe moves the
watermark only when the next record bears it out.
"""

import time
from collections.abc import Iterator
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from headrace import sql
from headrace.api.model import seconds
from headrace.api.plan import MAIN, is_same_source
from headrace.engines.evaluation.chain import Chain, Link
from headrace.plugin.batch import Batch, Rejected, with_fields
from headrace.plugin.config import EventTime
from headrace.plugin.origin import Origin
from headrace.plugin.processor import BatchProcessor, Output
from headrace.plugin.snapshots import Snapshot
from headrace.plugin.tables import Fields
from headrace.sql import times
from headrace.sql.casts import strict_cast
from headrace.sql.fields import find_field
from headrace.sql.steps import Assign, Failure, Require, Step, as_written
from headrace.sql.times import BEGINNING, END, TIME

# A longer pause between two ticks is the engine's own, and says nothing about the origin.
_LONGEST_TICK_SECONDS = 1.0
_QUIET_SECONDS = 2.0
_MAX_AHEAD = "1d"
# Hard to believe: this far ahead of the clock, or of the record before.
_CLOCK_SKEW, _LEAP = times.microseconds("1m"), times.microseconds("1h")
# Where no record follows, a leap of up to this much is taken for a pause.
_PAUSE = times.microseconds("7d")
_INSTANT = pa.timestamp("us", "UTC")
# 0001-01-01 and 9999-12-31.
_FIRST, _LAST = -62_135_596_800_000_000, 253_402_214_400_000_000


class EventTimeAssigner(BatchProcessor):
    def __init__(self, origin: Origin, config: EventTime, source: str | None) -> None:
        self._origin = origin
        self._config = config
        self._expression = sql.identifier(config.field) if config.field else config.expr
        self._source = source
        self._lateness = times.microseconds(config.lateness)
        self._max_ahead = times.microseconds(config.max_ahead or _MAX_AHEAD)
        self._watermark = BEGINNING
        self._previous: int | None = None
        # Whether the previous time was not ahead of the clock when it was read.
        self._was_past = False
        # By the wall clock: when its last record came, and up to when its silence has moved the watermark.
        self._heard = self._idled = times.now()
        self._has_read = False
        # Set if the stored watermark was beyond any time that a record may have, to the latest such time.
        self.overshot: int | None = None
        self._ticked = time.monotonic()
        self._quiet_seconds = 0.0
        self.has_ended = False
        # While the engine holds it back, its silence is not its own.
        self.is_held = False

    def steps(self, fields: Fields) -> list[Step]:
        return [*self._origin.steps(fields), *(self._timing(self._config.expr) if self._config.expr else ())]

    def _timed(self, batch: Batch) -> Output:
        """A query takes ten times as long as Arrow does on a field of plain times."""
        if not (field := self._config.field):
            return Output({MAIN: batch})
        name = find_field(field, batch.column_names)
        if name and (moments := plain_times(batch[name])) is not None:
            return Output({MAIN: with_fields(batch, {TIME: moments})})
        result = self._chain.evaluate(batch)
        return Output(result.lanes, [rejected for _, rejected in result.rejected])

    @cached_property
    def _chain(self) -> Chain:
        steps = list(self._timing(self._expression or ""))
        return Chain([Link("", lambda _: steps)], sql.connect())

    def _timing(self, expression: str) -> Iterator[Step]:
        named = f"the event time {as_written(expression)}"
        failure = Failure("NoEventTime", f"{named} is absent, null or not a time")
        # The origin's own steps may change the type, so it is DuckDB that picks the branch, as it binds.
        value = sql.enclosed(expression)
        text = strict_cast(f"CAST({value} AS VARCHAR)", "VARCHAR", "TIMESTAMP", lossy=True)
        is_moment = f"typeof({value}) = 'DATE' OR starts_with(typeof({value}), 'TIMESTAMP')"
        in_utc = f"CASE WHEN {is_moment} THEN TRY_CAST({value} AS TIMESTAMP) ELSE {text} END"
        # A cast would ask the calendar about each value.
        yield Assign(TIME, f"make_timestamptz(epoch_us({in_utc}))", failure)
        yield Require(f"epoch_us({TIME}) BETWEEN {_FIRST} AND {_LAST}", failure)

    def process(self, batch: Batch) -> Output:
        now = times.now()
        self._quiet_seconds, self._heard, self._has_read = 0, now, True
        if not self._expression:
            self._watermark = max(self._watermark, now)
            return Output({MAIN: stamped(batch, self._watermark)})
        timed = self._timed(batch)
        rejected = list(timed.rejected)

        def without(records: Batch, refused: pa.ChunkedArray, code: str, message: str) -> Batch:
            if not pc.any(refused).as_py():
                return records
            rejected.append(Rejected(records.filter(refused), code, message))
            return records.filter(pc.invert(refused))

        if (batch := timed.lanes[MAIN]).num_rows:
            early = pc.greater(batch[TIME].cast(pa.int64()), now + self._max_ahead)
            limit = self._config.max_ahead or _MAX_AHEAD
            message = f"its time is more than {limit} ahead of the clock (eventTime.maxAhead)"
            batch = without(batch, early, "Early", f"the record is early: {message}")
        if batch.num_rows:
            moments = batch[TIME].cast(pa.int64())
            believed = self._believed(moments, now)
            marks = pc.cumulative_max(pc.subtract(believed, self._lateness), start=self._watermark)
            self._watermark, self._previous = marks[-1].as_py(), moments[-1].as_py()
            self._was_past = moments[-1].as_py() <= now + _CLOCK_SKEW
            message = (
                f"the record is late: its time is more than {self._config.lateness} behind the latest. "
                "To take it, raise eventTime.lateness"
            )
            batch = without(batch, pc.less(moments, marks), "Late", message)
        return Output({MAIN: batch}, rejected)

    def _believed(self, moments: pa.ChunkedArray, now: int) -> pa.ChunkedArray:
        """For each record, the latest time that it and the record before bear out."""
        previous = BEGINNING + self._lateness if self._previous is None else self._previous
        span = pc.min_max(moments).as_py()
        if previous <= self.latest and span["max"] <= min(
            now + _CLOCK_SKEW, min(previous, span["min"]) + _LEAP
        ):
            return moments
        before = pa.chunked_array([[previous], *moments[:-1].chunks], pa.int64())
        earlier, later = pc.min_element_wise(before, moments), pc.max_element_wise(before, moments)
        is_doubted = pc.or_(pc.greater(later, now + _CLOCK_SKEW), pc.greater(later, pc.add(earlier, _LEAP)))
        return pc.if_else(is_doubted, earlier, later)

    def _believe_last(self) -> None:
        """No record has come to bear out the last one, or to belie it."""
        if self._previous is None or not self._was_past:
            return
        if self._watermark == BEGINNING or self._previous <= self.latest + _PAUSE:
            self._watermark = max(self._watermark, self._previous - self._lateness)
        self._was_past = False

    def tick(self, others: int) -> None:
        """Lets time pass. An idle origin goes on with the wall clock, and keeps up with the `others`."""
        now = time.monotonic()
        passed, self._ticked = min(now - self._ticked, _LONGEST_TICK_SECONDS), now
        idle_after = self._config.idle_after
        if not self.is_moving:
            self._believe_last()
        if not self._expression:
            self._watermark = max(self._watermark, times.now())
        elif idle_after and not self.has_ended and self._quiet_seconds >= seconds(idle_after):
            self._idle(round(passed * 1e6), others)
        elif idle_after and self.has_ended and not self._has_read:
            # Only a run that found nothing shows that the time since the last one was silence.
            since = max(self._heard + times.microseconds(idle_after), self._idled)
            if (silence := times.now() - since) >= 0:
                self._idle(silence, others)
        self._quiet_seconds = 0 if self.is_held else self._quiet_seconds + passed

    def _idle(self, passed: int, others: int) -> None:
        own = BEGINNING if self._watermark == BEGINNING else self._watermark + passed
        self._watermark, self._idled = max(own, others), times.now()

    @property
    def reads_time(self) -> bool:
        return self._expression is not None

    @property
    def is_moving(self) -> bool:
        return not self.has_ended and self._quiet_seconds < _QUIET_SECONDS

    @property
    def latest(self) -> int:
        return self._watermark + self._lateness

    @property
    def reached(self) -> int:
        """How far its own records have come. Arrival says nothing of the event time of others."""
        return self._watermark if self._expression else BEGINNING

    @property
    def promised(self) -> int:
        """No record that it passes on is earlier, in this run or a later one with the same lateness."""
        return self._watermark

    def watermark(self, of_input: int) -> int:
        return END if self.has_ended else self._watermark

    def snapshot(self) -> bytes | None:
        is_blank = self.reached == BEGINNING and self._previous is None
        if is_blank and not (self.reads_time and self._config.idle_after):
            return None
        facts = {"watermark": self._watermark, "previous": self._previous, "lateness": self._lateness}
        facts["wasPast"] = self._was_past
        basis = [self._source, self._expression]
        return Snapshot({"basis": basis, **facts, "heard": self._heard, "idled": self._idled}).encode()

    def restore(self, snapshot: bytes) -> None:
        facts = Snapshot.decode(snapshot).facts
        source, expression = facts["basis"]
        if expression != self._expression or not is_same_source(source, self._source):
            return
        if facts["watermark"] > (limit := times.now() + self._max_ahead):
            self.overshot = limit
            return
        # A raised lateness holds at once. The stages below refuse what they can no longer take.
        raised = max(0, self._lateness - facts.get("lateness", self._lateness))
        self._watermark = max(BEGINNING, facts["watermark"] - raised)
        self._previous = facts.get("previous", self.latest)
        self._was_past = facts.get("wasPast", False)
        self._heard, self._idled = facts.get("heard", self._heard), facts.get("idled", self._idled)


def plain_times(column: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """None unless each value is a timestamp, or text in a form that Arrow and DuckDB read alike."""
    if column.null_count or not len(column):
        return None
    try:
        if pa.types.is_string(column.type):
            if pc.min(pc.binary_length(column)).as_py() < len("2000-01-01T00:00:00"):
                return None
            if column[0].as_py().endswith("Z") and pc.all(pc.ends_with(column, "Z")).as_py():
                column = column.cast(_INSTANT)
            else:
                column = column.cast(pa.timestamp("us"))
        elif not pa.types.is_timestamp(column.type):
            return None
        moments = column.cast(_INSTANT)
    except pa.ArrowInvalid:
        return None
    span = pc.min_max(moments.cast(pa.int64())).as_py()
    return moments if span["min"] >= _FIRST and span["max"] <= _LAST else None


def stamped(batch: Batch, moment: int) -> Batch:
    untimed = batch.drop_columns([TIME]) if TIME in batch.column_names else batch
    return untimed.append_column(TIME, pa.repeat(pa.scalar(moment, _INSTANT), batch.num_rows))
