"""The options of a `listener` Connection, and those of every origin that listens."""

from collections.abc import Collection, Mapping
from ipaddress import ip_address

from pydantic import Field, field_validator

from headrace.api.model import ObjectName
from headrace.plugin.config import ConnectionConfig, Connections
from headrace.plugin.tls import Certificate
from headrace.stages.messages.config import ReadsMessages


class Listener(ConnectionConfig):
    """The keys of a port that an origin listens on. With the secrets certificate and key, it speaks TLS."""

    secret_options = ("token", "certificate", "key")

    client_ca_certificate: Certificate | None = Field(
        default=None, description="Admit only clients with a certificate from this authority, given as PEM."
    )

    def secrets_problem(self, given: Collection[str]) -> str | None:
        if ("key" in given or self.client_ca_certificate) and "certificate" not in given:
            return "the secret key and the option clientCaCertificate need the secret certificate"
        return None if given else "give the secret token, the secret certificate, or both"

    def address(self) -> str:
        return "listener://"


class Listens(ReadsMessages):
    port: int = Field(ge=1024, le=65535, description="The port to listen on.")
    host: str | None = Field(
        default=None, description="The IP address to listen on. By default all in a pod, and else 127.0.0.1."
    )
    connection: ObjectName | None = Field(default=None, description="A listener Connection.")

    @field_validator("host")
    @classmethod
    def _check_host(cls, host: str | None) -> str | None:
        return host and str(ip_address(host))

    def connections(self) -> Mapping[str, tuple[str, ...]]:
        return {self.connection: ("listener",)} if self.connection else {}

    def can_read_again(self) -> bool:
        return False

    def continuous(self) -> bool:
        return True

    def source(self, connections: Connections) -> str:
        """There is nothing to read again, so no change of port orphans anything."""
        return "listener"
