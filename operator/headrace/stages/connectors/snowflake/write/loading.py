"""Gets rows into a staging table: as text in Parquet files, through a stage, by COPY.

Snowflake takes seconds to try a file, so halving would be far too slow a way to find a row that it refuses.
What fits a column is therefore decided here, and COPY must load every row that it is given.
"""

import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from headrace import sql
from headrace.api.errors import StageError
from headrace.plugin.batch import Batch
from headrace.plugin.context import Context
from headrace.sql.casts import strict_cast
from headrace.stages.connectors.snowflake.config import SnowflakeWrite
from headrace.stages.connectors.snowflake.quoting import folded, literal, parts_of, quote
from headrace.stages.connectors.snowflake.session import Session
from headrace.stages.connectors.snowflake.write.types import SEMI_STRUCTURED, Type, type_for
from headrace.stages.database.write.encoding import TextEncoder
from headrace.stages.storage.interface import Storage
from headrace.stages.storage.opening import open_storage

_FILE_BYTES = 128 << 20

_LONGEST = 1 << 24
_IN_DUCKDB = {
    "BOOLEAN": "BOOLEAN",
    "FLOAT": "DOUBLE",
    "BINARY": "BLOB",
    "DATE": "DATE",
    "TIME": "TIME",
    "TIMESTAMP_NTZ": "TIMESTAMP",
    **dict.fromkeys(["TIMESTAMP_TZ", "TIMESTAMP_LTZ"], "TIMESTAMP WITH TIME ZONE"),
    **dict.fromkeys(SEMI_STRUCTURED, "JSON"),
}
# These leave out infinity, years BC and beyond 9999, and the time 24:00.
_SHAPES = {
    "DATE": r"^\d{4}-\d\d-\d\d$",
    "TIME": r"^([01]\d|2[0-3]):",
    **dict.fromkeys(["TIMESTAMP_NTZ", "TIMESTAMP_TZ", "TIMESTAMP_LTZ"], r"^\d{4}-\d\d-\d\dT\d"),
    "OBJECT": r"^\s*\{",
    "ARRAY": r"^\s*\[",
}


class Spool:
    """The rows for one staging table that are still on the engine's disk."""

    def __init__(self, table: str, types: Mapping[str, Type], path: Path) -> None:
        self.table = table
        self.types = types
        self.path = path
        self.rows = 0
        # Numbered, so that no name has to survive the trip.
        self._schema = pa.schema({f"c{place}": pa.string() for place in range(len(types))})
        self._writer: pq.ParquetWriter | None = None

    @property
    def is_full(self) -> bool:
        return bool(self.rows) and self.path.stat().st_size >= _FILE_BYTES

    def add(self, texts: Batch) -> None:
        columns = [
            texts[name] if name in texts.column_names else pa.nulls(texts.num_rows, pa.string())
            for name in self.types
        ]
        self._writer = self._writer or pq.ParquetWriter(self.path, self._schema, write_statistics=False)
        self._writer.write_table(pa.table(columns, schema=self._schema))
        self.rows += texts.num_rows

    def finish(self) -> None:
        if self._writer:
            self._writer.close()
            self._writer = None


