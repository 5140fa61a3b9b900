"""What a reader asks the brokers: which partitions there are, and which offsets they hold."""

from typing import NamedTuple

from confluent_kafka import Consumer, TopicPartition

from headrace.stages.connectors.kafka.client import Client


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
