"""Stages rows in tables of their own, and publishes a checkpoint's worth in one transaction.

DDL commits by itself in Snowflake, so tables and columns are made just before the checkpoint.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from headrace.api.errors import StageError
from headrace.api.model import Json
from headrace.plugin.batch import Batch, Rejected
from headrace.plugin.context import Context
from headrace.plugin.tables import table_of
from headrace.stages.connectors.snowflake.config import SnowflakeWrite
from headrace.stages.connectors.snowflake.quoting import folded, quote
from headrace.stages.connectors.snowflake.session import Session
from headrace.stages.connectors.snowflake.write.commit_table import CommitTable
from headrace.stages.connectors.snowflake.write.dialect import SnowflakeDialect
from headrace.stages.connectors.snowflake.write.loading import Loader, SnowflakeEncoder, Spool
from headrace.stages.connectors.snowflake.write.types import Type
from headrace.stages.database.write.destination import StagedDestination
from headrace.stages.database.write.segment import REMOVES, SEQUENCE, Commit, Segment, absent_flag

_FLAG = Type("BOOLEAN")


class SnowflakeDestination(StagedDestination):
    def __init__(self, config: SnowflakeWrite, context: Context) -> None:
        self._config = config
        self._context = context
        self._session = Session(context.connections[config.connection])
        self._schema = folded(config.staging_schema)
        self._tables = SnowflakeDialect(self._session, self._schema)
        super().__init__(config, context, self._tables)
        self._commit_table = CommitTable(self._session, self._schema, self._tables, context)
        self._loader = Loader(self._session, config, context)
        self._encoder = SnowflakeEncoder()
        self._commit = Commit.empty(context)
        # By staging table, for what is not yet prepared.
        self._spools: dict[str, Spool] = {}

    def discard_abandoned(self) -> None:
        with self._session.explaining(f"set up the staging schema {self._schema}"):
            self.ownership.has_committed = self._commit_table.set_up()

    def write(self, batch: Batch) -> Sequence[Rejected]:
        info = table_of(batch)
        with self._session.explaining(
            f"stage rows for {self._config.placement(info.name if info else None)}"
        ):
            return super().write(batch)

    def prepare(self) -> Json:
        with self._session.explaining("prepare the commit"):
            return super().prepare()

    def commit(self, staged: Json) -> None:
        with self._session.explaining("commit"):
            self._commit_table.publish(Commit.model_validate(staged))

    def close(self) -> None:
        for spool in self._spools.values():
            spool.finish()
        # If the session is gone, the next engine drops them.
        with suppress(StageError), self._session.explaining("tidy up"):
            for table in self._spools if self._session.is_open else ():
                self._session.execute(f"DROP TABLE IF EXISTS {table}")
            if self._context.ephemeral and self._session.is_open:
                self._commit_table.remove()
        self._session.close()

    def create(self, segment: Segment) -> Segment:
        self._commit = self._commit.grown()
        name = self._commit.table(self._commit.last)
        table, names = quote(self._session.database, self._schema, name), self._tables.column_names(segment)
        types = {column: Type.of(type_) for column, type_ in segment.columns.items()}
        types |= {SEQUENCE: Type("NUMBER", 38), **dict.fromkeys(segment.flags, _FLAG)}
        columns = ", ".join(
            f"{quote(names.get(column, column))} {each.staged}" for column, each in types.items()
        )
        self._session.execute(f"CREATE TRANSIENT TABLE {table} ({columns})")
        self._spools[table] = Spool(table, types, self._context.scratch / f"{name}.parquet")
        return segment.but(staging=table)

    def load(self, segment: Segment, columns: Mapping[str, pa.Array]) -> dict[int, str]:
        spool, texts, reasons = self._spools[segment.staging], {}, dict[int, str]()
        required = self._tables.required(segment).union(segment.keys)
        for name, column in columns.items():
            texts[name], unfit = self._encoder.encode(column, spool.types[name])
            refuses = f"{segment.name} refuses the row: the column '{name}'"
            reasons |= dict.fromkeys(unfit, f"{refuses} ({segment.columns.get(name)}) cannot hold its value")
            if name in required:
                reasons |= dict.fromkeys(_nulls(segment, name, columns), f"{refuses} takes no NULL")
        rows = pa.table(texts)
        refused = pc.is_in(pa.arange(0, rows.num_rows), pa.array(list(reasons), pa.int64()))
        spool.add(rows.filter(pc.invert(refused)))
        if spool.is_full:
            self._loader.load(spool)
        return reasons

    def begin_dry_run(self, segment: Segment) -> None:
        pass

    def dry_run(self, segment: Segment, rows: range) -> dict[int, str]:
        """No table here has demands that `load` does not check."""
        return {}

    def end_dry_run(self) -> None:
        pass

    def flushed(self, segments: Sequence[Segment]) -> Sequence[Segment]:
        for segment in segments:
            self._loader.load(self._spools[segment.staging])
        return [_renamed(each, self._tables.column_names(each)) for each in segments]

    def seal(self, segments: Sequence[Segment]) -> Json:
        sealed = list(self.flushed(segments))
        for place, segment in enumerate(sealed):
            if set_aside := self._tables.make_ready(segment):
                sealed[:place] = [self._follow(each, segment.target, set_aside) for each in sealed[:place]]
                # A column that is set aside takes its values along.
                sealed[place] = segment.but(blanks=(*segment.blanks, *set_aside.values()))
        commit = self._commit
        self._commit_table.record(commit, sealed)
        self._commit, self._spools = commit.following(), {}
        return commit.dump()

    def _follow(self, earlier: Segment, target: str, set_aside: Mapping[str, str]) -> Segment:
        """Rows from before a change of type belong in the column that was set aside."""
        if earlier.target != target:
            return earlier
        for old in set_aside.keys() & earlier.columns.keys():
            self._session.execute(
                f"ALTER TABLE {earlier.staging} RENAME COLUMN {quote(old)} TO {quote(set_aside[old])}"
            )
        return _renamed(earlier, set_aside)


def _renamed(segment: Segment, names: Mapping[str, str]) -> Segment:
    return segment.but(
        columns={names.get(name, name): type_ for name, type_ in segment.columns.items()},
        keys=tuple(names.get(name, name) for name in segment.keys),
        scope={names.get(name, name): value for name, value in segment.scope.items()},
        absent=tuple(names.get(name, name) for name in segment.absent),
        blanks=tuple(names.get(name, name) for name in segment.blanks),
    )


def _nulls(segment: Segment, name: str, columns: Mapping[str, pa.Array]) -> list[int]:
    """A delete has only its keys, and what the log left out is not written."""
    nulls = columns[name].is_null()
    excuses = () if name in segment.keys else (REMOVES, absent_flag(list(segment.columns).index(name)))
    for flag in (columns[each] for each in excuses if each in columns):
        nulls = pc.and_(nulls, flag.is_null())
    rows: list[int] = pc.indices_nonzero(nulls).to_pylist()
    return rows
