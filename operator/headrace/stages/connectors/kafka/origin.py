"""Reads this instance's partitions from the Checkpoint's offsets. No consumer group has a say in that.

Offsets in the Checkpoint move together with the output, which those of a group cannot. The brokers are asked
which offsets they still hold, so that messages which expired unread are reported as a gap.
"""

import time
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import confluent_kafka
from confluent_kafka import Consumer, KafkaError, TopicPartition

from headrace.api.errors import StageError
from headrace.api.model import Json, seconds
from headrace.plugin.context import Context
from headrace.plugin.origin import Cursor, Emission, Position, StoppedError
from headrace.stages.connectors.kafka.client import Client
from headrace.stages.connectors.kafka.config import KafkaRead
from headrace.stages.messages.origin import Message, MessageOrigin

_MOST_MESSAGES = 10_000
_WAIT_SECONDS = 0.1
_SETTINGS = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    # Any other choice would pass over a gap in silence.
    "auto.offset.reset": "error",
    "enable.partition.eof": True,
    "isolation.level": "read_committed",
    "check.crcs": True,
    "queued.max.messages.kbytes": 16384,
    "fetch.queue.backoff.ms": 10,
    "fetch.wait.max.ms": 200,
}
# The time-out bounds how long closing waits for a group that cannot be reached.
_PUBLISHING = {"enable.auto.commit": False, "session.timeout.ms": 6000}


class Partition(NamedTuple):
    topic: str
    number: int

    def __str__(self) -> str:
        return f"{self.topic}/{self.number}"

    @classmethod
    def of_split(cls, split: str) -> "Partition":
        topic, _, number = split.rpartition("/")
        return cls(topic, int(number))

    def at(self, offset: int) -> TopicPartition:
        return TopicPartition(self.topic, self.number, offset)


class Extent(NamedTuple):
    oldest: int
    # The offset after the last committed message.
    end: int


class TopicMetadata:
    """It has a handle of its own, so that its requests do not wait behind a fetch."""

    def __init__(self, client: Client, group: str) -> None:
        self._client = client
        self._handle = client.open(Consumer, {"group.id": group, "enable.auto.commit": False})

    def partitions(self, topic: str) -> list[Partition]:
        return [Partition(topic, number) for number in self._client.partitions(self._handle, topic)]

    def cluster_id(self, topic: str) -> str | None:
        metadata = self._client.ask(
            self._handle, "identify the cluster", lambda wait: self._handle.list_topics(topic, wait)
        )
        cluster: str | None = metadata.cluster_id
        return cluster

    def extent(self, partition: Partition) -> Extent:
        def request(wait: float) -> Extent:
            return Extent(*self._handle.get_watermark_offsets(partition.at(0), wait))

        return self._client.ask(self._handle, f"get the offsets of {partition}", request)

    def first_after(self, partition: Partition, moment: float) -> int | None:
        """The offset of the first message of that time or later."""

        def request(wait: float) -> int:
            return self._handle.offsets_for_times([partition.at(int(moment * 1000))], wait)[0].offset

        offset = self._client.ask(self._handle, f"find startFrom in {partition}", request)
        return offset if offset >= 0 else None

    def close(self) -> None:
        self._handle.close()


def gap(partition: Partition, offset: int, extent: Extent) -> str | None:
    """Why reading cannot go on at this offset."""
    if offset < extent.oldest:
        return (
            f"{partition}: the messages from offset {offset} to {extent.oldest - 1} were removed "
            "before they were read, by retention or by hand"
        )
    if offset > extent.end:
        return (
            f"{partition} ends at offset {extent.end}, but was read up to {offset}: "
            "the topic was made anew or cut short"
        )
    return None


