"""What `headrace check` and `headrace discover` say of a database."""

from collections.abc import Iterator
from contextlib import closing

from headrace.plugin.context import OpenConnection
from headrace.plugin.probe import Check, Found, FoundColumn
from headrace.stages.connectors.snowflake.catalog import SnowflakeCatalog
from headrace.stages.connectors.snowflake.quoting import folded
from headrace.stages.connectors.snowflake.session import Session
from headrace.stages.database.read_options import matches


def check(connection: OpenConnection) -> Iterator[Check]:
    with closing(Session(connection)) as session, session.explaining("ask the account"):
        (found,) = session.rows("SELECT CURRENT_VERSION() AS release, CURRENT_ROLE() AS acting")
        yield Check(name="connect", detail=f"Snowflake {found['release']}, as the role {found['acting']}")
        # This needs a warehouse, and so tries that too.
        schema = folded(session.config.schema_name)
        yield Check(
            name="read",
            detail=f"{len(SnowflakeCatalog(session).tables(schema))} tables and views in {schema}",
        )


def discover(connection: OpenConnection, pattern: str) -> Iterator[Found]:
    with closing(Session(connection)) as session, session.explaining("list the tables"):
        catalog = SnowflakeCatalog(session)
        for table in (each for each in catalog.tables_for([pattern]) if matches(pattern, each.name)):
            yield Found(
                name=table.name,
                kind="view" if table.is_view else "table",
                columns=[
                    FoundColumn(name=each["name"], type=each["type"], nullable=each["null?"] == "Y")
                    for each in catalog.columns(table)
                ],
                keys=list(catalog.primary_key(table)),
                rows=table.rows or None,
                methods=["FullTable", "Incremental"],
            )
