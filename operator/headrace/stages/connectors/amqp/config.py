"""The options of an `amqp` Connection, `amqp.read` and `amqp.write`."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Annotated, Literal, Self
from urllib.parse import quote

from pydantic import Field, model_validator

from headrace.api.installed import require_driver
from headrace.api.job import Guarantee
from headrace.api.model import ObjectName, TimeLimit
from headrace.plugin.config import Connections, Dataset, Options, StageConfig
from headrace.plugin.contract import Layout
from headrace.plugin.probe import Check
from headrace.plugin.tls import OptionalTls
from headrace.stages.messages.config import ReadsMessages, Size, WritesMessages

if TYPE_CHECKING:
    from headrace.plugin.context import Context, OpenConnection
    from headrace.plugin.destination import Destination
    from headrace.plugin.origin import Origin

# The placeholder is allowed so that a queue named after the run can still be drawn in a graph.
Name = Annotated[str, Field(pattern=r"^([-_.:@#,/+ A-Za-z0-9]|\$\{run\.\w+\})+$", max_length=127)]
RoutingKey = Annotated[str, Field(max_length=255)]


class Amqp(OptionalTls):
    """One virtual host of a RabbitMQ broker."""

    secret_options = ("password", "clientCertificate", "clientKey")

    host: str = Field(pattern=r"^[-._:A-Za-z0-9]+$", description="The broker's name or address.")
    port: int | None = Field(default=None, ge=1, le=65535, description="By default 5672, or 5671 with tls.")
    virtual_host: str = Field(default="/", min_length=1, max_length=127, description="The virtual host.")
    username: str | None = Field(
        default=None, min_length=1, description="Left out, the clientCertificate is the login."
    )
    timeout: TimeLimit = Field(default="30s", description="How long the broker may take to answer.")

    def hosts(self) -> list[str]:
        return [self.host]

    def secrets_problem(self, given: Collection[str]) -> str | None:
        if bool(self.username) != ("password" in given):
            return "the option username and the secret password go together"
        if not self.username and "clientCertificate" not in given:
            return "give username and the secret password, or the secret clientCertificate"
        return self.tls_problem(given)

    def check(self, connection: OpenConnection) -> Iterable[Check]:
        require_driver("aiormq", "amqp")
        from headrace.stages.connectors.amqp.client import describe_broker

        return [Check(name="connect", detail=describe_broker(connection))]

    def endpoint(self, given: Collection[str]) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host.lower()
        if self.uses_tls(given):
            return f"amqps://{host}:{self.port or 5671}"
        return f"amqp://{host}:{self.port or 5672}"

    def address(self) -> str:
        endpoint = self.endpoint(["password" if self.username else "clientCertificate"])
        return endpoint + f"/{quote(self.virtual_host, safe='')}" * (self.virtual_host != "/")


class _OnAmqp(StageConfig):
    connection: ObjectName = Field(description="An amqp Connection.")

    def connections(self) -> Mapping[str, tuple[str, ...]]:
        return {self.connection: ("amqp",)}

    def _dataset(self, connections: Connections, name: str, layout: Layout) -> Dataset:
        return Dataset(f"{connections[self.connection].address()}/{name}", self.connection, layout=layout)


class Binding(Options):
    exchange: Name = Field(description="An exchange that exists.")
    routing_key: RoutingKey = Field(default="#", description="A key, or for a topic exchange a pattern.")


class AmqpRead(ReadsMessages, _OnAmqp):
    """Takes messages from a queue, and acknowledges them once they are committed."""

    attributes = {
        "routingKey": "VARCHAR",
        "exchange": "VARCHAR",
        "headers": "JSON",
        "timestamp": "TIMESTAMPTZ",
        "messageId": "VARCHAR",
        "correlationId": "VARCHAR",
        "redelivered": "BOOLEAN",
    }

    queue: Name = Field(description="The queue.")
    declare: Literal["Classic", "Quorum"] | None = Field(
        default=None, description="Make the queue, durable and of this type. By default it must exist."
    )
    bindings: list[Binding] = Field(default=[], description="What to bind the queue to.")
    follow: bool = Field(default=False, description="Keep waiting for new messages.")
    prefetch: int = Field(
        default=10_000, ge=1, le=65535, description="With follow, the most messages in one checkpoint."
    )
    on_redelivery: Literal["Hold", "Leave"] = Field(
        default="Hold",
        description="Whether a message that a quorum queue delivers a third time moves to the queue "
        "headrace.held.QUEUE, or is left to the queue's delivery limit.",
    )

    @model_validator(mode="after")
    def _check_read(self) -> Self:
        if self.read == "All":
            raise ValueError("a queue gives each message away once, so it cannot go with read: All")
        return self

    def can_read_again(self) -> bool:
        return False

    def continuous(self) -> bool:
        return self.follow

    def guarantee(self) -> Guarantee:
        return "AtLeastOnce"

    def datasets(self, connections: Connections) -> list[Dataset]:
        names = dict.fromkeys([self.queue, *(each.exchange for each in self.bindings)])
        return [self._dataset(connections, name, self.layout()) for name in names]

    def source(self, connections: Connections) -> str:
        """The broker knows what was read, so no change of queue orphans anything."""
        return "amqp"

    def open(self, context: Context) -> Origin:
        require_driver("aiormq", "amqp")
        from headrace.stages.connectors.amqp.origin import AmqpOrigin

        return AmqpOrigin(self, context)


class AmqpWrite(WritesMessages, _OnAmqp):
    """Publishes each record to a queue or an exchange, at least once."""

    queue: Name | None = Field(default=None, description="A queue that exists.")
    exchange: Name | None = Field(default=None, description="In place of queue: an exchange that exists.")
    routing_key: RoutingKey = Field(default="", description="For a record that keyField gives no key.")
    unroutable: Literal["Error", "Discard"] = Field(
        default="Error", description="Whether a message that reaches no queue is an error record."
    )
    max_message_size: Size = Field(default="16Mi", description="A larger message is an error record.")

    @model_validator(mode="after")
    def _check_target(self) -> Self:
        if bool(self.queue) == bool(self.exchange):
            raise ValueError("give either queue or exchange")
        if self.queue and (self.routing_key or self.key_field):
            raise ValueError("routingKey and keyField need an exchange")
        return self

    def datasets(self, connections: Connections) -> list[Dataset]:
        return [self._dataset(connections, self.queue or self.exchange or "", self.layout())]

    def open(self, context: Context) -> Destination:
        require_driver("aiormq", "amqp")
        from headrace.stages.connectors.amqp.destination import AmqpDestination

        return AmqpDestination(self, context)
