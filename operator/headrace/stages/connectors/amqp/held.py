"""Keeps the messages that are retried from a quorum queue's delivery limit.

Such a queue drops a message that has come back too often, by default 20 times, whatever the reason.
A client can neither see nor lift the limit. So on its third delivery a message moves to a classic queue,
which has none.
"""

import asyncio
import json
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from aiormq import Channel, exceptions, spec
from aiormq.abc import DeliveredMessage

from headrace.stages.messages.origin import as_text

_HOLD_AFTER = 2
_PERSISTENT = 2
_ORIGINAL = "headrace-original"


class Delivery(NamedTuple):
    tag: int
    body: bytes
    # In milliseconds since 1970.
    time: int | None
    attributes: dict[str, Any]
    # How often a quorum queue has had it back.
    returns: int = 0

    @classmethod
    def of(cls, message: DeliveredMessage) -> "Delivery":
        frame, properties = message.delivery, message.header.properties
        assert isinstance(frame, spec.Basic.Deliver | spec.Basic.GetOk)
        attributes = {
            "routingKey": frame.routing_key,
            "exchange": frame.exchange,
            "redelivered": frame.redelivered,
            "headers": properties.headers or None,
            "messageId": properties.message_id,
            "correlationId": properties.correlation_id,
        }
        moment = round(properties.timestamp.timestamp() * 1e6) // 1000 if properties.timestamp else None
        count = (properties.headers or {}).get("x-delivery-count") if frame.redelivered else 0
        return cls(
            frame.delivery_tag or 0, message.body, moment, attributes, count if type(count) is int else 0
        )

    @property
    def is_at_risk(self) -> bool:
        return self.returns >= _HOLD_AFTER


class HeldQueue:
    def __init__(self, queue: str) -> None:
        # Not QUEUE.held, which a policy that expires or caps the queue's messages would often match too.
        self.name = f"headrace.held.{queue}"

    async def hold(self, channel: Channel, deliveries: Sequence[Delivery]) -> bool:
        """Whether the broker's user may. The originals are acknowledged once the copies are confirmed."""
        spare = cast(Channel, await channel.connection.channel())
        try:
            await spare.queue_declare(self.name, durable=True, arguments={"x-queue-type": "classic"})
            await asyncio.gather(*(self._copy(spare, each) for each in deliveries))
        except exceptions.ChannelAccessRefused:
            return False
        await spare.close()
        for each in deliveries:
            await channel.basic_ack(each.tag, wait=False)
        return True

    async def take(self, channel: Channel, most: int) -> list[Delivery]:
        taken: list[Delivery] = []
        while len(taken) < most:
            message = await channel.basic_get(self.name)
            if not isinstance(message.delivery, spec.Basic.GetOk):
                break
            copy = Delivery.of(message)
            original = (copy.attributes["headers"] or {}).get(_ORIGINAL)
            taken.append(Delivery(copy.tag, copy.body, *json.loads(original)) if original else copy)
        return taken

    async def _copy(self, channel: Channel, delivery: Delivery) -> None:
        """Its own properties would act again: a CC header routes, and an expiration drops."""
        original = json.dumps([delivery.time, delivery.attributes], default=as_text, ensure_ascii=False)
        properties = spec.Basic.Properties(delivery_mode=_PERSISTENT, headers={_ORIGINAL: original})
        await channel.basic_publish(
            delivery.body, routing_key=self.name, properties=properties, mandatory=True, wait=False
        )