class KafkaOrigin(MessageOrigin):
    def __init__(self, config: KafkaRead, context: Context) -> None:
        super().__init__(config, context)
        self._config = config
        self._client = Client(context.connections[config.connection], context.stopping)
        # librdkafka wants a group's name, although none is joined.
        group = config.consumer_group or "headrace"
        self._catalog = TopicMetadata(self._client, group)
        self._consumer = self._client.open(Consumer, {"group.id": group, **_SETTINGS})
        # A handle serves one thread at a time, and acknowledgements come on another.
        self._publisher = (
            self._client.open(Consumer, {"group.id": group, **_PUBLISHING}) if config.consumer_group else None
        )
        # For each partition that is being read: the next offset, and without follow, where to end.
        self._next: dict[Partition, int] = {}
        self._ends: dict[Partition, int] = {}
        # For each that is not caught up: the time of the message last read.
        self._behind: dict[Partition, float] = {}
        self._published: dict[str, int] = {}

    def read(self, start: Position) -> Generator[Emission, None, None]:
        self._recall(start)
        with suppress(StoppedError):
            yield from self._consume(start)

    def _consume(self, start: Position) -> Iterator[Emission]:
        yield self._discover(start)
        looked = heard = time.monotonic()
        while self._is_reading():
            events = self._consumer.consume(_MOST_MESSAGES, _WAIT_SECONDS)
            yield from self._handle(events)
            heard = time.monotonic() if events else heard
            if self._config.follow and time.monotonic() > looked + seconds(self._config.discovery_interval):
                # This is also how a quiet topic is told from brokers that are gone.
                yield self._discover(start)
                looked = time.monotonic()
            elif not self._config.follow and time.monotonic() > heard + self._client.timeout:
                raise self._client.failure("read on", KafkaError(KafkaError._TIMED_OUT))

    def cursors(self, splits: Mapping[str, Json]) -> Iterable[Cursor]:
        return (
            Cursor(split, str(offset), field=None) for split, offset in splits.items() if offset is not None
        )

    def acknowledge(self, position: Position) -> None:
        moved = {split: at for split, at in position.splits.items() if self._published.get(split) != at}
        offsets = [
            partition.at(offset)
            for split, offset in moved.items()
            if self._context.writer.owns((partition := Partition.of_split(split)).number)
        ]
        if offsets and self._publisher is not None:
            self._publisher.commit(offsets=offsets, asynchronous=True)
            if (event := self._publisher.poll(0)) is not None and event.error():
                self._context.warn("the consumerGroup does not take the offsets; check the access to it")
        self._published |= moved

    def close(self) -> None:
        self._consumer.close()
        self._catalog.close()
        if self._publisher is not None:
            self._publisher.close()

    def _is_reading(self) -> bool:
        return (self._config.follow or bool(self._ends)) and not self._context.stopping.is_set()

    def _discover(self, start: Position) -> Emission:
        found = {topic: self._catalog.partitions(topic) for topic in self._config.all_topics()}
        cluster = self._catalog.cluster_id(next(iter(found)))
        if self._notes.get("cluster") not in (None, cluster):
            message = f"the Connection '{self._config.connection}' leads to another cluster than before"
            raise StageError(f"{message}, where the offsets mean nothing; reset the Job", reason="DataGap")
        first_seen = {topic: len(each) for topic, each in found.items()} | self._notes.get("partitions", {})
        self._notes = {"cluster": cluster, "partitions": first_seen}
        moves = {}
        for partition in (each for partitions in found.values() for each in partitions):
            if self._context.writer.owns(partition.number) and partition not in self._next:
                stored = start.splits.get(str(partition))
                if (offset := self._begin(partition, stored)) != stored:
                    moves[str(partition)] = offset
        # Until it is stored, a crash would move what Latest means.
        return Emission(position=self._position(moves), lag_seconds=self._lag(), urgent=bool(moves))

    def _begin(self, partition: Partition, stored: int | None) -> int:
        extent = self._catalog.extent(partition)
        offset = self._first_offset(partition, extent) if stored is None else stored
        if problem := gap(partition, offset, extent):
            self._config.report_gap(problem, self._context)
            offset = extent.oldest
        self._next[partition] = offset
        if not self._config.follow and offset < extent.end:
            self._ends[partition] = extent.end
        if self._config.follow or offset < extent.end:
            self._consumer.incremental_assign([partition.at(offset)])
        return offset

    def _first_offset(self, partition: Partition, extent: Extent) -> int:
        """All of a partition that was added later is new, whatever startFrom says."""
        is_added = partition.number >= self._notes["partitions"][partition.topic]
        if is_added or self._config.start_from == "Earliest":
            return extent.oldest
        moment = self._config.start_time()
        found = None if moment is None else self._catalog.first_after(partition, moment)
        return extent.end if found is None else min(found, extent.end)

    def _handle(self, events: Sequence[Any]) -> Iterator[Emission]:
        before, messages = dict(self._next), []
        for event in events:
            partition, offset = Partition(event.topic(), event.partition()), event.offset()
            if error := event.error():
                self._hear(partition, error, offset)
            elif self._advance(partition, offset + 1):
                message = self._message(partition, event)
                self._behind[partition] = (message.time or 0) / 1000
                if message.body is not None or self._config.tombstones == "Keep":
                    messages.append(message)
        self._leave_finished()
        if events:
            lag = self._lag()
            yield from self._emissions(messages, lag_seconds=lag)
            # Offsets also pass over the markers of transactions, and what was compacted away.
            moves = {str(each): offset for each, offset in self._next.items() if offset != before[each]}
            yield Emission(position=self._position(moves), lag_seconds=lag)

    def _advance(self, partition: Partition, offset: int) -> bool:
        """Whether all before this offset belongs to the run."""
        end = offset if self._config.follow else self._ends.get(partition, 0)
        self._next[partition] = max(self._next[partition], min(offset, end))
        return offset <= end

    def _hear(self, partition: Partition, error: KafkaError, offset: int) -> None:
        if error.code() == KafkaError._PARTITION_EOF:
            self._advance(partition, offset)
            self._behind.pop(partition, None)
        elif error.code() == KafkaError._AUTO_OFFSET_RESET:
            if self._config.follow or partition in self._ends:
                self._consumer.incremental_unassign([partition.at(0)])
                self._ends.pop(partition, None)
                self._begin(partition, self._next[partition])
        elif error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:
            raise self._client.failure(f"read {partition if partition.topic else 'on'}", error)

    def _leave_finished(self) -> None:
        for partition in [each for each, end in self._ends.items() if self._next[each] >= end]:
            self._consumer.incremental_unassign([partition.at(0)])
            del self._ends[partition]
            self._behind.pop(partition, None)

    def _message(self, partition: Partition, event: confluent_kafka.Message) -> Message:
        split, offset, moment = str(partition), event.offset() or 0, event.timestamp()[1]
        attributes: dict[str, object] = {}
        if self._envelope:
            key, headers = event.key(), event.headers()
            attributes = {"key": key, "keyBytes": key, "headers": _by_name(headers), "offset": offset}
            attributes |= {"topic": partition.topic, "partition": partition.number}
        return Message(event.value(), f"{split}@{offset}", moment, attributes, (split, offset + 1))

    def _lag(self) -> float:
        oldest = min((moment for moment in self._behind.values() if moment > 0), default=None)
        return 0.0 if oldest is None else max(0.0, time.time() - oldest)


def _by_name(headers: Any) -> dict[str, object] | None:
    """A name that repeats gets a list."""
    values: dict[str, list[object]] = {}
    for name, value in headers or ():
        values.setdefault(name, []).append(value)
    return {name: each[0] if len(each) == 1 else each for name, each in values.items()} or None
