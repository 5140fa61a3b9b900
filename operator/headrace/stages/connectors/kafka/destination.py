"""Sends a batch and waits until all replicas in sync have it, so that a checkpoint has nothing to add."""

from collections.abc import Container, Sequence
from functools import partial

from confluent_kafka import KafkaError, KafkaException, Producer

from headrace.plugin.batch import Batch, Rejected
from headrace.plugin.context import Context
from headrace.plugin.destination import Destination
from headrace.plugin.tables import DELETE, OP
from headrace.stages.connectors.kafka.client import Client
from headrace.stages.connectors.kafka.config import KafkaWrite
from headrace.stages.messages.bodies import Refusal
from headrace.stages.messages.config import size_in_bytes
from headrace.stages.messages.encoding import Encoder, Outgoing, rejections

_LARGEST_REQUEST = 1_000_000_000
_TOO_LARGE = Refusal("TooLarge", "the message is larger than maxMessageSize, or than the topic allows")
_REFUSALS = {
    KafkaError.MSG_SIZE_TOO_LARGE: _TOO_LARGE,
    KafkaError.RECORD_LIST_TOO_LARGE: _TOO_LARGE,
    KafkaError.INVALID_RECORD: Refusal("Refused", "the broker refuses it; a compacted topic needs a key"),
}


class KafkaDestination(Destination):
    def __init__(self, config: KafkaWrite, context: Context) -> None:
        self._config = config
        self._encoder = Encoder()
        self._client = Client(context.connections[config.connection])
        settings = {
            # Retries then neither repeat nor reorder messages.
            "enable.idempotence": True,
            # A key goes to the partition that Java's client would choose.
            "partitioner": "murmur2_random",
            "compression.type": config.compression,
            "message.max.bytes": min(size_in_bytes(config.max_message_size), _LARGEST_REQUEST),
            "message.timeout.ms": max(1000, int(self._client.timeout * 1000)),
            "queue.buffering.max.kbytes": max(64 << 10, size_in_bytes(config.max_message_size) >> 9),
        }
        self._producer = self._client.open(Producer, settings)
        self._is_checked = False

    def write(self, batch: Batch) -> Sequence[Rejected]:
        if not self._is_checked:
            self._is_checked = bool(self._client.partitions(self._producer, self._config.topic))
        messages, refused = self._encoder.messages(batch, self._config)
        if OP in batch.column_names and OP not in self._config.include_metadata:
            # A tombstone that was read stays one. A changelog marks its deletes in their bodies.
            ops = batch[OP].to_pylist()
            messages = [each._replace(body=None) if ops[each.row] == DELETE else each for each in messages]
        return rejections(batch, refused | self._deliver(messages))

    def close(self) -> None:
        self._producer.purge()
        self._producer.close()

    def _deliver(self, messages: Sequence[Outgoing]) -> dict[int, Refusal]:
        """A broker refuses a whole set for one message's sake, so what it refused is sent again in halves."""
        errors = self._send(messages)
        for error in errors.values():
            if error.code() not in _REFUSALS:
                raise self._client.failure(f"write to the topic '{self._config.topic}'", error)
        if len(messages) == 1 or not errors:
            return {row: _REFUSALS[error.code()] for row, error in errors.items()}
        again = [each for each in messages if each.row in errors]
        refused = self._deliver(again[: len(again) // 2]) | self._deliver(again[len(again) // 2 :])
        overtakers = _overtakers([each for each in messages if each.row not in refused], errors.keys())
        return refused | self._deliver(overtakers)

    def _send(self, messages: Sequence[Outgoing]) -> dict[int, KafkaError]:
        errors: dict[int, KafkaError] = {}

        def note(row: int, error: KafkaError | None, _: object) -> None:
            if error:
                errors[row] = error

        for row, body, key, headers in messages:
            report = partial(note, row)
            send = partial(self._producer.produce, self._config.topic, body, key, on_delivery=report)
            try:
                try:
                    send(headers={**(headers or {})})
                except BufferError:
                    self._producer.flush()
                    send(headers={**(headers or {})})
            except KafkaException as error:
                errors[row] = error.args[0]
        self._producer.flush()
        return errors


def _overtakers(messages: Sequence[Outgoing], resent: Container[int]) -> list[Outgoing]:
    """What must be sent once more, for each key to end on its last message.

    That is each message that got ahead of a resent one with its key, and all of that key from there on.
    """
    delayed, overtaken, found = set[bytes](), set[bytes](), []
    for each in messages:
        if each.key is not None and each.row in resent:
            delayed.add(each.key)
        elif each.key in delayed:
            overtaken.add(each.key)
        if each.key in overtaken:
            found.append(each)
    return found
