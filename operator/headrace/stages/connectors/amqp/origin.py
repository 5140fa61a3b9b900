"""Consumes a queue. What no checkpoint covers stays unacknowledged, and the broker delivers it again."""

import time
from collections import deque
from collections.abc import Awaitable, Callable, Generator, Iterator
from contextlib import suppress
from functools import partial
from typing import TypeVar

from aiormq import Channel
from aiormq.abc import DeliveredMessage

from headrace.api.errors import StageError
from headrace.plugin.context import Context
from headrace.plugin.origin import Emission, Position, StoppedError
from headrace.stages.connectors.amqp.client import Client, queue_exists
from headrace.stages.connectors.amqp.config import AmqpRead
from headrace.stages.connectors.amqp.held import Delivery, HeldQueue
from headrace.stages.messages.background import Inbox
from headrace.stages.messages.origin import Message, MessageOrigin

T = TypeVar("T")

# A quorum queue gives a consumer no more than this, whatever it asks for.
_QUORUM_PREFETCH = 2000
_LOOK_SECONDS = 0.5
_HELD_AT_ONCE = 500
# Half of RabbitMQ's default delivery limit.
_MOST_RETURNS = 10
_BINDINGS = "bindings"


class AmqpOrigin(MessageOrigin):
    def __init__(self, config: AmqpRead, context: Context) -> None:
        super().__init__(config, context)
        self._config = config
        self._client = Client(context.connections[config.connection])
        self._inbox = Inbox(context.writer)
        # The delivery tags of the inbox's messages that are not acknowledged, in its order.
        self._tags: deque[int] = deque()
        self._action = f"read the queue '{config.queue}'"
        self._taken = self._acknowledged = 0
        self._consumer: str | None = None
        self._held = HeldQueue(config.queue)
        # Deliveries that are to be held first, and those that came after them and must not overtake them.
        self._diverted: deque[Delivery] = deque()
        self._is_diverting = False

    def read(self, start: Position) -> Generator[Emission, None, None]:
        self._recall(start)
        with suppress(StoppedError):
            config, is_preview = self._config, self._context.sample is not None
            if not is_preview:
                yield from self._set_up()
            elif config.declare and not self._ask(partial(queue_exists, name=config.queue)):
                self._context.warn(f"the queue '{config.queue}' is made by the first run, not by a preview")
                return
            if self._ask(partial(queue_exists, name=self._held.name)):
                yield from self._read_held()
            yield from self._follow() if config.follow and not is_preview else self._drain()

    def acknowledge(self, position: Position) -> None:
        if (count := self._inbox.safe_through(position) - self._acknowledged) > 0:
            self._client.ask(
                self._action, partial(_acknowledge, tags=[self._tags.popleft() for _ in range(count)])
            )
            self._acknowledged += count

    def close(self) -> None:
        # A run that fails early each time would otherwise never get as far as holding them.
        with suppress(StageError):
            if self._consumer:
                self._client.ask(self._action, self._cancel)
            self._hold(list(self._diverted))
        self._client.close()

    def _set_up(self) -> Iterator[Emission]:
        config = self._config

        async def bind(channel: Channel, exchange: str, key: str) -> None:
            await channel.queue_bind(config.queue, exchange, key)

        if kind := config.declare:
            self._ask(
                lambda channel: channel.queue_declare(
                    config.queue, durable=True, arguments={"x-queue-type": kind.lower()}
                )
            )
        for each in config.bindings:
            action = f"bind the queue '{config.queue}' to the exchange '{each.exchange}'"
            self._client.ask(action, partial(bind, exchange=each.exchange, key=each.routing_key))
        wanted = [[config.queue, each.exchange, each.routing_key] for each in config.bindings]
        if wanted != (made := self._notes.get(_BINDINGS, [])):
            for queue, exchange, key in made:
                if queue == config.queue and [queue, exchange, key] not in wanted:
                    self._unbind(exchange, key)
            self._notes = {**self._notes, _BINDINGS: wanted}
            yield Emission(position=self._position({}))

    def _unbind(self, exchange: str, key: str) -> None:
        """A stage that lists no bindings any more has left them to someone else."""
        queue = self._config.queue
        if not self._config.bindings:
            self._context.warn(f"the queue '{queue}' stays bound to the exchange '{exchange}' by '{key}'")
            return
        action = f"unbind the queue '{queue}' from the exchange '{exchange}'"
        self._client.ask(action, lambda channel: channel.queue_unbind(queue, exchange, key))

    def _follow(self) -> Iterator[Emission]:
        self._ask(partial(self._consume, prefetch=self._config.prefetch))
        looked = emptied = time.monotonic()
        while not self._context.stopping.is_set():
            yield from self._read_diverted()
            yield from self._emit(self._inbox.take())
            if (now := time.monotonic()) > looked + _LOOK_SECONDS:
                # A message need not carry a time, so the lag is how long the queue has had a backlog.
                waiting = self._ask(self._waiting) + len(self._diverted)
                looked, emptied = now, emptied if waiting else now
                # Being caught up says that all that has arrived is read.
                yield from self._emit(self._inbox.take(0))
                yield Emission(lag_seconds=now - emptied)

    def _drain(self) -> Iterator[Emission]:
        """As many messages as waited at the start.

        Each share has a consumer of its own. One that had its fill would wait for acknowledgements,
        and a run that commits only at its end gives none.
        """
        total = self._taken + self._ask(self._waiting)
        # Each message that a preview takes counts as delivered once more.
        total = min(total, self._context.sample or total)
        while (share := min(total - self._taken, self._config.prefetch, _QUORUM_PREFETCH)) > 0:
            enough, diverted = self._taken + share, 0
            self._ask(partial(self._consume, prefetch=share))
            while self._taken + len(self._diverted) < enough:
                messages = self._inbox.take()
                yield from self._emit(messages)
                if not messages and len(self._diverted) == diverted and not self._ask(self._waiting):
                    # Other consumers took the rest.
                    total = enough = 0
                diverted = len(self._diverted)
            self._ask(self._cancel)
            yield from self._read_diverted()
            while messages := self._inbox.take(0):
                yield from self._emit(messages)

    def _read_diverted(self) -> Iterator[Emission]:
        if not (deliveries := list(self._diverted)):
            return
        if self._hold(deliveries):
            yield from self._read_held()
        elif (returns := max(each.returns for each in deliveries)) >= _MOST_RETURNS:
            message = (
                f"the queue '{self._config.queue}' has had messages back {returns} times, and drops them at "
                f"its delivery limit; let the broker's user configure and read the queue '{self._held.name}' "
                "and write to amq.default, or lift the limit with a policy and set onRedelivery: Leave"
            )
            raise StageError(message, reason="AmqpFailed")
        self._ask(partial(self._release, last=deliveries[-1].tag))

    def _hold(self, deliveries: list[Delivery]) -> bool:
        """Whether those at risk are now in the held queue."""
        at_risk = [each for each in deliveries if each.is_at_risk]
        for start in range(0, len(at_risk), _HELD_AT_ONCE):
            action = f"move retried messages to the queue '{self._held.name}'"
            if not self._client.ask(action, partial(self._move, some=at_risk[start : start + _HELD_AT_ONCE])):
                return False
            self._context.warn(f"retried messages wait in the queue '{self._held.name}', which is read first")
        return True

    def _read_held(self) -> Iterator[Emission]:
        while self._ask(self._take_held):
            yield from self._emit(self._inbox.take(0))

    def _emit(self, messages: list[Message]) -> Iterator[Emission]:
        self._taken += len(messages)
        is_filling = 2 * (self._taken - self._acknowledged) >= min(self._config.prefetch, _QUORUM_PREFETCH)
        return self._emissions(messages, urgent=is_filling and self._config.follow)

    def _ask(self, request: Callable[[Channel], Awaitable[T]]) -> T:
        if self._context.stopping.is_set():
            raise StoppedError
        # A request that was cancelled would close the channel, before the last acknowledgement.
        return self._client.ask(self._action, request, None if self._taken else self._context.stopping)

    async def _waiting(self, channel: Channel) -> int:
        if self._consumer and not channel.is_closed and self._consumer not in channel.consumers:
            raise self._client.failure(self._action, "the broker ended the subscription; it may be deleted")
        return (await channel.queue_declare(self._config.queue, passive=True)).message_count or 0

    async def _consume(self, channel: Channel, prefetch: int) -> None:
        await channel.basic_qos(prefetch_count=prefetch)
        self._consumer = (await channel.basic_consume(self._config.queue, self._receive)).consumer_tag

    async def _cancel(self, channel: Channel) -> None:
        consumer, self._consumer = self._consumer, None
        await channel.basic_cancel(consumer or "")

    async def _receive(self, message: DeliveredMessage) -> None:
        delivery = Delivery.of(message)
        self._is_diverting |= delivery.is_at_risk and self._config.on_redelivery == "Hold"
        if self._is_diverting:
            self._diverted.append(delivery)
        else:
            self._accept(delivery)

    async def _move(self, channel: Channel, some: list[Delivery]) -> bool:
        if is_moved := await self._held.hold(channel, some):
            tags = {each.tag for each in some}
            self._diverted = deque(each for each in self._diverted if each.tag not in tags)
        return is_moved

    async def _take_held(self, channel: Channel) -> bool:
        for delivery in (taken := await self._held.take(channel, _HELD_AT_ONCE)):
            self._accept(delivery)
        return bool(taken)

    async def _release(self, _: Channel, last: int) -> None:
        while self._diverted and (self._diverted[0].tag <= last or not self._diverted[0].is_at_risk):
            self._accept(self._diverted.popleft())
        self._is_diverting = bool(self._diverted)

    def _accept(self, delivery: Delivery) -> None:
        self._tags.append(delivery.tag)
        source = f"{self._config.queue}#{delivery.tag}"
        self._inbox.put(Message(delivery.body, source, delivery.time, delivery.attributes))


async def _acknowledge(channel: Channel, tags: list[int]) -> None:
    """One by one, since `multiple` would also cover a delivery that came too late for its consumer."""
    for tag in tags:
        await channel.basic_ack(tag, wait=False)
