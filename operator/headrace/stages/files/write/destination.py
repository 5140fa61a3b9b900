"""Writes batches into staged files, and hands them to the two-phase commit."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import pyarrow as pa

from headrace.api.model import Json
from headrace.plugin.batch import METADATA, Batch, Rejected
from headrace.plugin.context import Context
from headrace.plugin.destination import Destination
from headrace.plugin.errors import StageError
from headrace.plugin.events import Event
from headrace.plugin.steps import Fields, Step, refusing_odd_values
from headrace.plugin.text import Renderer
from headrace.stages.files import paths
from headrace.stages.files.config import FilesWrite
from headrace.stages.files.storage import open_storage
from headrace.stages.files.write.commit import Commit, Names, commit, published, replaced
from headrace.stages.files.write.encoders import Csv, Encoder, JsonArray, JsonLines, Parquet, Sink
from headrace.stages.files.write.partitioning import by_folder
from headrace.stages.files.write.row_encoders import Avro, Excel, Text, Xml

_MOST_OPEN_FILES = 512
_MOST_BUFFERED_BYTES = 64 << 20
_MOST_BYTES_AT_ONCE = 8 << 20
_LONGEST_FOLDER_NAME = 255

ENCODERS: dict[str, Callable[[Sink, pa.Schema, FilesWrite, Renderer], Encoder]] = {
    "jsonl": JsonLines,
    "json": JsonArray,
    "csv": Csv,
    "parquet": Parquet,
    "avro": Avro,
    "xml": Xml,
    "xlsx": Excel,
    "text": Text,
}


class FilesDestination(Destination):
    def __init__(self, config: FilesWrite, context: Context) -> None:
        self._config = config
        self._warn = context.warn
        connection = context.connections[config.connection] if config.connection else None
        self._storage = open_storage(connection, context.mounts)
        self._folder = config.folder()
        self._names = Names(context.writer, context.stage)
        self._renderer = Renderer()
        # Every field so far, with its latest type.
        self._fields: dict[str, pa.DataType] = {}
        # By partition, the longest unused first.
        self._open: dict[str, Encoder] = {}
        self._staged: list[tuple[str, str]] = []

    def steps(self, fields: Fields) -> Sequence[Step]:
        return refusing_odd_values(fields) if self._config.format in ("parquet", "avro") else ()

    def write(self, batch: Batch) -> Sequence[Rejected]:
        self._note_fields(batch)
        if not batch.num_rows:
            return []
        if not self._fields and self._config.format not in ("jsonl", "json"):
            return [Rejected(batch, "NoFields", "the record has no field left to write into a file")]
        rejected = []
        for partition, records in by_folder(batch, self._config.partition_by, self._renderer):
            if any(len(name.encode()) > _LONGEST_FOLDER_NAME for name in partition.split("/")):
                rejected.append(Rejected(records, "PartitionTooLong", "a value is too long to name a folder"))
                continue
            for piece in self._pieces(self._shaped(records)):
                self._append(partition, piece)
        if sum(encoder.buffered for encoder in self._open.values()) > _MOST_BUFFERED_BYTES:
            for encoder in self._open.values():
                encoder.flush()
        return rejected

    def holds_output(self, first_epoch: int) -> bool:
        if self._config.mode != "Append":
            return bool(self._outdated())
        return any(
            self._names.is_earlier(file.path, first_epoch) for file in self._storage.list(self._folder)
        )

    def prepare(self) -> Json:
        if (
            self._config.mode == "Replace"
            and self._fields
            and not (self._staged or self._config.partition_by)
        ):
            # An empty result still tells its readers what the fields are.
            self._start("", pa.schema(self._fields))
        for partition in list(self._open):
            self._finish(partition)
        remove = self._outdated()
        if not self._staged and not remove:
            return None
        described = Commit(self._folder, self._staged, remove).describe(self._storage, self._names)
        self._staged = []
        return described

    def commit(self, staged: Json) -> None:
        commit(self._storage, staged)

    def events(self, staged: Json) -> Sequence[Event]:
        return [Event("file-closed", paths.printable(path)) for path in published(self._storage, staged)]

    def discard_abandoned(self) -> None:
        for file in self._storage.list(self._folder, depth=0, hidden=True):
            if self._names.is_abandoned(paths.relative(file.path, self._folder)):
                self._storage.delete(file.path)

    def close(self) -> None:
        for encoder in self._open.values():
            encoder.sink.abort()
        # What cannot be removed now is discarded by the next epoch.
        with suppress(StageError):
            for staged, _ in self._staged:
                self._storage.delete(paths.join(self._folder, staged))
        self._open, self._staged = {}, []

    def _note_fields(self, batch: Batch) -> None:
        keys = {name.lower(): name for name in self._config.partition_by}
        unwanted = METADATA.difference(self._config.include_metadata)
        for field in batch.schema:
            if keys.pop(field.name.lower(), None) or field.name in unwanted:
                continue
            if field.type != pa.null() or field.name not in self._fields:
                self._fields[field.name] = field.type
        for name in keys.values() if batch.num_rows else ():
            self._warn(f"some records have no field '{name}' to partition by, and count as NULL")

    def _shaped(self, batch: Batch) -> Batch:
        """With every field so far, so that one which comes and goes does not start a file each time."""
        if not self._fields:
            return batch.select([])
        present = {field.name for field in batch.schema if field.type != pa.null()}
        return pa.table(
            {
                name: batch[name] if name in present else pa.nulls(batch.num_rows, kind)
                for name, kind in self._fields.items()
            }
        )

    def _pieces(self, batch: Batch) -> Iterator[Batch]:
        """Slices that are small beside a file, as the size is checked between them."""
        most = min(_MOST_BYTES_AT_ONCE, self._config.max_file_bytes() // 16)
        rows = max(1, batch.num_rows * most // max(batch.nbytes, most))
        if rows == batch.num_rows:
            yield batch
        else:
            yield from (batch.slice(start, rows) for start in range(0, batch.num_rows, rows))

    def _append(self, partition: str, batch: Batch) -> None:
        if partition in self._open and not self._open[partition].accepts(batch.schema):
            self._finish(partition)
        if partition not in self._open:
            self._start(partition, batch.schema)
        encoder = self._open[partition] = self._open.pop(partition)
        encoder.write(batch)
        if encoder.sink.size >= self._config.max_file_bytes():
            self._finish(partition)

    def _start(self, partition: str, schema: pa.Schema) -> None:
        if len(self._open) >= _MOST_OPEN_FILES:
            self._finish(next(iter(self._open)))
        staged, extension = self._names.staged(), self._config.extension()
        self._staged.append((staged, paths.join(partition, self._names.published(extension))))
        sink = Sink(self._storage.create(paths.join(self._folder, staged)), gzip=extension.endswith(".gz"))
        try:
            self._open[partition] = ENCODERS[self._config.format](sink, schema, self._config, self._renderer)
        except StageError:
            sink.abort()
            raise

    def _finish(self, partition: str) -> None:
        self._open[partition].end()
        self._open[partition].sink.finish()
        del self._open[partition]

    def _outdated(self) -> list[tuple[str, str | None]]:
        if self._config.mode == "Append":
            return []
        folders = {""}
        if self._config.mode == "ReplacePartitions":
            folders = {name.rpartition("/")[0] for _, name in self._staged}
        tops = [paths.normalise(paths.join(self._folder, folder)) for folder in sorted(folders)]
        files = [file for top in tops for file in self._storage.list(top)]
        return replaced(files, self._folder, self._config.format)
