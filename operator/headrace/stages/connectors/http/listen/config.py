"""The options of `http.listen`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

from pydantic import Field, model_validator

from headrace.api.job import Guarantee, Port
from headrace.api.model import TimeLimit
from headrace.plugin.config import Connections, Dataset
from headrace.stages.connectors.listening.config import Listens
from headrace.stages.messages.config import Size

if TYPE_CHECKING:
    from headrace.plugin.context import Context
    from headrace.plugin.origin import Origin


class HttpListen(Listens):
    """Takes records by POST, and answers once the destinations have them."""

    attributes = {"headers": "JSON", "peer": "VARCHAR", "timestamp": "TIMESTAMPTZ"}

    port: int = Field(default=8080, ge=1024, le=65535, description="The port to listen on.")
    path: str = Field(default="/", pattern=r"^/[^?#\s]*$", description="The path to post to.")
    anonymous: bool = Field(default=False, description="Admit senders without a token or a certificate.")
    records_path: str | None = Field(
        default=None, min_length=1, description="json: where the array of records is, such as data.items."
    )
    max_body_size: Size = Field(default="4Mi", description="A larger body, once unpacked, gets 413.")
    max_requests_per_second: float = Field(
        default=1000, gt=0, description="For each instance. Further requests get 429."
    )
    timeout: TimeLimit = Field(
        default="1m", description="The longest wait for a body, and then for the destinations."
    )

    @model_validator(mode="after")
    def _check_listening(self) -> Self:
        if not (self.connection or self.anonymous):
            raise ValueError("name a listener Connection with a token, or set anonymous: true")
        if self.records_path and self.format != "json":
            raise ValueError("recordsPath needs format: json")
        return self

    def guarantee(self) -> Guarantee:
        return "AtLeastOnce"

    def ports(self) -> list[Port]:
        return [Port(port=self.port)]

    def datasets(self, connections: Connections) -> list[Dataset]:
        return [Dataset(f"http://localhost:{self.port}{self.path}".removesuffix("/"), pod_local=True)]

    def open(self, context: Context) -> Origin:
        from headrace.stages.connectors.http.listen.origin import ListenOrigin

        return ListenOrigin(self, context)
