"""Runs each origin on a thread of its own, and hands what they emit to the evaluator in batches."""

import queue
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

import pyarrow as pa

from headrace.api.errors import blaming
from headrace.api.model import seconds
from headrace.api.pipeline import Batching
from headrace.engines.standard.events import telling_when_dry
from headrace.plugin.batch import Batch, absent_in
from headrace.plugin.events import NO_MORE_DATA
from headrace.plugin.origin import Emission, Origin, Position
from headrace.plugin.tables import table_of

_LARGEST_BATCH_BYTES = 16 * 2**20
# How long a stopped origin may go on to the end of what is unfinished, so that the engine can drain.
_SECONDS_TO_FINISH = 10
_HOLD_SECONDS = 0.01


@dataclass(frozen=True)
class OriginReader:
    stage: str
    origin: Origin
    start: Position
    rate_limit: float | None = None
    sample: int | None = None


@dataclass(frozen=True)
class Delivery:
    stage: str
    emission: Emission


@dataclass(frozen=True)
class _End:
    stage: str
    # Whether the origin reached the end of its input, as opposed to being stopped.
    exhausted: bool
    error: Exception | None = None


class ReaderPool:
    def __init__(
        self, readers: Sequence[OriginReader], batching: Batching, stopping: threading.Event
    ) -> None:
        self.exhausted = True
        # The origins that have reached the end of their input.
        self.ended: set[str] = set()
        # The origins that are to wait before they read on.
        self.held: Collection[str] = ()
        self._open = len(readers)
        self._unfinished: set[str] = set()
        self._finish_by: float | None = None
        self._batching = batching
        self._stopping = stopping
        # The bound is the back-pressure: an origin waits here until its last emission has been taken.
        self._queue: queue.Queue[Delivery | _End] = queue.Queue(maxsize=1)
        for reader in readers:
            threading.Thread(target=self._run, args=(reader,), name=reader.stage, daemon=True).start()

    @property
    def is_open(self) -> bool:
        return self._open > 0

    def take(self, timeout: float) -> list[Delivery]:
        """What arrives within the linger time of the first arrival, up to about a batch."""
        taken: list[Delivery] = []
        rows = size = 0
        deadline = time.monotonic() + timeout
        # Half a batch is worth a query; waiting for the other half would mostly overshoot.
        while self._open and rows * 2 < self._batching.size and size * 2 < _LARGEST_BATCH_BYTES:
            try:
                item = self._queue.get(timeout=max(0, deadline - time.monotonic()))
            except queue.Empty:
                break
            if isinstance(item, _End):
                self._end(item)
                continue
            if not taken:
                deadline = time.monotonic() + seconds(self._batching.linger)
            taken.append(item)
            records = item.emission.records
            rows += len(item.emission.unparsed) + (0 if records is None else records.num_rows)
            size += 0 if records is None else records.nbytes
            if self._finishes(item) or time.monotonic() >= deadline:
                break
        return list(_coalesce(taken))

    def _finishes(self, delivery: Delivery) -> bool:
        """Taking more could start the next unfinished part, each time, and no checkpoint would ever fall."""
        was_unfinished = delivery.stage in self._unfinished
        (self._unfinished.add if delivery.emission.unfinished else self._unfinished.discard)(delivery.stage)
        return was_unfinished and not delivery.emission.unfinished

    def close(self, patience: float = 5) -> None:
        """Stops the origins, and drops whatever they still emit."""
        self._finish_by = 0
        self._stopping.set()
        try:
            while self._open:
                self._open -= isinstance(self._queue.get(timeout=patience), _End)
        except queue.Empty:
            return

    def _end(self, end: _End) -> None:
        self._open -= 1
        self.exhausted &= end.exhausted
        if end.exhausted:
            self.ended.add(end.stage)
        if end.error:
            raise end.error

    def _run(self, reader: OriginReader) -> None:
        try:
            with blaming(reader.stage), closing(reader.origin.read(reader.start)) as emissions:
                told = telling_when_dry(emissions, self._stopping)
                self._pump(reader, _first_records(told, reader.sample) if reader.sample else told)
            with blaming(reader.stage):
                for emission in () if reader.sample else reader.origin.rest():
                    self._queue.put(Delivery(reader.stage, emission))
            self._queue.put(_End(reader.stage, exhausted=not self._stopping.is_set()))
        except Exception as error:
            self._queue.put(_End(reader.stage, exhausted=False, error=error))

    def _pump(self, reader: OriginReader, emissions: Iterator[Emission]) -> None:
        due = time.monotonic()
        for emission in emissions:
            self._queue.put(Delivery(reader.stage, emission))
            if reader.rate_limit:
                rows = len(emission.unparsed) + (0 if emission.records is None else emission.records.num_rows)
                share = rows / reader.rate_limit
                # Idle time earns no credit, or a burst would follow each pause.
                due = max(due + share, time.monotonic() + share / 2)
            while reader.stage in self.held and not (
                emission.unfinished or self._stopping.wait(_HOLD_SECONDS)
            ):
                pass
            if self._stopping.wait(max(0, due - time.monotonic())) and not self._may_go_on(emission):
                return

    def _may_go_on(self, last: Emission) -> bool:
        if self._finish_by is None:
            self._finish_by = time.monotonic() + _SECONDS_TO_FINISH
        return last.unfinished and time.monotonic() < self._finish_by


def _coalesce(deliveries: list[Delivery]) -> Iterator[Delivery]:
    def shape(delivery: Delivery) -> tuple[str, object]:
        records = delivery.emission.records
        return delivery.stage, None if records is None else (
            records.schema,
            table_of(records),
            absent_in(records),
        )

    for (stage, schema), group in groupby(sorted(deliveries, key=lambda each: each.stage), key=shape):
        emissions = [delivery.emission for delivery in group]
        position = Position()
        for emission in emissions:
            position = position.then(emission.position)
        lags = [each.lag_seconds for each in emissions if each.lag_seconds is not None]
        records = None if schema is None else _concatenate([each.records for each in emissions])
        unparsed = [line for each in emissions for line in each.unparsed]
        events = [event for each in emissions for event in each.events]
        lag, urgent = lags[-1] if lags else None, any(each.urgent for each in emissions)
        whole = Emission(records, unparsed, position, lag, emissions[-1].unfinished, urgent, events)
        if files := [path for each in emissions for path in each.files]:
            whole = replace(whole, files=files)
        if explain := next((each.explain for each in emissions if each.explain), None):
            whole = replace(whole, lines=partial(_lines, emissions), explain=explain)
        yield Delivery(stage, whole)


def _lines(emissions: list[Emission]) -> list[int | None]:
    parts = (each.lines() if each.lines else [None] * len(each.records or ()) for each in emissions)
    return [line for part in parts for line in part]


def _concatenate(batches: list[Batch]) -> Batch:
    # DuckDB evaluates each Arrow chunk apart, so many small ones are slow.
    return batches[0] if len(batches) == 1 else pa.concat_tables(batches).combine_chunks()


def _first_records(emissions: Iterator[Emission], count: int) -> Iterator[Emission]:
    """Up to that many records and unparsed lines, or all until the origin has caught up."""
    for emission in emissions:
        records = None if emission.records is None else emission.records.slice(0, count)
        count -= 0 if records is None else records.num_rows
        unparsed = emission.unparsed[:count]
        count -= len(unparsed)
        yield replace(emission, records=records, unparsed=unparsed, unfinished=False)
        if not count or any(event.type == NO_MORE_DATA for event in emission.events):
            return
