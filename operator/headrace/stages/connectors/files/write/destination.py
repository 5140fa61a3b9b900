"""Writes batches into staged files, and hands them to the two-phase commit.

A file is written under a hidden name, and gets its real one only once the checkpoint is stored, so a reader
never sees records that may be written again. Each folder has one open file. Records for which no more files
can be open wait on the scratch disk, so that many partitions still get one file each.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from headrace.api.errors import StageError
from headrace.api.model import Json
from headrace.plugin.batch import METADATA, SOURCE, Batch, Rejected
from headrace.plugin.context import Context
from headrace.plugin.destination import Contents, Destination, refusing_odd_values
from headrace.plugin.events import Event
from headrace.plugin.tables import TABLE, Fields, table_of
from headrace.sql.steps import Step
from headrace.sql.text_columns import Renderer
from headrace.stages.connectors.files.config import FilesWrite
from headrace.stages.connectors.files.write.commit import RECEIPT, STAGED, Commit, commit, published
from headrace.stages.connectors.files.write.names import Names, author_of, merge_mark, with_merge_mark
from headrace.stages.connectors.files.write.overflow import Overflow
from headrace.stages.connectors.files.write.partitioning import LONGEST_NAME, Partitioner
from headrace.stages.connectors.files.write.replacing import Replacing
from headrace.stages.formats.avro.encoder import AvroEncoder
from headrace.stages.formats.csv.encoder import CsvEncoder
from headrace.stages.formats.encoder import Encoder, Sink, WriteOptions
from headrace.stages.formats.excel.encoder import ExcelEncoder
from headrace.stages.formats.fields import carried
from headrace.stages.formats.json.encoder import JsonArrayEncoder, JsonLinesEncoder
from headrace.stages.formats.parquet.encoder import ParquetEncoder
from headrace.stages.formats.text.encoder import PlainTextEncoder
from headrace.stages.formats.xml.encoder import XmlEncoder
from headrace.stages.storage import paths
from headrace.stages.storage.interface import StoredFile
from headrace.stages.storage.opening import open_storage

_MOST_OPEN_FILES = 512
_MOST_BUFFERED_BYTES = 64 << 20
_MOST_BYTES_AT_ONCE = 8 << 20
_MOST_GATHERED_BYTES = 32 << 20
_MOST_OVERFLOW_BYTES = 1 << 30
# So many files at each checkpoint are too many, if they are smaller than this.
_MANY_FILES, _USEFUL_BYTES = 16, 16 << 20

ENCODERS: dict[str, Callable[[Sink, pa.Schema, WriteOptions, Renderer], Encoder]] = {
    "jsonl": JsonLinesEncoder,
    "json": JsonArrayEncoder,
    "csv": CsvEncoder,
    "parquet": ParquetEncoder,
    "avro": AvroEncoder,
    "xml": XmlEncoder,
    "xlsx": ExcelEncoder,
    "text": PlainTextEncoder,
}


class _Place(NamedTuple):
    """What shares a file. Where a file has one set of columns, that is only records of one table."""

    folder: str
    table: str = ""


class FilesDestination(Destination):
    def __init__(self, config: FilesWrite, context: Context) -> None:
        self._config = config
        self._warn = context.warn
        connection = context.connections[config.connection] if config.connection else None
        self._storage = open_storage(connection, context.mounts)
        self._folder = config.folder()
        self._is_recoverable = not context.ephemeral
        self._names = Names(context)
        self._renderer = Renderer()
        self._encoding = WriteOptions(
            compression=config.compression,
            max_file_bytes=config.max_file_bytes(),
            delimiter=config.delimiter,
            header=config.header,
            escape_formulas=config.escape_formulas,
            byte_order_mark=config.byte_order_mark,
        )
        self._partitioner = Partitioner(config, self._storage, self._renderer)
        self._replacing = Replacing(config, context, self._storage, self._names.tag)
        # For each table, its fields so far with their latest types.
        self._fields: dict[str, dict[str, pa.DataType]] = {}
        self._open: dict[_Place, Encoder] = {}
        self._overflow = Overflow[_Place](context.scratch)
        # What has gone there stays in memory while an encoder holds another slice of its batch.
        self._pinned = 0
        # Each piece of a batch has a cost. Batches like one that fell into many are split together.
        self._scattering: pa.Schema | None = None
        self._gathered: list[Batch] = []
        self._gathered_bytes = 0
        self._staged: list[tuple[str, str]] = []
        # Folders that were given a batch without records, and its table.
        self._emptied: dict[str, str] = {}
        self._receipts: list[str] = []
        # Whether it was given rows that may be new versions of those in any partition.
        self._has_updates = False
        self._feeds, self._origins = context.feeds, context.feeds.origins.get(context.stage, ())
        # By folder that is to be replaced: the input files that its records came from.
        self._sources: dict[str, set[str]] = {}
        self._is_dated = any(each.is_dated for each in context.feeds.stages.values())

    def steps(self, fields: Fields) -> Sequence[Step]:
        return refusing_odd_values(fields) if self._config.format in ("parquet", "avro") else ()

    def write(self, batch: Batch) -> Sequence[Rejected]:
        is_alike = self._scattering is not None and batch.schema.equals(self._scattering, check_metadata=True)
        # Only a batch of which nothing will be refused can wait.
        if not (is_alike and batch.num_rows and self._partitioner.has_short_names(batch)):
            self._write_gathered()
            return self._distribute(batch)
        self._gathered.append(batch)
        self._gathered_bytes += batch.get_total_buffer_size()
        if self._gathered_bytes > _MOST_GATHERED_BYTES:
            self._write_gathered()
        return []

    def _write_gathered(self) -> None:
        gathered, self._gathered, self._gathered_bytes = self._gathered, [], 0
        if gathered:
            refused = self._distribute(pa.concat_tables(gathered))
            assert not refused

    def _distribute(self, batch: Batch) -> Sequence[Rejected]:
        if not batch.num_rows:
            if (folder := self._partitioner.emptied_by(batch)) is not None:
                self._emptied[folder] = self._note_fields(batch)
            return []
        if (source := table_of(batch)) and source.keys and not source.load:
            self._has_updates = True
        rejected, parts = [], list(self._partitioner.split(batch))
        self._scattering = None
        waiting: list[tuple[_Place, Batch]] = []
        # The parts have the same fields, so only a part of another table has anything new to note.
        noted: set[str] = set()
        for folder, records in parts:
            if (table := self._table_of(records)) not in noted:
                noted.add(self._note_fields(records))
            is_json = self._config.format in ("jsonl", "json")
            if not (self._fields[table] or is_json):
                return [Rejected(batch, "NoFields", "the record has no field left to write into a file")]
            if any(len(name.encode()) > LONGEST_NAME for name in folder.split("/")):
                rejected.append(Rejected(records, "PartitionTooLong", "a value is too long to name a folder"))
                continue
            self._note_sources(folder, records)
            # JSON keeps the changes of all tables in their order.
            place, shaped = _Place(folder, "" if is_json else table), _shaped(records, self._fields[table])
            if place in self._overflow or (place not in self._open and len(self._open) >= _MOST_OPEN_FILES):
                waiting.append((place, shaped))
            else:
                self._write(place, shaped)
        if waiting:
            self._pinned += self._overflow.add(waiting, batch)
        self._bound_buffers()
        self._scattering = batch.schema if len(parts) >= _MANY_FILES else None
        return rejected

    def _bound_buffers(self) -> None:
        if self._pinned + sum(encoder.buffered for encoder in self._open.values()) > _MOST_BUFFERED_BYTES:
            self._pinned = 0
            for encoder in self._open.values():
                encoder.flush()
        if self._overflow.size > _MOST_OVERFLOW_BYTES:
            self._write_overflow()

    def wants_more(self) -> bool:
        count = len(self._open) + len(self._overflow.places())
        size = sum(each.sink.size + each.buffered for each in self._open.values())
        size += self._overflow.size + self._gathered_bytes
        return count >= _MANY_FILES and size < count * min(_USEFUL_BYTES, self._config.max_file_bytes() // 4)

    def holds_output(self, first_epoch: int) -> bool:
        if self._config.mode != "Append":
            is_anywhere = (
                self._config.mode == "ReplacePartitions" and self._has_updates and not self._is_dated
            )
            files = self._storage.list(self._folder) if is_anywhere else self._replaced()
            return any(self._replacing.is_data(file) for file in files)
        return any(
            self._names.is_earlier(file.path, first_epoch) for file in self._storage.list(self._folder)
        )

    def splits_delivery(self) -> bool:
        marks = set(self._merge_marks().values())
        authors = (author_of(file.path) for file in self._replaced())
        return any(each and each.merged and each.merged not in marks for each in authors)

    def predecessor(self) -> str | None:
        files = self._storage.list(self._folder) if self._names.input_tag else ()
        return next(filter(None, (self._names.predecessor(file.path) for file in files)), None)

    def contents(self, table: str | None) -> Contents:
        has_files = self._storage.list(self._folder, depth=0) or self._storage.list(self._folder)
        return "Filled" if has_files else "Empty"

    def prepare(self) -> Json:
        self._write_gathered()
        if self._config.mode == "Replace" and not self._config.partition_by:
            # An empty result still tells its readers what the fields are.
            for folder in sorted(self._emptied.keys() - self._written()):
                if fields := self._fields[self._emptied[folder]]:
                    self._start(_Place(folder), pa.schema(fields))
                    self._finish(_Place(folder))
        for place in list(self._open):
            self._finish(place)
        self._write_overflow()
        replaced = [] if self._config.mode == "Append" else self._replaced()
        if self._config.mode == "ReplacePartitions":
            files = self._storage.list(self._folder)
            if self._staged:
                self._replacing.require_one_layout(files)
                self._replacing.require_same_date(replaced, self._names.input_tag)
            if self.gets_everything and not self._config.keep_other_partitions:
                self._replacing.require_none_left(files, set(replaced))
        if self._config.mode != "Append":
            marks, extension = self._merge_marks(), self._config.extension()
            self._staged = [
                (staged, with_merge_mark(name, marks[name.rpartition("/")[0]], extension))
                for staged, name in self._staged
            ]
        remove = list(self._replacing.removals(replaced))
        if not self._staged and not remove:
            return None
        receipt = self._names.hidden(RECEIPT) if self._is_recoverable else ""
        described = Commit(self._storage, self._folder, self._staged, remove, receipt).describe(self._names)
        # The first batch after this shows `wants_more` how many files there will be.
        self._staged, self._emptied, self._scattering = [], {}, None
        return described

    def commit(self, staged: Json) -> None:
        commit(self._storage, staged)
        if receipt := staged.get("receipt"):
            self._receipts.append(paths.join(staged["folder"], receipt))

    def forget_commits(self) -> None:
        while self._receipts:
            self._storage.delete(self._receipts.pop())

    def events(self, staged: Json) -> Sequence[Event]:
        return [Event("file-closed", path) for path in self.published_files(staged)]

    def published_files(self, staged: Json) -> Sequence[str]:
        return [paths.printable(path) for path in published(self._storage, staged)]

    def discard_abandoned(self) -> None:
        for file in self._storage.list(self._folder, depth=0, hidden=True):
            name = paths.relative(file.path, self._folder)
            if self._names.is_left_over(name, STAGED):
                self._storage.delete(file.path)
            elif self._names.is_left_over(name, RECEIPT):
                self._receipts.append(file.path)

    def close(self) -> None:
        for encoder in self._open.values():
            encoder.sink.abort()
        # What cannot be removed now is discarded by the next epoch.
        with suppress(StageError):
            for staged, _ in self._staged:
                self._storage.delete(paths.join(self._folder, staged))
        self._open, self._staged, self._gathered = {}, [], []
        with suppress(OSError):
            self._overflow.clear()

    def _table_of(self, batch: Batch) -> str:
        if info := table_of(batch):
            return info.name
        is_by_table = self._config.per_table or TABLE in map(str.lower, self._config.partition_by)
        has_table = is_by_table and batch.num_rows and TABLE in batch.column_names
        return str(batch[TABLE][0].as_py()) if has_table else ""

    def _note_fields(self, batch: Batch) -> str:
        """Returns the table. Its fields stay, or one that comes and goes would start a file each time."""
        table, keys = self._table_of(batch), {name.lower(): name for name in self._config.partition_by}
        unwanted = METADATA.difference(self._config.include_metadata)
        fields = self._fields[table] = carried(self._fields.get(table, {}), set(batch.column_names))
        for field in batch.schema:
            if keys.pop(field.name.lower(), None) or field.name in unwanted:
                continue
            if field.type != pa.null() or field.name not in fields:
                fields[field.name] = field.type
        for name in keys.values() if batch.num_rows else ():
            self._warn(f"some records have no field '{name}' to partition by, and count as NULL")
        return table

    def _write_overflow(self) -> None:
        for place in self._overflow.places():
            for batch in self._overflow.batches(place):
                self._write(place, batch)
            if place in self._open:
                self._finish(place)
        self._overflow.clear()

    def _write(self, place: _Place, batch: Batch) -> None:
        for piece in self._pieces(batch):
            self._append(place, piece)

    def _pieces(self, batch: Batch) -> Iterator[Batch]:
        """Slices that are small beside a file, as the size is checked between them."""
        most = min(_MOST_BYTES_AT_ONCE, self._config.max_file_bytes() // 16)
        rows = max(1, batch.num_rows * most // max(batch.nbytes, most))
        if rows == batch.num_rows:
            yield batch
        else:
            yield from (batch.slice(start, rows) for start in range(0, batch.num_rows, rows))

    def _append(self, place: _Place, batch: Batch) -> None:
        if place in self._open and not self._open[place].accepts(batch.schema):
            self._finish(place)
        if place not in self._open:
            self._start(place, batch.schema)
        encoder = self._open[place]
        encoder.write(batch)
        if encoder.sink.size >= self._config.max_file_bytes():
            self._finish(place)

    def _start(self, place: _Place, schema: pa.Schema) -> None:
        staged, extension = self._names.hidden(STAGED), self._config.extension()
        self._staged.append((staged, paths.join(place.folder, self._names.published(extension))))
        sink = Sink(self._storage.create(paths.join(self._folder, staged)), gzip=extension.endswith(".gz"))
        try:
            self._open[place] = ENCODERS[self._config.format](sink, schema, self._encoding, self._renderer)
        except StageError:
            sink.abort()
            raise

    def _finish(self, place: _Place) -> None:
        self._open[place].end()
        self._open[place].sink.finish()
        del self._open[place]

    def _written(self) -> set[str]:
        self._write_gathered()
        staged = {name.rpartition("/")[0] for _, name in self._staged}
        return staged | {place.folder for place in self._overflow.places()}

    def _note_sources(self, folder: str, records: Batch) -> None:
        if self._config.mode != "Append" and self._feeds.new_files and SOURCE in records.column_names:
            self._sources.setdefault(folder, set()).update(pc.unique(records[SOURCE]).to_pylist())

    def _merge_marks(self) -> dict[str, str | None]:
        """By folder. Records that do not name their file, as totals do not, may be of all that was read."""
        read = set[str]().union(*(self._feeds.new_files.get(name, ()) for name in self._origins))
        of_all = merge_mark(read)
        named = {folder: self._sources.get(folder, set()) & read for folder in self._written()}
        return {folder: merge_mark(files) if files else of_all for folder, files in named.items()}

    def _replaced(self) -> list[StoredFile]:
        return self._partitioner.replaced(self._written().union(self._emptied))


def _shaped(batch: Batch, fields: Mapping[str, pa.DataType]) -> Batch:
    if not fields:
        return batch.select([])
    present = {field.name for field in batch.schema if field.type != pa.null()}
    return pa.table(
        {
            name: batch[name] if name in present else pa.nulls(batch.num_rows, kind)
            for name, kind in fields.items()
        }
    )
