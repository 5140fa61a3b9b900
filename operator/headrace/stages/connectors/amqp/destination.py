"""Publishes a batch and waits until the broker confirms it, so that a checkpoint has nothing to add."""

import asyncio
import time
from collections.abc import Sequence
from functools import partial

from aiormq import Channel, spec
from aiormq.exceptions import DeliveryError, PublishError

from headrace.api.backoff import backoff
from headrace.api.model import seconds
from headrace.plugin.batch import Batch, Rejected
from headrace.plugin.context import Context
from headrace.plugin.destination import Destination
from headrace.stages.connectors.amqp.client import Client
from headrace.stages.connectors.amqp.config import Amqp, AmqpWrite
from headrace.stages.messages.bodies import Refusal
from headrace.stages.messages.config import size_in_bytes
from headrace.stages.messages.encoding import Encoder, Outgoing, rejections

_IN_FLIGHT = 1000
_PERSISTENT = 2
_LONGEST_KEY = 255
_LONGEST_HEADER_NAME = 128
# All the headers must fit one frame, or the broker ends the connection.
_HEADER_BYTES = 100_000
# The broker takes these for lists of routing keys, and closes the channel at text.
_ROUTING_HEADERS = frozenset({"CC", "BCC"})
_CONTENT_TYPES = {"json": "application/json", "text": "text/plain", "raw": "application/octet-stream"}
_UNROUTABLE = Refusal("Unroutable", "no queue is bound for the message's routing key")


class AmqpDestination(Destination):
    def __init__(self, config: AmqpWrite, context: Context) -> None:
        self._config = config
        self._encoder = Encoder()
        self._client = Client(connection := context.connections[config.connection])
        assert isinstance(connection.config, Amqp)
        self._timeout = seconds(connection.config.timeout)
        # How many messages are yet to go one at a time, because a queue was full.
        self._singly = 0
        place = f"queue '{config.queue}'" if config.queue else f"exchange '{config.exchange}'"
        self._action = f"write to the {place}"

    def write(self, batch: Batch) -> Sequence[Rejected]:
        messages, refused = self._encoder.messages(batch, self._config)
        refused |= {each.row: why for each in messages if (why := self._unfit(each))}
        fit = [each for each in messages if each.row not in refused]
        return rejections(batch, refused | dict.fromkeys(self._deliver(fit), _UNROUTABLE))

    def close(self) -> None:
        self._client.close()

    def _deliver(self, messages: Sequence[Outgoing]) -> list[int]:
        """The rows that reached no queue.

        It goes on from the first message that a full queue turned away. Later ones that got in are sent
        again, so that each key ends on its last value.
        """
        returned: list[int] = []
        done, tries, progressed = 0, 0, time.monotonic()
        while done < len(messages):
            some = messages[done : done + (1 if self._singly else _IN_FLIGHT)]
            count, rows = self._client.ask(self._action, partial(self._send, messages=some))
            done += count
            returned += rows
            self._singly = _IN_FLIGHT if count < len(some) else max(0, self._singly - count)
            if count:
                tries, progressed = 0, time.monotonic()
            elif time.monotonic() - progressed > self._timeout:
                cause = "the broker took no message within the Connection's timeout; a queue may be full"
                raise self._client.failure(self._action, cause)
            else:
                time.sleep(backoff(tries := tries + 1, 0.05, 2))
        return returned

    def _unfit(self, message: Outgoing) -> Refusal | None:
        if len(message.body or b"") > size_in_bytes(self._config.max_message_size):
            return Refusal("TooLarge", "the message is larger than maxMessageSize")
        key = message.key or b""
        if len(key) > _LONGEST_KEY or key.decode(errors="ignore").encode() != key:
            return Refusal("KeyInvalid", f"a routing key is text of at most {_LONGEST_KEY} bytes")
        sizes = [(len(name.encode()), len(text.encode())) for name, text in (message.headers or {}).items()]
        if (
            any(name > _LONGEST_HEADER_NAME for name, _ in sizes)
            or sum(6 + sum(each) for each in sizes) > _HEADER_BYTES
        ):
            return Refusal("HeadersInvalid", "the headers, or the name of one, are too long")
        if not _ROUTING_HEADERS.isdisjoint(message.headers or ()):
            return Refusal("HeadersInvalid", "RabbitMQ keeps the headers CC and BCC for routing")
        return None

    async def _send(self, channel: Channel, messages: Sequence[Outgoing]) -> tuple[int, list[int]]:
        """How many came before the first that was turned away, and their rows that reached no queue."""
        sent = (self._publish(channel, each) for each in messages)
        outcomes, returned = await asyncio.gather(*sent, return_exceptions=True), []
        count = 0
        for message, outcome in zip(messages, outcomes, strict=True):
            if isinstance(outcome, PublishError):
                returned.append(message.row)
            elif isinstance(outcome, DeliveryError):
                break
            elif isinstance(outcome, BaseException):
                raise outcome
            count += 1
        if returned and self._config.queue:
            raise self._client.failure(self._action, "it does not exist")
        return count, returned

    async def _publish(self, channel: Channel, message: Outgoing) -> None:
        config = self._config
        await channel.basic_publish(
            message.body or b"",
            exchange=config.exchange or "",
            routing_key=config.queue or (config.routing_key if message.key is None else message.key.decode()),
            properties=spec.Basic.Properties(
                content_type=_CONTENT_TYPES[config.format],
                delivery_mode=_PERSISTENT,
                headers={**message.headers} if message.headers else None,
            ),
            mandatory=bool(config.queue) or config.unroutable == "Error",
            wait=False,
        )
