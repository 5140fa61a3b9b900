"""Reads this instance's shards, each only after those of its parents that this instance has."""

from __future__ import annotations

import time
from collections.abc import Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import dropwhile
from typing import TYPE_CHECKING, Any

from headrace.api.errors import StageError
from headrace.api.model import Json, Model, seconds
from headrace.api.wording import timestamp
from headrace.plugin.context import Context
from headrace.plugin.origin import Cursor, Emission, Position
from headrace.stages.connectors.kinesis.aggregates import unpacked
from headrace.stages.connectors.kinesis.client import Client, Shard, TryAgainError
from headrace.stages.connectors.kinesis.config import KinesisRead
from headrace.stages.messages.origin import Message, MessageOrigin

if TYPE_CHECKING:
    from mypy_boto3_kinesis.type_defs import RecordTypeDef as Record

# A shard answers five requests a second, to all its readers together.
_PAUSE_SECONDS = 0.25
# How often a quiet shard's place is stored anew.
_QUIET_SECONDS = 600


class Place(Model):
    # The sequence number of the last record read.
    after: str | None = None
    # What arrived before this time has been read. Kinesis does not tell of expired records, so this does.
    as_of: int
    ended: bool = False


@dataclass
class _Reader:
    shard: Shard
    iterator: str | None = None
    due: float = 0
    lag: float | None = None
    # It has all that this run wants of it; with follow, all that it will ever have.
    is_through: bool = False
    # The `as_of` of the place at which it last looked for a gap.
    checked: int | None = None


