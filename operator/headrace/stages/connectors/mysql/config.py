"""The Connection type `mysql` and its stages. They serve MySQL and MariaDB alike."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from pydantic import Field

from headrace.api.installed import require_driver
from headrace.api.model import TimeLimit
from headrace.plugin.tls import OptionalTls
from headrace.stages.database.options import DatabaseConnection, DatabaseExecute, Name
from headrace.stages.database.read_options import DatabaseRead
from headrace.stages.database.write_options import DatabaseWrite

if TYPE_CHECKING:
    from headrace.plugin.context import Context, OpenConnection
    from headrace.plugin.destination import Destination
    from headrace.plugin.origin import Origin
    from headrace.plugin.probe import Check, Found


class MySql(OptionalTls, DatabaseConnection):
    """A MySQL or MariaDB server."""

    secret_options = ("password", "clientCertificate", "clientKey")

    host: Name = Field(description="The server's name or address.")
    port: int = Field(default=3306, ge=1, le=65535, description="Its port.")
    database: Name = Field(description="Where a table is, if its name does not say.")
    user: Name = Field(description="Whom to log in as.")
    connect_timeout: TimeLimit = Field(default="10s", description="How long to wait for the server.")

    def hosts(self) -> list[str]:
        return [self.host]

    def address(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"mysql://{host.lower()}:{self.port}"

    def dataset(self, table: str) -> str:
        return f"{self.address()}/{self.qualified(table)}"

    def qualified(self, table: str) -> str:
        return table if "." in table else f"{self.database}.{table}"

    def secrets_problem(self, given: Collection[str]) -> str | None:
        return self.tls_problem(given)

    def check(self, connection: OpenConnection) -> Iterable[Check]:
        _require_driver()
        from headrace.stages.connectors.mysql.probe import check

        return check(connection)

    def discover(self, connection: OpenConnection, pattern: str | None) -> Iterable[Found]:
        _require_driver()
        from headrace.stages.connectors.mysql.probe import discover

        return discover(connection, self.qualified(pattern or "*"))


class MySqlRead(DatabaseRead):
    """Reads tables or a query from MySQL or MariaDB: whole, by a rising key, or from the binary log."""

    connection_type = "mysql"

    use_gtid: bool = Field(
        default=False, description="LogBased: resume by GTID, which holds on any server of the same cluster."
    )

    def open(self, context: Context) -> Origin:
        _require_driver()
        from headrace.stages.connectors.mysql.read.origin import MySqlOrigin

        return MySqlOrigin(self, context)


class MySqlWrite(DatabaseWrite):
    """Appends to, upserts into or replaces tables in MySQL or MariaDB, exactly once."""

    connection_type = "mysql"
    # A schema is a database here. On the source's own server, that default would overwrite the source.
    keeps_source_schema = False

    def open(self, context: Context) -> Destination:
        _require_driver()
        from headrace.stages.connectors.mysql.write.destination import MySqlDestination

        return MySqlDestination(self, context)


class MySqlExecute(DatabaseExecute):
    """Runs statements in MySQL or MariaDB, for each record or after the run."""

    connection_type = "mysql"

    def open(self, context: Context) -> Destination:
        _require_driver()
        from headrace.stages.connectors.mysql.execute import MySqlExecutor

        return MySqlExecutor(self, context)


def _require_driver() -> None:
    require_driver("pymysql", "mysql")
