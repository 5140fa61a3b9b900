"""The options of `socket.read`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, model_validator

from headrace.api.job import Guarantee, Port
from headrace.api.model import TimeLimit
from headrace.plugin.config import Connections, Dataset
from headrace.plugin.tls import is_loopback
from headrace.stages.connectors.listening.config import Listens
from headrace.stages.messages.config import Size

if TYPE_CHECKING:
    from headrace.plugin.context import Context
    from headrace.plugin.origin import Origin


class SocketRead(Listens):
    """Listens for lines over TCP, or datagrams over UDP. What a crash catches in flight is lost."""

    attributes = {"peer": "VARCHAR", "timestamp": "TIMESTAMPTZ"}

    protocol: Literal["TCP", "UDP"] = Field(default="TCP", description="A datagram is one message.")
    anonymous: bool = Field(default=False, description="Admit senders without a certificate.")
    framing: Literal["Lines", "OctetCounting"] | None = Field(
        default=None, description="TCP: how messages are parted. By default Lines, and for syslog either."
    )
    max_message_size: Size = Field(default="64Ki", description="TCP: a longer message is an error record.")
    max_connections: int = Field(default=1000, ge=1, description="TCP: further ones are closed at once.")
    idle_timeout: TimeLimit = Field(default="1h", description="TCP: a connection this quiet is closed.")

    @model_validator(mode="after")
    def _check_protocol(self) -> Self:
        if self.protocol == "UDP" and (self.connection or self.framing):
            raise ValueError("UDP has neither TLS nor framing, so leave out connection and framing")
        if not (self.connection or self.admits_anyone()):
            by_certificate = "name a listener Connection with a clientCaCertificate, or " * (
                self.protocol == "TCP"
            )
            raise ValueError(
                f"whoever reaches the port could send records; {by_certificate}set anonymous: true"
            )
        return self

    def admits_anyone(self) -> bool:
        """Whether its options say so, or keep it to this machine."""
        return self.anonymous or bool(self.host and is_loopback(self.host))

    def guarantee(self) -> Guarantee:
        return "BestEffort"

    def ports(self) -> list[Port]:
        return [Port(port=self.port, protocol=self.protocol)]

    def datasets(self, connections: Connections) -> list[Dataset]:
        return [Dataset(f"{self.protocol.lower()}://localhost:{self.port}", pod_local=True)]

    def open(self, context: Context) -> Origin:
        from headrace.stages.connectors.socket.origin import SocketOrigin

        return SocketOrigin(self, context)
