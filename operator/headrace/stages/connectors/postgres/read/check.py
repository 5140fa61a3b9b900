"""What a run would say of a stage's tables, for `headrace check`. It reads no row, and changes nothing."""

from collections.abc import Iterator
from contextlib import closing

from headrace.api.errors import StageError
from headrace.plugin.context import Context
from headrace.stages.connectors.postgres.config import PostgresRead
from headrace.stages.connectors.postgres.failures import explaining
from headrace.stages.connectors.postgres.read.origin import choose_tables
from headrace.stages.connectors.postgres.read.publication import Publication
from headrace.stages.connectors.postgres.read.setup import require_logical_log
from headrace.stages.connectors.postgres.read.table import Reader
from headrace.stages.connectors.postgres.session import Session


def problems_of(config: PostgresRead, context: Context) -> Iterator[StageError]:
    with closing(Session(context.connections[config.connection])) as session, explaining("ask the server"):
        reader = Reader(session, context, visible_only=config.visible_rows_only)
        relations, logged = reader.catalog.relations(), {}
        for name, entry in choose_tables(config, reader, relations).items():
            if entry.method == "LogBased":
                logged[relations[name]] = entry
                continue
            try:
                with reader.snapshot(name, None if entry.query else relations[name]) as table:
                    list(reader.rows(name, entry, table).select("FALSE"))
            except StageError as error:
                session.run("ROLLBACK")
                yield error
        if logged:
            require_logical_log(session)
            publication = Publication(session, config.publication or "", own=not config.publication)
            if config.publication:
                publication.require()
            yield from publication.examine(reader.catalog, logged)[1].values()
