"""The options of a `kafka` Connection, `kafka.read` and `kafka.write`."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field, model_validator

from headrace.api.installed import require_driver
from headrace.api.model import ObjectName, TimeLimit
from headrace.plugin.config import Connections, Dataset, StageConfig
from headrace.plugin.contract import Layout
from headrace.plugin.probe import Check, Found
from headrace.plugin.tls import OptionalTls
from headrace.sql.fields import require_distinct
from headrace.stages.messages.config import ReadsLog, Size, WritesMessages

if TYPE_CHECKING:
    from headrace.plugin.context import Context, OpenConnection
    from headrace.plugin.destination import Destination
    from headrace.plugin.origin import Origin

Broker = Annotated[str, Field(pattern=r"^([-._A-Za-z0-9]+|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?$")]
# The placeholder is allowed so that a topic named after the run can still be drawn in a graph.
Topic = Annotated[str, Field(pattern=r"^([-._A-Za-z0-9]|\$\{run\.\w+\})+$", max_length=249)]


class Kafka(OptionalTls):
    """A Kafka cluster."""

    secret_options = ("password", "clientCertificate", "clientKey")

    brokers: list[Broker] = Field(min_length=1, description="Some of its brokers, as host:port.")
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] | None = Field(
        default=None, description="How to log in, with username and the secret password."
    )
    username: str | None = Field(default=None, min_length=1, description="For SASL.")
    timeout: TimeLimit = Field(default="30s", description="How long the brokers may stay silent.")

    def hosts(self) -> list[str]:
        return [re.sub(r":\d+$", "", each) for each in self.brokers]

    def secrets_problem(self, given: Collection[str]) -> str | None:
        if len({bool(self.sasl_mechanism), bool(self.username), "password" in given}) > 1:
            return "the options saslMechanism and username and the secret password go together"
        return self.tls_problem(given)

    def check(self, connection: OpenConnection) -> Iterable[Check]:
        topics = list(self.discover(connection, None))
        return [Check(name="connect", detail=f"{len(topics)} topics are visible")]

    def discover(self, connection: OpenConnection, pattern: str | None) -> Iterable[Found]:
        require_driver("confluent_kafka", "kafka")
        from headrace.stages.connectors.kafka.client import Client

        topics = Client(connection).topics()
        return [Found(name=topic, kind="topic") for topic in topics if fnmatchcase(topic, pattern or "*")]

    def address(self) -> str:
        brokers = {each if re.search(r":\d+$", each) else f"{each}:9092" for each in self.brokers}
        return "kafka://" + ",".join(sorted(each.lower() for each in brokers))


class _OnKafka(StageConfig):
    connection: ObjectName = Field(description="A kafka Connection.")

    def connections(self) -> Mapping[str, tuple[str, ...]]:
        return {self.connection: ("kafka",)}

    def _dataset(self, connections: Connections, topic: str, layout: Layout) -> Dataset:
        return Dataset(f"{connections[self.connection].address()}/{topic}", self.connection, layout=layout)


class KafkaRead(ReadsLog, _OnKafka):
    """Reads topics. Its offsets are in the Checkpoint, and instances share out the partitions."""

    attributes = {
        "key": "VARCHAR",
        "keyBytes": "BLOB",
        "headers": "JSON",
        "timestamp": "TIMESTAMPTZ",
        "topic": "VARCHAR",
        "partition": "BIGINT",
        "offset": "BIGINT",
    }

    topic: Topic | None = Field(default=None, description="The topic.")
    topics: list[Topic] = Field(default=[], description="Several topics, in place of topic.")
    tombstones: Literal["Keep", "Skip"] = Field(
        default="Keep",
        description="Whether a message without a value is kept, as a record of NULLs that kafka.write "
        "sends as a tombstone, or is left out. For any other destination, state it.",
    )
    consumer_group: str | None = Field(
        default=None, min_length=1, description="A group to copy the offsets to, for tools that watch lag."
    )

    def has_unstated_tombstones(self) -> bool:
        return "tombstones" not in self.model_fields_set

    @model_validator(mode="after")
    def _check_topics(self) -> Self:
        if bool(self.topic) == bool(self.topics):
            raise ValueError("give either topic or topics")
        require_distinct(self.topics)
        return self

    def all_topics(self) -> list[str]:
        return [self.topic] if self.topic else self.topics

    def datasets(self, connections: Connections) -> list[Dataset]:
        return [self._dataset(connections, topic, self.layout()) for topic in self.all_topics()]

    def source(self, connections: Connections) -> str:
        """Brokers come and go, and each offset names its topic. The origin checks the cluster's id."""
        return "kafka"

    def open(self, context: Context) -> Origin:
        require_driver("confluent_kafka", "kafka")
        from headrace.stages.connectors.kafka.origin import KafkaOrigin

        return KafkaOrigin(self, context)


class KafkaWrite(WritesMessages, _OnKafka):
    """Writes each record to a topic, at least once."""

    topic: Topic = Field(description="The topic.")
    compression: Literal["none", "gzip", "snappy", "lz4", "zstd"] = Field(
        default="lz4", description="How sets of messages are compressed."
    )
    max_message_size: Size = Field(default="1Mi", description="A larger message is an error record.")

    def datasets(self, connections: Connections) -> list[Dataset]:
        return [self._dataset(connections, self.topic, self.layout())]

    def takes_tombstones(self) -> bool:
        return True

    def refuses_changelog(self) -> str | None:
        unordered = None if self.key_field else "set keyField, or a row's changes would lose their order"
        return super().refuses_changelog() or unordered

    def open(self, context: Context) -> Destination:
        require_driver("confluent_kafka", "kafka")
        from headrace.stages.connectors.kafka.destination import KafkaDestination

        return KafkaDestination(self, context)
