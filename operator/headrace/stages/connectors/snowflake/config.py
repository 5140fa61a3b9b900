"""The options of a `snowflake` Connection, `snowflake.read` and `snowflake.write`."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import Field, model_validator

from headrace.api.installed import require_driver
from headrace.api.model import ObjectName, TimeLimit
from headrace.plugin.config import Options
from headrace.plugin.tls import AllowPlainHttp, plain_http_problem
from headrace.stages.connectors.snowflake.quoting import folded, parts_of
from headrace.stages.database.options import DatabaseConnection, Name
from headrace.stages.database.read_options import DatabaseRead
from headrace.stages.database.write_options import DatabaseWrite

if TYPE_CHECKING:
    from headrace.plugin.context import Context, OpenConnection
    from headrace.plugin.destination import Destination
    from headrace.plugin.origin import Origin
    from headrace.plugin.probe import Check, Found

_PLAIN = r"[A-Za-z_][A-Za-z0-9_$]*"
ObjectPath = Annotated[str, Field(pattern=rf"^{_PLAIN}(\.{_PLAIN}){{0,2}}$")]
_LOGINS = ("password", "privateKey", "token")


def _require_connector() -> None:
    # The second cannot be looked for without the first.
    require_driver("snowflake", "snowflake")
    require_driver("snowflake.connector", "snowflake")


class Snowflake(DatabaseConnection):
    """One database of a Snowflake account. The login is a privateKey, a password, or an OAuth token."""

    secret_options = (*_LOGINS, "privateKeyPassphrase")

    account: str = Field(pattern=r"^[-._A-Za-z0-9]+$", description="Its identifier, such as acme-prod.")
    user: Name = Field(description="Who logs in.")
    database: Name = Field(description="The database.")
    schema_name: Name = Field(default="PUBLIC", alias="schema", description="For names that have none.")
    warehouse: Name | None = Field(default=None, description="By default the user's.")
    role: Name | None = Field(default=None, description="By default the user's.")
    endpoint: str | None = Field(
        default=None,
        pattern=r"^https?://[-._A-Za-z0-9]+(:[0-9]{1,5})?/?$",
        description="A URL in place of the account's own, as for a private link.",
    )
    allow_plain_http: AllowPlainHttp = False
    check_revocation: bool = Field(default=True, description="Whether certificates are checked by OCSP.")
    connect_timeout: TimeLimit = Field(default="30s", description="How long a login may take.")
    timeout: TimeLimit = Field(default="2h", description="How long a statement may take, with its retries.")

    def secrets_problem(self, given: Collection[str]) -> str | None:
        if sum(each in given for each in _LOGINS) != 1:
            return "give one of the secrets privateKey, password and token"
        if "privateKeyPassphrase" in given and "privateKey" not in given:
            return "the secret privateKeyPassphrase needs the secret privateKey"
        return plain_http_problem("endpoint", self.endpoint, is_allowed=self.allow_plain_http)

    def address(self) -> str:
        return f"snowflake://{self.account.lower()}"

    def qualified(self, table: str) -> str:
        parts = parts_of(table)
        return ".".join(parts if len(parts) > 1 else [folded(self.schema_name), *parts])

    def dataset(self, table: str) -> str:
        return f"{self.address()}/{folded(self.database)}.{self.qualified(table)}"

    def check(self, connection: OpenConnection) -> Iterable[Check]:
        _require_connector()
        from headrace.stages.connectors.snowflake.probe import check

        return check(connection)

    def discover(self, connection: OpenConnection, pattern: str | None) -> Iterable[Found]:
        _require_connector()
        from headrace.stages.connectors.snowflake.probe import discover

        return discover(connection, self.qualified(pattern or "*.*"))


class SnowflakeRead(DatabaseRead):
    """Reads Snowflake tables or a query: whole, or by a rising key."""

    connection_type = "snowflake"

    @model_validator(mode="after")
    def _check_methods(self) -> Self:
        if self.changelog():
            raise ValueError("Snowflake has no log to read; use FullTable or Incremental")
        return self

    def open(self, context: Context) -> Origin:
        _require_connector()
        from headrace.stages.connectors.snowflake.origin import SnowflakeOrigin

        return SnowflakeOrigin(self, context)


class StageFolder(Options):
    connection: ObjectName = Field(description="An s3 Connection, or a volume that holds the bucket.")
    path: str = Field(default="", description="The folder that the stage's URL points to.")


class SnowflakeWrite(DatabaseWrite):
    """Appends to, merges into or replaces Snowflake tables through a stage, each record exactly once."""

    connection_type = "snowflake"

    stage: ObjectPath | None = Field(default=None, description="By default a temporary one is made.")
    external: StageFolder | None = Field(default=None, description="For an external stage: where it is.")
    file_format: ObjectPath | None = Field(default=None, description="A file format of the type PARQUET.")
    staging_schema: str = Field(
        default="_HEADRACE", pattern=rf"^{_PLAIN}$", description="Where rows wait for their commit."
    )

    @model_validator(mode="after")
    def _check_loading(self) -> Self:
        if self.external and not self.stage:
            raise ValueError("external needs the name of the stage")
        if self.indexes or any(each.indexes for each in self.tables):
            raise ValueError("Snowflake's tables have no indexes")
        return self

    def connections(self) -> Mapping[str, tuple[str, ...]]:
        files = {self.external.connection: ("s3", "volume")} if self.external else {}
        return {**files, **super().connections()}

    def open(self, context: Context) -> Destination:
        _require_connector()
        from headrace.stages.connectors.snowflake.write.destination import SnowflakeDestination

        return SnowflakeDestination(self, context)
