"""Who owns the rows that a Job wrote before owners were registered, or before it had a scope.

Release 0.1.0 registered no owners, so a Job with offsets or commits adopts the tables that it writes. Rows
from before a scope have none, and get that of their stage only if exactly one writer can have written them.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import pyarrow as pa

from headrace.plugin.config import OriginConfig
from headrace.plugin.context import Context
from headrace.sql.fields import find_field
from headrace.stages.database.owners import Action, Owner
from headrace.stages.database.read_options import DatabaseRead
from headrace.stages.database.write.dialect import Dialect, has_row
from headrace.stages.database.write.rows import scope_value
from headrace.stages.database.write.segment import Segment, history_of
from headrace.stages.database.write.target import ExistingTable
from headrace.stages.database.write.writer_table import Entry, WriterTable
from headrace.stages.database.write_options import DatabaseWrite, Placement
from headrace.stages.registry import config_of

_WAIT_SECONDS = 0.02


class Adoption:
    def __init__(self, config: DatabaseWrite, context: Context, dialect: Dialect) -> None:
        self._config = config
        self._context = context
        self._feeds = context.feeds
        self._dialect = dialect
        self._writers = WriterTable(dialect)

    def adopt(self, *, has_committed: bool) -> None:
        """Brings the Job's entries up to date, also on tables for which this run has no rows."""
        context = self._context
        visit = f"{context.owner} {context.job} {self._config.connection}"
        if not self._writers.of_table(visit):
            for stage in self._destinations if has_committed or self._feeds.resumed else ():
                self._register_earlier_tables(stage)
            self._writers.add(visit, Owner(job="", stage=""), "")
        if self._config.scope or any(each.scope for each in self._config.tables):
            for entry in self._writers.of_job(context.owner):
                self._scope_idle_table(entry)

    def is_current(self, target: str, owner: Owner) -> bool:
        """Whether the pipeline still writes as an earlier entry of its Job says."""
        placement = self._placement(owner.stage, owner.source, target)
        origins = self._feeds.origins.get(owner.stage, frozenset()).intersection(owner.origins)
        announced = map(self._context.catalog.tables_of, origins)
        is_read = any(not owner.source or each is None or owner.source in each for each in announced)
        return is_read and placement is not None and placement.owned_scope == owner.scope

    def is_dated(self, scope: Mapping[str, str]) -> bool:
        """Whether another run will have another scope."""
        of_run = [str(value) for name, value in self._context.parameters.items() if name.startswith("run.")]
        return any(each in value for each in of_run for value in scope.values())

    def extend_scope(
        self, segment: Segment, owner: Owner, table: ExistingTable, *, is_snapshot: bool
    ) -> bool:
        """Gives rows from before a scope that of the stage which now writes them.

        Returns False if that cannot be told, and the segment cannot be applied beside such rows.
        """
        jobs = {owner.job, *map(self._context.owner_named, self._config.take_over_from)}
        entries = self._writers.of_table(segment.target)
        older = [each for each in entries if _is_before(each.owner, owner)]
        own = [each for each in older if each.owner.job in jobs]
        if not (older or (table.is_own and not (entries and self._has_columns(table, owner)))):
            return True
        mine = [each for each in own if each.owner.reads_as(owner) or each.owner.job != owner.job]
        if not self._has_unscoped_rows(segment.target, table, owner):
            self._writers.remove(each for each in mine if each.history is None)
            for entry in (each for each in mine if each.history is not None):
                self._writers.change(entry, scope=owner.scope)
            return True
        is_needed = bool(segment.keys and table.is_own) or (segment.clears and bool(mine))
        is_mixed = any(
            each.owner.shares or (each not in own and each.owner.state == "Writing") for each in older
        )
        # The table of a Job that has run under release 0.1.0 only cannot be loaded again by itself.
        is_unknown = not own and (bool(entries) or (is_snapshot and not self._config.take_over_from))
        successor = None if is_mixed or is_unknown else self._sole_successor(segment, owner, own)
        if successor and (is_needed or not self.is_dated(successor.scope)):
            self._label(segment, table, successor.scope)
            for entry in own:
                self._writers.change(entry, stage=successor.stage, scope=successor.scope)
            return True
        for entry in mine if is_mixed and not is_needed else ():
            self._writers.change(entry, state="Left", shares=True)
        return not is_needed

    @cached_property
    def _destinations(self) -> dict[str, DatabaseWrite]:
        stages = self._feeds.stages
        type_ = stages[self._context.stage].type if self._context.stage in stages else None
        configs = {name: config_of(stage) for name, stage in stages.items() if stage.type == type_}
        return {name: each for name, each in configs.items() if isinstance(each, DatabaseWrite)}

    def _placement(self, stage: str, source: str, target: str) -> Placement | None:
        """If the stage writes that source into that table."""
        config = self._destinations.get(stage)
        if config is None or not (source or config.table):
            return None
        placement = config.placement(source or None)
        return placement if self._quoted(placement) == target else None

    def _schema(self, placement: Placement) -> str:
        return placement.schema or self._dialect.default_schema

    def _quoted(self, placement: Placement) -> str:
        return self._dialect.quote(self._schema(placement), placement.table)

    def _register_earlier_tables(self, stage: str) -> None:
        """A Job that has written here before owners were registered owns the tables that it writes."""
        config, context = self._destinations[stage], self._context
        for origin, source in (
            self._earlier_sources(stage) if config.connection == self._config.connection else ()
        ):
            placement = config.placement(source or None)
            target, table = (
                self._quoted(placement),
                self._dialect.find(self._schema(placement), placement.table),
            )
            is_resumed = origin in self._feeds.resumed
            owner = Owner(job=context.owner, stage=stage, origins=(origin,), source=source)
            if table and not any(each.owner.reads_as(owner) for each in self._writers.of_table(target)):
                is_keyed = config.mode != "Append" and (placement.keys or (source and table.primary_key))
                action: Action = "Merge" if config.mode == "Upsert" else "Upsert" if is_keyed else "Append"
                owner = owner.but(action=action, state="Writing" if is_resumed else "Left")
                self._writers.add(target, owner, history_of(context, "" if is_resumed else source))

    def _earlier_sources(self, stage: str) -> Iterator[tuple[str, str]]:
        for origin in sorted(self._feeds.origins[stage]):
            config = config_of(self._feeds.stages[origin])
            if origin in self._feeds.resumed or (
                isinstance(config, OriginConfig) and config.reads_everything()
            ):
                tables = self._announced(origin, waits=isinstance(config, DatabaseRead))
                yield from (
                    (origin, each) for each in tables or [""] if each or self._destinations[stage].table
                )

    def _announced(self, origin: str, *, waits: bool) -> list[str]:
        """An origin of tables announces them before it reads, on a thread of its own."""
        catalog = self._context.catalog
        while waits and catalog.tables_of(origin) is None and not self._context.stopping.wait(_WAIT_SECONDS):
            pass
        return sorted(catalog.tables_of(origin) or ())

    def _scope_idle_table(self, entry: Entry) -> None:
        stage, origins = self._context.stage, self._feeds.origins.get(self._context.stage, frozenset())
        placement = self._placement(stage, entry.owner.source, entry.target)
        if placement is None or self._feeds.resumed.isdisjoint(origins.intersection(entry.owner.origins)):
            return
        owner, schema = entry.owner.but(stage=stage, scope=placement.owned_scope), self._schema(placement)
        if _is_before(entry.owner, owner) and (table := self._dialect.find(schema, placement.table)):
            segment = Segment(
                target=entry.target, schema_name=schema, table=placement.table, source=owner.source
            )
            self.extend_scope(segment, owner, table, is_snapshot=False)

    def _sole_successor(self, segment: Segment, owner: Owner, older: Sequence[Entry]) -> Owner | None:
        """The one writer that takes all of these rows over, if there is one."""
        writing = [
            each.owner for each in older if each.owner.job == owner.job and each.owner.state == "Writing"
        ]
        successors = {each.stage: each for old in writing for each in self._successors(segment.target, old)}
        if len(successors) > 1:
            # One source now goes to several stages, and its load replaces the rows of each.
            is_reloaded = segment.clears and all(each.reads_as(owner) for each in writing)
            return owner if is_reloaded else None
        successor = next(iter(successors.values()), owner)
        return successor if successor.scope.keys() == owner.scope.keys() else None

    def _successors(self, target: str, old: Owner) -> list[Owner]:
        """The stages that write its source there. An origin that was renamed is known by its offsets."""
        placements = {stage: self._placement(stage, old.source, target) for stage in self._destinations}
        able = [old.but(stage=stage, scope=each.owned_scope) for stage, each in placements.items() if each]
        for origins in (old.origins, self._feeds.resumed):
            if fed := [each for each in able if not self._feeds.origins[each.stage].isdisjoint(origins)]:
                return fed
        return []

    @staticmethod
    def _has_columns(table: ExistingTable, owner: Owner) -> bool:
        return all(find_field(name, list(table.types)) for name in owner.scope)

    def _has_unscoped_rows(self, target: str, table: ExistingTable, owner: Owner) -> bool:
        columns = [find_field(name, list(table.types)) for name in owner.scope]
        tests = (f"{self._dialect.statements.quote(each)} IS NULL" if each else "TRUE" for each in columns)
        return has_row(self._dialect, target, " OR ".join(tests))

    def _label(self, segment: Segment, table: ExistingTable, scope: Mapping[str, str]) -> None:
        """It is no part of a commit: it adds and removes no row, and can be repeated."""
        dialect, sql = self._dialect, self._dialect.statements
        for name, value in self._config.placement(segment.source or None).scope:
            if not find_field(name, list(table.types)):
                wanted = dialect.types_for(pa.schema({name: scope_value(value).type}), None, ())
                dialect.add_column(segment.target, name, segment.columns.get(name) or wanted[name])
        columns = list((dialect.find(segment.schema_name, segment.table) or table).types)
        for name, text in scope.items():
            column = sql.quote(find_field(name, columns) or name)
            dialect.run(f"UPDATE {segment.target} SET {column} = {sql.literal(text)} WHERE {column} IS NULL")


def _is_before(old: Owner, new: Owner) -> bool:
    """Whether its rows may lack a value for some column of the new scope."""
    return old.state != "Lost" and old.overlaps(new) and not new.scope.keys() <= old.scope.keys()
