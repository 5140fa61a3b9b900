"""The options of a `postgres` Connection, and of the stages that use one."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from headrace.api.installed import require_driver
from headrace.api.model import Duration, Json
from headrace.plugin.tls import is_exposed
from headrace.stages.database.options import DatabaseConnection, DatabaseExecute, Name
from headrace.stages.database.read_options import DatabaseRead
from headrace.stages.database.write_options import DatabaseWrite

if TYPE_CHECKING:
    from headrace.api.errors import StageError
    from headrace.plugin.context import Context, OpenConnection
    from headrace.plugin.destination import Destination
    from headrace.plugin.origin import Origin
    from headrace.plugin.probe import Check, Found
    from headrace.stages.connectors.postgres.slots import Slot

DEFAULT_SCHEMA = "public"
STAGING_SCHEMA = "_headrace"


def require_psycopg() -> None:
    require_driver("psycopg", "postgres")


class Postgres(DatabaseConnection):
    """One database of a PostgreSQL server, version 13 or later."""

    secret_options = ("password", "clientCertificate", "clientKey")

    host: str = Field(pattern=r"^[-._:A-Za-z0-9]+$", description="The server's name or address.")
    port: int = Field(default=5432, ge=1, le=65535, description="Its port.")
    database: Name = Field(description="The database.")
    user: Name = Field(description="The role to log in as.")
    ssl_mode: Literal["disable", "prefer", "require", "verify-ca", "verify-full"] | None = Field(
        default=None,
        description="As in libpq. By default verify-full with a caCertificate, or if a credential goes to "
        "another machine, and otherwise prefer.",
    )
    ca_certificate: str | None = Field(
        default=None, pattern="-----BEGIN CERTIFICATE-----", description="The authority to trust, as PEM."
    )
    connect_timeout: Duration = Field(default="10s", description="How long to wait for the server.")

    def address(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"postgres://{host.lower()}:{self.port}"

    def ssl_mode_with(self, given: Collection[str]) -> str:
        is_verified = self.ca_certificate or is_exposed([self.host], given)
        return self.ssl_mode or ("verify-full" if is_verified else "prefer")

    def implied_options(self, given: Collection[str]) -> dict[str, Json]:
        return {"sslMode": self.ssl_mode_with(given)}

    def qualified(self, table: str) -> str:
        return table if "." in table else f"{DEFAULT_SCHEMA}.{table}"

    def dataset(self, table: str) -> str:
        return f"{self.address()}/{self.database}.{self.qualified(table)}"

    def secrets_problem(self, given: Collection[str]) -> str | None:
        is_half = ("clientCertificate" in given) != ("clientKey" in given)
        return "give both clientCertificate and clientKey, or neither" if is_half else None

    def check(self, connection: OpenConnection) -> Iterable[Check]:
        require_psycopg()
        from headrace.stages.connectors.postgres.probe import check

        return check(connection)

    def discover(self, connection: OpenConnection, pattern: str | None) -> Iterable[Found]:
        require_psycopg()
        from headrace.stages.connectors.postgres.probe import discover

        return discover(connection, self.qualified(pattern or "*.*"))

    def slots(self, connection: OpenConnection, drop: str | None) -> list[Slot]:
        require_psycopg()
        from headrace.stages.connectors.postgres.probe import slots_after_dropping

        return slots_after_dropping(connection, drop)


class PostgresRead(DatabaseRead):
    """Reads PostgreSQL tables: whole, by a rising key, or from the write-ahead log."""

    connection_type = "postgres"

    publication: Name | None = Field(
        default=None, description="LogBased: a publication that someone else keeps. By default one is made."
    )
    visible_rows_only: bool = Field(
        default=False,
        description="FullTable and Incremental: read just the rows that row-level security shows this role.",
    )

    def open(self, context: Context) -> Origin:
        require_psycopg()
        from headrace.stages.connectors.postgres.read.origin import PostgresOrigin

        return PostgresOrigin(self, context)

    def problems(self, context: Context) -> Iterable[StageError]:
        require_psycopg()
        from headrace.stages.connectors.postgres.read.origin import problems_of

        return problems_of(self, context)


class PostgresWrite(DatabaseWrite):
    """Appends to, upserts into or replaces PostgreSQL tables, each record exactly once."""

    connection_type = "postgres"

    staging_schema: Name = Field(default=STAGING_SCHEMA, description="Where rows wait for their commit.")

    def open(self, context: Context) -> Destination:
        require_psycopg()
        from headrace.stages.connectors.postgres.write.destination import PostgresDestination

        return PostgresDestination(self, context)


class PostgresExecute(DatabaseExecute):
    """Runs SQL in PostgreSQL, for each record or after a run."""

    connection_type = "postgres"

    def open(self, context: Context) -> Destination:
        require_psycopg()
        from headrace.stages.connectors.postgres.execute import PostgresExecutor

        return PostgresExecutor(self, context)
