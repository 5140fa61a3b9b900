"""Reads all of a finite origin for another stage, as a lookup needs. No offset is kept or moved."""

import threading
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import pyarrow as pa

from headrace import sql
from headrace.api.errors import StageError
from headrace.api.plan import MAIN
from headrace.engines.evaluation.chain import Chain, Link
from headrace.plugin.batch import SOURCE, Batch, numbered
from headrace.plugin.config import OriginConfig
from headrace.plugin.context import Context
from headrace.plugin.origin import Position
from headrace.plugin.tables import SourceTables
from headrace.stages.connectors.files.config import FilesRead


def read_all(config: OriginConfig, context: Context) -> Iterator[Batch]:
    # Every instance needs every row, and an engine that is draining needs them too.
    alone = replace(
        context,
        writer=replace(context.writer, instance=0, instances=1),
        stopping=threading.Event(),
        catalog=SourceTables(),
        ephemeral=True,
    )
    with (
        sql.connect(context.parameters) as connection,
        closing(config.open(alone)) as origin,
        closing(origin.read(Position())) as emissions,
    ):
        chain = Chain([Link(context.stage, origin.steps)], connection)
        found_input = has_rows = False
        for emission in emissions:
            found_input |= bool(emission.position.splits) or emission.records is not None
            for each in emission.unparsed:
                raise _bad_row(each.position, each.message)
            if emission.records is None:
                continue
            if not emission.records.num_rows:
                # It still says what the columns are.
                yield emission.records
                continue
            has_rows = True
            result = chain.evaluate(numbered(emission.records))
            for _, rejected in result.rejected:
                known = SOURCE in rejected.records.column_names
                raise _bad_row(rejected.records[SOURCE][0].as_py() if known else "a row", rejected.message)
            yield result.lanes[MAIN]
    if isinstance(config, FilesRead) and not found_input:
        message = f"no file to look in matches '{config.path}'. Correct the path, or deliver the file"
        raise StageError(message, reason="LookupFindsNoFile", retryable=True)
    if not has_rows and (names := alone.catalog.fields.get(context.stage)):
        chosen = [each.name for each in config.declared_columns() or ()] or names
        yield pa.table(dict.fromkeys(chosen, pa.nulls(0)))


def _bad_row(position: str, message: str) -> StageError:
    """Going on without the row would give wrong answers, and no error record could say which."""
    return StageError(f"cannot read the rows to look in: {position}: {message}", reason="BadRecord")