class KinesisOrigin(MessageOrigin):
    def __init__(self, config: KinesisRead, context: Context) -> None:
        super().__init__(config, context)
        self._config = config
        self._client = Client(context.connections[config.connection])
        self._places: dict[str, Place] = {}
        self._readers: dict[str, _Reader] = {}
        self._retention = 0
        self._started = time.time()
        self._next_look = 0.0

    def read(self, start: Position) -> Generator[Emission, None, None]:
        self._recall(start)
        owns, stopping = self._context.writer.owns, self._context.stopping
        self._places = {shard: Place.model_validate(at) for shard, at in start.splits.items() if owns(shard)}
        while not stopping.is_set():
            if time.monotonic() >= self._next_look:
                yield self._discover()
            readers = [each for each in self._readers.values() if self._may_read(each.shard)]
            wanted = [each for each in readers if self._config.follow or not each.is_through]
            if not wanted and not self._config.follow:
                return
            reader = min(wanted, key=lambda each: each.due, default=None)
            due = min(reader.due, self._next_look) if reader else self._next_look
            if not stopping.wait(max(0, due - time.monotonic())) and reader and reader.due == due:
                yield from self._poll(reader)

    def cursors(self, splits: Mapping[str, Json]) -> Iterable[Cursor]:
        read = ((shard, Place.model_validate(place).after) for shard, place in splits.items())
        return (Cursor(shard, after, field=None) for shard, after in read if after)

    def close(self) -> None:
        self._client.close()

    def _may_read(self, shard: Shard) -> bool:
        return all(self._readers[each].is_through for each in shard.parents if each in self._readers)

    def _discover(self) -> Emission:
        config, now = self._config, time.time()
        stream = self._client.describe(config.stream)
        if self._notes.get("created", stream.created) != stream.created:
            message = (
                f"the stream '{config.stream}' was made anew, so the offsets mean nothing; reset the Job"
            )
            raise StageError(message, reason="DataGap")
        since = now if config.start_from == "Latest" else config.start_time()
        self._notes = {"created": stream.created, "since": since, **self._notes}
        self._retention = stream.retention_seconds
        self._next_look = time.monotonic() + seconds(config.discovery_interval)
        moves: dict[str, Json] = {}
        shards = {each.id: each for each in stream.shards if self._context.writer.owns(each.id)}
        for name, place in self._places.items():
            if name not in shards and not place.ended:
                config.report_gap(
                    f"{config.stream}/{name} expired before it was read to its end", self._context
                )
                moves |= self._move(name, place.but(ended=True))
        for name, shard in sorted(shards.items()):
            if name not in self._places:
                moves |= self._move(name, Place(as_of=int(now)))
            if not self._places[name].ended:
                reader = self._readers.setdefault(name, _Reader(shard))
                # It may have got more records before it was closed, and its children must wait for those.
                reader.is_through &= reader.shard == shard
                reader.shard = shard
        # Until it is stored, a crash would move what Latest means.
        return Emission(position=self._position(moves), lag_seconds=self._lag(), urgent=bool(moves))

    def _poll(self, reader: _Reader) -> Iterator[Emission]:
        name, asked = reader.shard.id, time.time()
        reader.due = time.monotonic() + _PAUSE_SECONDS
        as_of = self._places[name].as_of
        if as_of < asked - self._retention and reader.checked != as_of:
            # An open iterator passes over expired records without a word. Opening it anew looks for them.
            reader.iterator, reader.checked = None, as_of
        try:
            page = self._client.records(self._config.stream, name, reader.iterator or self._open(name))
        except TryAgainError as error:
            reader.iterator = None if error.has_expired else reader.iterator
            return
        records, reader.iterator = page["Records"], page.get("NextShardIterator")
        reader.lag = page.get("MillisBehindLatest", 0) / 1000
        # A page may be empty although more is to come.
        is_dry = not records and not reader.lag
        if reader.shard.is_closed:
            reader.is_through = is_dry
        elif not self._config.follow:
            reader.is_through = is_dry or any(_is_after(each, self._started) for each in records[-1:])
        if is_dry:
            reader.due = time.monotonic() + max(_PAUSE_SECONDS, seconds(self._config.poll_interval))
        if self._places[name].after is None:
            # boto3 may round the time that the iterator was asked for down to the second.
            records = list(dropwhile(lambda each: _arrival(each) < (self._notes["since"] or 0), records))
        messages = [message for record in records for message in self._messages(name, record)]
        place = self._places[name]
        if is_dry and asked - place.as_of > _QUIET_SECONDS:
            place = place.but(as_of=int(asked))
        moves = self._move(name, place.but(ended=reader.iterator is None))
        if reader.iterator is None:
            # Its children may be new.
            self._next_look = 0
        yield from self._emissions(messages, lag_seconds=self._lag() or None)
        yield Emission(position=self._position(moves), lag_seconds=self._lag())

    def _open(self, shard: str) -> str:
        stream, place = self._config.stream, self._places[shard]
        start: dict[str, Any] = {"ShardIteratorType": "TRIM_HORIZON"}
        if place.as_of < time.time() - self._retention and not self._still_holds(shard, place.after):
            moment = timestamp(datetime.fromtimestamp(place.as_of, UTC))
            gap = f"{stream}/{shard} was read up to {moment}, and the stream keeps nothing that old"
            self._config.report_gap(gap, self._context)
        if place.after:
            start = {"ShardIteratorType": "AFTER_SEQUENCE_NUMBER", "StartingSequenceNumber": place.after}
        elif (since := self._notes["since"]) is not None:
            start = {"ShardIteratorType": "AT_TIMESTAMP", "Timestamp": datetime.fromtimestamp(since, UTC)}
        return self._client.iterator(stream, shard, start)

    def _still_holds(self, shard: str, sequence: str | None) -> bool:
        """Records expire in order, so while the last one read is there, so are all after it."""
        if sequence is None:
            return False
        start = {"ShardIteratorType": "AT_SEQUENCE_NUMBER", "StartingSequenceNumber": sequence}
        iterator = self._client.iterator(self._config.stream, shard, start)
        records = self._client.records(self._config.stream, shard, iterator, 1)["Records"]
        return any(each["SequenceNumber"] == sequence for each in records)

    def _messages(self, shard: str, record: Record) -> list[Message]:
        sequence, arrival = record["SequenceNumber"], _arrival(record)
        messages = [
            Message(
                body,
                f"{shard}@{sequence}",
                int(arrival * 1000),
                {"key": key, "shard": shard, "sequence": sequence},
            )
            for key, body in unpacked(record.get("PartitionKey"), record["Data"])
        ]
        self._places[shard] = place = Place(after=sequence, as_of=int(arrival))
        # No checkpoint can fall inside a record.
        return [*messages[:-1], messages[-1]._replace(move=(shard, place.dump()))]

    def _move(self, shard: str, place: Place) -> dict[str, Json]:
        if place.ended:
            self._readers.pop(shard, None)
        before, self._places[shard] = self._places.get(shard), place
        return {} if place == before else {shard: place.dump()}

    def _lag(self) -> float | None:
        lags = [each.lag for each in self._readers.values()]
        worst = max(filter(None, lags), default=0)
        return None if None in lags and not worst else worst


def _arrival(record: Record) -> float:
    """The API does not promise it. Taken for now, a record without it is never skipped as too old."""
    moment = record.get("ApproximateArrivalTimestamp")
    return moment.timestamp() if moment else time.time()


def _is_after(record: Record, moment: float) -> bool:
    return "ApproximateArrivalTimestamp" in record and _arrival(record) > moment
