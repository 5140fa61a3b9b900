"""The options of a `kinesis` Connection and `kinesis.read`."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from contextlib import closing
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from pydantic import Field

from headrace.api.installed import require_driver
from headrace.api.model import ObjectName, TimeLimit
from headrace.plugin.config import Connections, Dataset
from headrace.plugin.probe import Check, Found
from headrace.plugin.tls import AllowPlainHttp, TlsClient, plain_http_problem
from headrace.stages.messages.config import ReadsLog

if TYPE_CHECKING:
    from headrace.plugin.context import Context, OpenConnection
    from headrace.plugin.origin import Origin


class Kinesis(TlsClient):
    """The Kinesis streams of one account in one region. Without keys, the pod's own identity is used."""

    secret_options = ("accessKeyId", "secretAccessKey", "sessionToken")

    region: str = Field(pattern=r"^[-a-z0-9]+$", description="Such as eu-north-1.")
    endpoint: str | None = Field(
        default=None, pattern=r"^https?://[^\s@/?#]+/?$", description="A URL in place of the region's own."
    )
    allow_plain_http: AllowPlainHttp = False

    def secrets_problem(self, given: Collection[str]) -> str | None:
        if given and not {"accessKeyId", "secretAccessKey"}.issubset(given):
            return "give both the secrets accessKeyId and secretAccessKey, or none"
        return plain_http_problem("endpoint", self.endpoint, is_allowed=self.allow_plain_http)

    def check(self, connection: OpenConnection) -> Iterable[Check]:
        return [Check(name="connect", detail=f"{len(self.discover(connection, None))} streams are visible")]

    def discover(self, connection: OpenConnection, pattern: str | None) -> list[Found]:
        require_driver("boto3", "kinesis")
        from headrace.stages.connectors.kinesis.client import Client

        with closing(Client(connection)) as client:
            names = client.streams()
        return [Found(name=name, kind="stream") for name in names if fnmatchcase(name, pattern or "*")]

    def address(self) -> str:
        return f"kinesis://{self.region}"

    def site(self) -> str | None:
        return self.endpoint if self.endpoint and ".amazonaws.com" not in self.endpoint else None


class KinesisRead(ReadsLog):
    """Reads a stream. Its place in each shard is in the Checkpoint, and instances share out the shards."""

    attributes = {"key": "VARCHAR", "timestamp": "TIMESTAMPTZ", "shard": "VARCHAR", "sequence": "VARCHAR"}

    connection: ObjectName = Field(description="A kinesis Connection.")
    stream: str = Field(pattern=r"^[-._A-Za-z0-9]+$", max_length=128, description="The stream.")
    poll_interval: TimeLimit = Field(default="1s", description="How often follow asks a quiet shard.")

    def connections(self) -> Mapping[str, tuple[str, ...]]:
        return {self.connection: ("kinesis",)}

    def datasets(self, connections: Connections) -> list[Dataset]:
        return [Dataset(f"{connections[self.connection].address()}/{self.stream}", self.connection)]

    def open(self, context: Context) -> Origin:
        require_driver("boto3", "kinesis")
        from headrace.stages.connectors.kinesis.origin import KinesisOrigin

        return KinesisOrigin(self, context)
