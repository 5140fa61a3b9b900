"""The options that stages which call a web service share."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import Field

from headrace.api.model import Duration, ObjectName
from headrace.plugin.config import Connections, Dataset, Options, StageConfig

QueryValue = str | int | bool
UrlPath = Annotated[str, Field(pattern=r"^[^?#\x00-\x1f]*$")]


class Retry(Options):
    limit: int = Field(default=5, ge=0, description="How many times a request is tried again.")
    backoff: Duration = Field(default="500ms", description="The first wait. Each is twice the last.")
    max_wait: Duration = Field(default="5m", description="The longest wait, also under Retry-After.")


class CallsHttp(StageConfig):
    connection: ObjectName = Field(description="An http Connection.")
    path: UrlPath = Field(
        default="", description="What follows the Connection's URL. It is escaped as needed."
    )
    query: dict[str, QueryValue] = Field(default={}, description="Query parameters. No secret belongs here.")
    retry: Retry = Field(default=Retry(), description="What happens on 408, 429, 5xx and a lost connection.")

    def connections(self) -> Mapping[str, tuple[str, ...]]:
        return {self.connection: ("http",)}

    def datasets(self, connections: Connections) -> list[Dataset]:
        address = connections[self.connection].address()
        # A URL that is a secret is known only by its Connection.
        address += self.connection * address.endswith("://")
        return [Dataset(f"{address}/{self.path.strip('/')}".removesuffix("/"), self.connection)]
