"""What the destinations behind an origin make of a row that comes again, or of a delete."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from headrace.api.plan import PlannedStage
from headrace.plugin.config import DestinationConfig, ProcessorConfig, StageConfig, operations_in
from headrace.plugin.context import Context
from headrace.plugin.contract import Write
from headrace.plugin.tables import TableInfo
from headrace.sql import relational
from headrace.sql.fields import fields_named
from headrace.sql.flow import ColumnFlow
from headrace.stages.database.write_options import DatabaseWrite
from headrace.stages.registry import config_of


@dataclass(frozen=True)
class Downstream:
    # These two hold only if they are proved for every way that the table's records take.
    # A row that is delivered again takes the place of the earlier one.
    upserts: bool = False
    # A delete that has only the table's keys removes the row.
    takes_deletes: bool = False
    # Whether any destination may have a use for such a delete.
    wants_deletes: bool = False
    # Whether any destination may merge rows because the table's keys say that they are one.
    trusts_keys: bool = False

    @classmethod
    def of(cls, context: Context, table: TableInfo) -> Self:
        ends = list(_ends(context.feeds.stages, context.stage, table.name, table.keys))
        below = (name for name, origins in context.feeds.origins.items() if context.stage in origins)
        configs = [config_of(context.feeds.stages[name]) for name in below]
        return cls(
            wants_deletes=bool(table.keys) and any(map(_may_upsert, configs)),
            trusts_keys=any(_trusts_keys(each, table.name) for each in configs),
            upserts=all(each.upserts for each in ends),
            takes_deletes=all(each.takes_deletes for each in ends),
        )


def _ends(
    stages: Mapping[str, PlannedStage], after: str, table: str, keys: tuple[str, ...]
) -> Iterator[Downstream]:
    for stage in stages.values():
        if not any(lane.stage == after and lane.carries_data for lane in stage.inputs):
            continue
        config = config_of(stage)
        if isinstance(config, DatabaseWrite):
            yield _at_table(config, table, keys)
        elif isinstance(config, ProcessorConfig) and _treats_records_alone(config):
            yield from _ends(stages, stage.name, table, _keys_after(config, keys))
        elif not _keeps_nothing(config, table):
            yield Downstream()


def _keeps_nothing(config: StageConfig, table: str) -> bool:
    """Whether it writes no column and acts on no record, so that one which comes again changes nothing."""
    if not isinstance(config, DestinationConfig) or config.ends_run():
        return False
    return config.table_write(table) == Write({}) and config.guarantee() == "ExactlyOnce"


def _may_upsert(config: StageConfig) -> bool:
    return isinstance(config, DatabaseWrite) and config.mode in (None, "Upsert")


def _trusts_keys(config: StageConfig, table: str) -> bool:
    if not isinstance(config, DatabaseWrite) or config.mode == "Append":
        return False
    return not (config.mode == "Upsert" and config.placement(table).keys)


def _at_table(config: DatabaseWrite, table: str, keys: tuple[str, ...]) -> Downstream:
    if not _may_upsert(config):
        return Downstream()
    matched = config.placement(table).keys or keys
    is_same = {name.lower() for name in matched} == {name.lower() for name in keys}
    return Downstream(bool(matched) or config.mode == "Upsert", bool(keys) and is_same)


def _treats_records_alone(config: ProcessorConfig) -> bool:
    return config.keys() is None and config.state_layout() is None and not config.needs_whole_run()


def _keys_after(config: StageConfig, keys: tuple[str, ...]) -> tuple[str, ...]:
    """The keys under the names that they leave a stage by, or none if they may not identify a row there."""
    flow = config.column_flow()
    if flow is None or (config.refuses_changelog() and not _adds_one_row(config)):
        return ()
    names = [_name_after(flow, key, keys) for key in keys]
    return tuple(filter(None, names)) if all(names) else ()


def _adds_one_row(config: StageConfig) -> bool:
    return any(not each.emits_each_match for each in operations_in(config, relational.Lookup))


def _name_after(flow: ColumnFlow, key: str, keys: tuple[str, ...]) -> str | None:
    for name in fields_named(key, flow.assigned):
        return name if all(fields_named(source, keys) for source in flow.assigned[name]) else None
    if flow.keeps_others and not fields_named(key, flow.dropped):
        return key
    return next((name for name in sorted(flow.copied) if fields_named(key, flow.assigned[name])), None)
