"""The files that a path selects, and the way into each."""

import posixpath
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO

from headrace.api.errors import StageError
from headrace.stages.connectors.files.read import rotation
from headrace.stages.connectors.files.read.input_file import FilesReading, InputFile
from headrace.stages.connectors.files.read.table_formats import DeltaLog, TableLogs
from headrace.stages.connectors.files.read.text_file import TextFile
from headrace.stages.connectors.files.read.text_stream import TextStream
from headrace.stages.connectors.files.write.names import author_of
from headrace.stages.formats.compression import Unpacked
from headrace.stages.storage import partitions, paths
from headrace.stages.storage.disk import explained
from headrace.stages.storage.interface import Storage, StoredFile

_ROTATION_SUFFIX = re.compile(rf"[-.][-_0-9]+{paths.COMPRESSED}?$")
_COMPARED_BYTES = 64 << 10


class FileSource:
    def __init__(self, storage: Storage, reading: FilesReading) -> None:
        self.storage = storage
        self._reading = reading
        self._config = reading.config
        self._path = paths.normalise(self._config.location())
        self._selection = self._config.selection()
        self._delta = DeltaLog(storage, self._selection.folder)
        self._tables = TableLogs(storage, self._selection.folder)

    def selected(self, rotated_since: float | None) -> list[StoredFile]:
        """What the path selects, and what rotation has made of those files since that time."""
        after = self._config.modified_after

        def listing() -> list[StoredFile]:
            files = (
                each for each in self._listed(rotated_since) if self._is_matched(each.path, rotated_since)
            )
            return [file for file in files if after is None or file.modified > after.timestamp()]

        chosen = listing()
        if any(self.format_of(file.path) == "parquet" for file in chosen) and self._names_many():
            chosen = self._delta.current(chosen, listing, reads_all=self._config.read == "All")
        if self._names_many():
            chosen = self._tables.committed(chosen, listing)
        if rotated_since is None or self._config.follow:
            return chosen
        return [file for file in chosen if not self._is_stray(file)]

    def refuse_a_part(self, selected: list[StoredFile]) -> None:
        """A glob that fits only one of the layouts in which a stage has written would read only a part."""

        def layout(file: StoredFile) -> tuple[str, int, str] | None:
            author, name = author_of(file.path), file.path.rpartition("/")[2]
            return (
                (author.tag, file.path.count("/"), name.rpartition("_")[2].partition(".")[2])
                if author
                else None
            )

        read = set(filter(None, map(layout, selected))) if paths.has_wildcard(self._path) else set()
        tags, after = {tag for tag, *_ in read}, self._config.modified_after
        for file in self.storage.list(self._selection.folder) if read else ():
            is_wanted = (after is None or file.modified > after.timestamp()) and self._is_matched(file.path)
            if is_wanted and (found := layout(file)) and found[0] in tags and found not in read:
                raise StageError(
                    f"'{self._config.path}' leaves out files that the same stage wrote in another layout, "
                    f"such as '{paths.printable(file.path.rpartition('/')[2])}'. To read them too, make path "
                    "the folder and leave format out. To do without them, move them or set modifiedAfter",
                    reason="MixedLayouts",
                )

    def _names_many(self) -> bool:
        return self._selection.pattern is None or paths.has_wildcard(self._path)

    def _is_stray(self, file: StoredFile) -> bool:
        """Whether it only has the name of a rotation, as a backup of a file that is still there has."""
        live = _ROTATION_SUFFIX.sub("", file.path)
        if live == file.path or self.selects(file.path):
            return False
        if not self.can_rotate(file.path):
            return True
        with suppress(FileNotFoundError):
            return self.is_copy(file.path, live, may_be_cut=False)
        return False

    def is_copy(self, path: str, of: str, *, may_be_cut: bool) -> bool:
        """Whether it has nothing but the start of the other file. Raises FileNotFoundError."""
        with (
            explained("read", paths.printable(path)),
            self.storage.open(of) as original,
            self.storage.open(path) as stored,
        ):
            copy, source = Unpacked(stored), Unpacked(original)
            while data := copy.read(_COMPARED_BYTES):
                if data != source.read(len(data)):
                    return False
            return may_be_cut or not copy.damage

    def is_empty_folder(self) -> bool:
        """The top of a volume does not count: it is empty too while nothing is mounted there."""
        return bool(self._path) and self.storage.is_folder(self._path) and not self.storage.list(self._path)

    def _is_matched(self, path: str, rotated_since: float | None = None) -> bool:
        names = [path] if rotated_since is None else [path, _ROTATION_SUFFIX.sub("", path)]
        return self._config.match is None or any(map(self._config.match.search, names))

    def _listed(self, rotated_since: float | None) -> list[StoredFile]:
        folder, pattern = self._selection.folder, self._selection.pattern
        if self.storage.is_folder(self._path):
            return [file for file in self.storage.list(self._path) if self._has_format(file)]
        literal = []
        if pattern is None or not paths.has_wildcard(self._path):
            if rotated_since is None or not self._config.follow:
                literal = self._literal()
            if rotated_since is None or not (self._config.follow or self.can_rotate(self._path)):
                return literal
            folder, pattern = posixpath.split(self._path)
        depth = None if "**" in pattern else pattern.count("/")
        files = self.storage.list(folder, depth=depth, hidden=any(map(paths.is_hidden, pattern.split("/"))))
        chosen = [file for file in files if _is_chosen(file, folder, pattern, rotated_since)]
        # `report[1].csv` is a name, if a file has it. A file called `*.csv` is an accident.
        if "[" in pattern and {"*", "?"}.isdisjoint(pattern) and self._path in (each.path for each in chosen):
            chosen = [
                each for each in chosen if self._path in (each.path, _ROTATION_SUFFIX.sub("", each.path))
            ]
        named = {file.path for file in literal}
        return [*literal, *(file for file in chosen if file.path not in named and self._has_format(file))]

    def partition_values(self, path: str) -> dict[str, str | None]:
        return partitions.values_in(paths.printable(paths.relative(path, self._selection.folder)))

    def selects(self, path: str) -> bool:
        """Whether a file of this name would be listed."""
        folder, pattern = self._selection.folder, self._selection.pattern or "**"
        is_inside = path.startswith(paths.join(folder, ""))
        is_listed = path == self._path or (is_inside and paths.matches(pattern, paths.relative(path, folder)))
        return is_listed and self._is_matched(path)

    def is_unwritten(self, file: StoredFile) -> bool:
        """Only a file of lines can be whole and yet have no bytes."""
        return not file.size and self.format_of(file.path) not in ("jsonl", "csv", "text")

    def can_rotate(self, path: str) -> bool:
        return self.storage.files_can_grow and self.format_of(path) in ("jsonl", "csv", "text")

    @contextmanager
    def open(self, file: StoredFile) -> Iterator[tuple[int, InputFile]]:
        """The file's key, and the file. Raises FileNotFoundError if it has gone."""
        format_ = self.format_of(file.path)
        on_disk = self.storage.files_can_grow
        with explained("read", paths.printable(file.path)), self.storage.open(file.path) as handle:
            identity = rotation.identity(handle.fileno()) if on_disk else 0
            if format_ in ("parquet", "avro", "xml", "xlsx"):
                with ExitStack() as cleanup:
                    whole = self._whole_file(handle, file, cleanup)
                    whole.identity = identity
                    yield path_key(file.path), whole
                return
            text = TextStream(handle, self._config.encoding, can_change=on_disk)
            opened = TextFile(text, file, format_ or "jsonl", self._reading)
            opened.identity = identity
            yield opened.first_line_key() if self.can_rotate(file.path) else path_key(file.path), opened

    def _whole_file(self, handle: BinaryIO, file: StoredFile, cleanup: ExitStack) -> InputFile:
        from headrace.stages.connectors.files.read.converted import ConvertedFile
        from headrace.stages.connectors.files.read.parquet_file import AvroFile, ParquetFile

        format_ = self.format_of(file.path)
        if format_ in ("xml", "xlsx"):
            return ConvertedFile(handle, file, self._reading, cleanup, is_xml=format_ == "xml")
        kind = AvroFile if format_ == "avro" else ParquetFile
        return kind(handle, file, self._reading, is_remote=not self.storage.files_can_grow)

    def format_of(self, path: str) -> paths.Format | None:
        return self._config.format or paths.format_of(path) or paths.format_of(self._path)

    def _has_format(self, file: StoredFile) -> bool:
        if self.format_of(file.path) is None:
            self._reading.warn(
                f"skipped '{paths.printable(file.path)}': its extension tells no format; set format"
            )
        return self.format_of(file.path) is not None

    def _literal(self) -> list[StoredFile]:
        file = self.storage.stat(self._path)
        if file and self.format_of(file.path) is None:
            message = f"the extension of '{self._path}' tells no format; set format, such as to csv or text"
            raise StageError(message, reason="UnknownFormat")
        if file is None and not self._config.follow:
            place = f" in Connection '{self._config.connection}'" if self._config.connection else ""
            message = f"there is no file or folder '{self._path}'{place}"
            raise StageError(message, reason="PathNotFound", retryable=True)
        return [file] if file else []


def path_key(path: str) -> int:
    return zlib.crc32(paths.printable(path).encode())


def _is_chosen(file: StoredFile, folder: str, pattern: str, rotated_since: float | None) -> bool:
    relative = paths.relative(file.path, folder)
    if paths.matches(pattern, relative):
        return True
    is_recent = rotated_since is not None and file.modified >= rotated_since
    return is_recent and paths.matches(pattern, _ROTATION_SUFFIX.sub("", relative))