class Loader:
    def __init__(self, session: Session, config: SnowflakeWrite, context: Context) -> None:
        self._session = session
        self._config = config
        self._stage = config.stage and self._qualified(config.stage)
        self._bucket: Storage | None = None
        if config.external:
            self._bucket = open_storage(context.connections[config.external.connection], context.mounts)

    def load(self, spool: Spool) -> None:
        spool.finish()
        if spool.rows:
            values = [each.from_text(f"$1:c{at}::VARCHAR") for at, each in enumerate(spool.types.values())]
            named = self._config.file_format
            file_format = f"FORMAT_NAME = {literal(self._qualified(named))}" if named else "TYPE = PARQUET"
            with self._uploaded(spool.path) as place:
                results = self._session.rows(
                    f"COPY INTO {spool.table} FROM (SELECT {', '.join(values)} FROM {place}) "
                    f"FILE_FORMAT = ({file_format}) ON_ERROR = ABORT_STATEMENT FORCE = TRUE"
                    + " PURGE = TRUE"
                    * (not self._bucket)
                )
            # To Snowflake, finding no file is a success.
            if (loaded := sum(each.get("rows_loaded", 0) for each in results)) != spool.rows:
                message = (
                    f"COPY loaded {loaded} of {spool.rows} rows; check that external is where the stage is"
                )
                raise StageError(message, reason="SnowflakeFailed", retryable=True)
        spool.path.unlink(missing_ok=True)
        spool.rows = 0

    @contextmanager
    def _uploaded(self, file: Path) -> Iterator[str]:
        """Gives a folder of the stage that holds only this file. COPY takes any path for a prefix."""
        folder = f"headrace/{file.stem}"
        place = f"@{self._stage or self._make_stage()}/{folder}/"
        if not (self._bucket and self._config.external):
            source = literal(f"file://{file.absolute()}")
            self._session.execute(f"PUT {source} {place} AUTO_COMPRESS = FALSE OVERWRITE = TRUE")
            yield place
            return
        folder = str(PurePosixPath(self._config.external.path.strip("/"), folder))
        path = f"{folder}/{file.name}"
        upload = self._bucket.create(path)
        try:
            with file.open("rb") as content:
                while piece := content.read(1 << 20):
                    upload.write(piece)
            upload.finish()
        except BaseException:
            upload.abort()
            raise
        try:
            yield place
        finally:
            self._bucket.delete(path)
            self._bucket.prune(folder)

    def _qualified(self, name: str) -> str:
        """Making a schema changes the session's own."""
        return quote(*parts_of(self._session.config.qualified(name)))

    def _make_stage(self) -> str:
        """It goes with the session, so a killed engine leaves no file in it."""
        self._stage = quote(folded(self._config.staging_schema), f"FILES_{uuid.uuid4().hex.upper()}")
        self._session.execute(f"CREATE TEMPORARY STAGE {self._stage}")
        return self._stage


class SnowflakeEncoder(TextEncoder):
    def encode(self, column: pa.Array, type_: Type) -> tuple[pa.Array, list[int]]:
        """The texts, and the rows whose value the type cannot hold exactly."""
        if column.null_count == len(column):
            return pa.nulls(len(column), pa.string()), []
        values = self._converted(column, type_)
        texts = self._renderer.text(values)
        unfit = pc.and_(column.is_valid(), texts.is_null())
        for fault in _faults(values, texts, type_):
            unfit = pc.or_(unfit, fault.fill_null(False))
        return texts, pc.indices_nonzero(unfit).to_pylist()

    def _converted(self, column: pa.Array, type_: Type) -> pa.Array:
        is_number = type_.family == "NUMBER"
        target = f"DECIMAL({type_.size},{type_.scale})" if is_number else _IN_DUCKDB.get(type_.family)
        if target is None or type_for(column.type) == type_.staged:
            return column
        if type_for(column.type) == "VARCHAR":
            column = self._renderer.text(column)
        relation = self._duckdb.from_arrow(pa.table({"x": column}))
        cast = strict_cast("x", str(relation.types[0]), target)
        return sql.fetch(relation.project(f"{cast} AS x"))["x"].combine_chunks()


def _faults(values: pa.Array, texts: pa.Array, type_: Type) -> Iterator[pa.Array]:
    if shape := _SHAPES.get(type_.family):
        yield pc.invert(pc.match_substring_regex(texts, shape))
    if type_.family == "BINARY":
        yield pc.greater(pc.binary_length(values), type_.size or _LONGEST // 2)
    if type_.family in ("VARCHAR", *SEMI_STRUCTURED):
        yield pc.greater(pc.utf8_length(texts), type_.size or _LONGEST)
        yield pc.greater(pc.binary_length(texts), max(type_.size or 0, _LONGEST))
