"""The folders that records go into, by `perTable` and `partitionBy`, and the files that a run replaces.

One value has one folder. A number's spelling follows its type, as in 19, 19.0 and 19.00, so a folder is
named by the shortest one, and any other is taken for the same.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from decimal import Decimal
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from headrace.api.errors import StageError
from headrace.plugin.batch import Batch
from headrace.plugin.tables import TABLE, table_of
from headrace.sql.text_columns import Renderer, is_number, plain
from headrace.stages.connectors.files.config import FilesWrite
from headrace.stages.storage import partitions, paths
from headrace.stages.storage.interface import Storage, StoredFile

LONGEST_NAME = 255
# Beyond such an exponent, only a DOUBLE holds the number.
_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?[0-3]?\d)?")
_LONGEST_NUMBER = 42
_MOST_REMEMBERED = 10_000


class Partitioner:
    """Folders are relative to the stage's own."""

    def __init__(self, config: FilesWrite, storage: Storage, renderer: Renderer) -> None:
        self._config = config
        self._storage = storage
        self._renderer = renderer
        # The places in a folder's path where a number has stood.
        self._numeric: set[int] = set()
        self._chosen: dict[str, str] = {}

    def split(self, batch: Batch) -> Iterator[tuple[str, Batch]]:
        """Each folder with its records, in their order. An absent field is NULL."""
        if not (self._config.per_table or self._config.partition_by):
            yield "", batch
            return
        columns = {
            name.lower(): column for name, column in zip(batch.column_names, batch.columns, strict=True)
        }

        def column_of(field: str) -> pa.Array:
            return plain(columns[field].combine_chunks()) if field in columns else pa.nulls(len(batch))

        names = [self._named(column_of(TABLE), _table_folder)] if self._config.per_table else []
        for field in self._config.partition_by:
            if is_number((column := column_of(field.lower())).type):
                self._numeric.add(len(names))
            names.append(self._named(column, partial(partitions.folder_name, field)))
        folders = pc.binary_join_element_wise(*names, "/").dictionary_encode()
        is_one = len(folders.dictionary) == 1
        ordered, start = batch if is_one else batch.take(pc.sort_indices(folders.indices)), 0
        counts = pc.value_counts(folders.indices).field("counts")
        for folder, count in zip(folders.dictionary.to_pylist(), counts.to_pylist(), strict=True):
            yield self._folder_for(folder), ordered.slice(start, count)
            start += count

    def has_short_names(self, batch: Batch) -> bool:
        """Whether it is plain, without splitting the batch, that no value is too long for a folder's name."""
        fields = {field.lower() for field in (*self._config.partition_by, *[TABLE] * self._config.per_table)}
        for name in (each for each in batch.column_names if each.lower() in fields):
            if (column := batch[name]).type == pa.string():
                longest = pc.max(pc.binary_length(column)).as_py() or 0
            elif pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type):
                longest = _LONGEST_NUMBER
            else:
                return False
            # An escape has three bytes.
            if 3 * (len(name.encode()) + max(longest, _LONGEST_NUMBER)) >= LONGEST_NAME:
                return False
        return True

    def emptied_by(self, batch: Batch) -> str | None:
        """The folder that a batch without records stands for, if any."""
        config, info = self._config, table_of(batch)
        table = None if info is None or info.relabelled else info
        if config.mode == "Replace" and not config.per_table:
            return ""
        if config.mode == "Replace":
            return _table_folder(table.name) if table else None
        is_by_table = [field.lower() for field in config.partition_by] == [TABLE] and not config.per_table
        if config.mode == "ReplacePartitions" and is_by_table and table and table.load:
            return partitions.folder_name(TABLE, table.name)
        return None

    def replaced(self, written: Collection[str]) -> list[StoredFile]:
        """The files in the folders that a run with these replaces, and in the partitions below them."""
        config, root = self._config, self._config.folder()
        depth = config.per_table + len(config.partition_by) * (config.mode == "ReplacePartitions")
        scopes = {tuple(folder.split("/")[:depth]) for folder in written} if depth else {()}
        wanted = set(map(self._canonical, scopes))
        # From the first name that has other spellings, all must be listed.
        escaped = (at for at, field in enumerate(config.partition_by, config.per_table) if field[0] == "_")
        sure = min([depth, *self._numeric, *escaped])
        tops = sorted({paths.normalise(paths.join(root, "/".join(scope[:sure]))) for scope in scopes})
        found = []
        for file in (file for top in tops for file in self._storage.list(top)):
            folders = paths.relative(file.path, root).split("/")[:-1]
            if all("=" in each for each in folders[depth:]) and self._canonical(folders[:depth]) in wanted:
                found.append(file)
        return found

    def _named(self, column: pa.Array, name: Callable[[str | None], str]) -> pa.Array:
        values = self._renderer.text(column).dictionary_encode(null_encoding="encode")
        return pa.array([name(value) for value in values.dictionary.to_pylist()]).take(values.indices)

    def _folder_for(self, spelled: str) -> str:
        """A folder that is there under the type's own spelling goes on being used."""
        if not self._numeric or any(len(name.encode()) > LONGEST_NAME for name in spelled.split("/")):
            return spelled
        shortest = "/".join(self._shortened(spelled.split("/")))
        if shortest != spelled and shortest not in self._chosen:
            if len(self._chosen) >= _MOST_REMEMBERED:
                self._chosen.clear()
            is_there = self._storage.is_folder(paths.join(self._config.folder(), spelled))
            self._chosen[shortest] = spelled if is_there else shortest
        return self._chosen.get(shortest, shortest)

    def _shortened(self, names: Iterable[str]) -> list[str]:
        return [_with_shortest_number(name) if at in self._numeric else name for at, name in enumerate(names)]

    def _canonical(self, names: Iterable[str]) -> tuple[str, ...]:
        # Release 0.1.0 escaped the underscore of metadata.
        return tuple(re.sub("^%5F(?=hr_[a-z_]+=)", "", name) for name in self._shortened(names))


def _table_folder(table: str | None) -> str:
    if not table:
        message = "perTable takes records of tables, and these have no _hr_table; leave perTable out"
        raise StageError(message, reason="NoTable")
    return partitions.visible_name(table)


def _with_shortest_number(name: str) -> str:
    key, _, value = name.partition("=")
    if not _NUMBER.fullmatch(value):
        return name
    digits = f"{Decimal(value) or Decimal(0):f}"
    return f"{key}={digits.rstrip('0').rstrip('.') if '.' in digits else digits}"
