"""Reads the FullTable and Incremental tables of a stage when they are due. Each table is a split."""

import time
import uuid
from collections.abc import Iterator
from dataclasses import replace

from headrace.api.model import Json, seconds
from headrace.plugin.context import Context
from headrace.plugin.origin import Emission, Position
from headrace.plugin.tables import table_of, with_table
from headrace.stages.database.read.downstream import Downstream
from headrace.stages.database.read.incremental import IncrementalPass
from headrace.stages.database.read.source import TableSource, labelled, table_finished
from headrace.stages.database.read_options import DatabaseRead, SourceTable


def resumed(table: str, stored: Json, context: Context) -> dict[str, Json]:
    """A table's stored state, or an empty one if the Job has asked for the table to be synced anew."""
    state, token = stored or {}, context.reset_tables.get(table)
    return {"resync": token} if token not in (None, state.get("resync")) else state


def copy_table(
    source: TableSource,
    entry: SourceTable,
    stored: Json,
    config: DatabaseRead,
    context: Context,
    long_running: set[str],
) -> Iterator[Emission]:
    """One pass over a table that is not LogBased. It ends with a finished emission, if it has any.

    An origin keeps one `long_running` for all its passes: the transactions not worth waiting for again.
    """
    name = source.info.name
    state = resumed(name, stored, context)
    if entry.method == "Incremental":
        emissions = IncrementalPass(source, entry, state, context).emissions(long_running)
        # A row that is found by its own key never comes again.
        is_own_key = [*map(str.lower, source.info.keys)] == [str(entry.replication_key).lower()]
        if source.info.keys and not (is_own_key or config.reads_everything()):
            revised_at = None if config.states_read() else entry.replication_key
            emissions = (_as_updates(each, source.info.keys, revised_at) for each in emissions)
        # Only a load takes the rows that were deleted meanwhile out of the target.
        replaces = stored or state.get("resync") == context.feeds.reset_token
        if replaces and "replicationKey" not in state:
            emissions = _as_load(emissions, source, stored)
    elif is_due(name, entry, stored, config, context):
        if not source.enforces_keys and Downstream.of(context, source.info).trusts_keys:
            source.require_unique_keys()
        done = {"run": context.run_id, "loadedAt": int(time.time()), "resync": state.get("resync")}
        emissions = _as_load(_everything(source, Position({name: done})), source, stored)
    else:
        return
    is_news = not (config.follow and stored)
    for emission in emissions:
        is_news |= emission.records is not None
        yield emission
    if is_news:
        yield Emission(events=[table_finished(name)])


def is_due(table: str, entry: SourceTable, stored: Json, config: DatabaseRead, context: Context) -> bool:
    """Whether `copy_table` has anything to do."""
    if entry.method != "FullTable":
        return entry.method == "Incremental"
    state = resumed(table, stored, context)
    if state.get("run") != context.run_id:
        return True
    interval = config.reload_interval if config.follow else None
    return interval is not None and time.time() - state["loadedAt"] >= seconds(interval)


def _everything(source: TableSource, position: Position) -> Iterator[Emission]:
    for raw in source.select(source.where):
        yield from (Emission(labelled(batch, source.info)) for batch in source.records(raw))
    yield Emission(position=position)


def _as_updates(emission: Emission, keys: tuple[str, ...], revised_at: str | None) -> Emission:
    if emission.records is None or not (info := table_of(emission.records)):
        return emission
    info = info.but(updated_by=keys, revised_at=revised_at)
    return replace(emission, records=with_table(emission.records, info))


def _as_load(emissions: Iterator[Emission], source: TableSource, stored: Json) -> Iterator[Emission]:
    """Their records as one load that replaces the table, with no checkpoint before its end."""
    marks = {"load": uuid.uuid4().hex, "is_repeat": bool(stored)}
    info, position, is_empty = source.info.but(**marks), Position(), True
    for emission in emissions:
        position = position.then(emission.position)
        if emission.records is not None:
            is_empty = False
            own = table_of(emission.records) or info
            yield Emission(with_table(emission.records, own.but(**marks)), unfinished=True)
    yield Emission(labelled(source.records(None)[0], info) if is_empty else None, position=position)
