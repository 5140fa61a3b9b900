"""Which files a replacing mode removes: the Job's own, and data of no Job in its format, but never its input.

A file of another Job stops the run. Leaving it would not do, as its records would pass for part of the
result, and a Job that was only renamed would double its data.
"""

import posixpath
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from headrace.api.errors import StageError
from headrace.plugin.context import Context
from headrace.plugin.tables import TABLE
from headrace.stages.connectors.files.config import FilesWrite
from headrace.stages.connectors.files.write.names import Author, author_of, reads_by_date
from headrace.stages.storage import partitions, paths
from headrace.stages.storage.disk import explained
from headrace.stages.storage.interface import Storage, StoredFile

# How a file of records begins. A JSON object by itself is a schema or the like, and any text may be a note.
_BEGINNINGS = {
    "jsonl": b"{",
    "json": b"[",
    "csv": b"",
    "parquet": b"PAR1",
    "avro": b"Obj",
    "xml": b"<",
    "xlsx": b"PK",
}
_BEGINNING_BYTES = 256


class Replacing:
    def __init__(self, config: FilesWrite, context: Context, storage: Storage, tag: str) -> None:
        self._config = config
        self._context = context
        self._storage = storage
        self._tag = tag
        self._namespace, _, self._job = context.owner.partition("/")
        self._owners = {context.owner, *map(context.owner_named, config.take_over_from)}
        # A backfill or a run without state has a Checkpoint, and so a tag, that none before it had.
        self._keeps_its_tag = not context.ephemeral and context.job == self._job

    def removals(self, files: Iterable[StoredFile]) -> Iterator[tuple[str, str | None]]:
        """Each path within the folder, with its version if someone might use its name again."""
        for file in files:
            path = paths.relative(file.path, self._config.folder())
            if (author := author_of(path)) is None:
                if self.is_data(file):
                    yield path, file.version
            elif self.is_data(file):
                self._require_unread(file)
                if not self._is_own(author):
                    self._require_unclaimed(path, author)
                yield path, None

    def require_none_left(self, files: Iterable[StoredFile], replaced: Collection[StoredFile]) -> None:
        """A run that reads everything has no record for these partitions. Theirs may now be in others."""
        config, context = self._config, self._context
        # A table that the run does not deliver says nothing of its records.
        keys = [*[TABLE] * config.per_table, *map(str.lower, config.partition_by)]
        depth = keys.index(TABLE) + 1 if TABLE in keys else 0

        def table_of(file: StoredFile) -> tuple[str, ...]:
            return tuple(paths.relative(file.path, config.folder()).split("/")[:depth])

        tables = set(map(table_of, replaced)) if depth else {()}
        # Without state, runs of one Job are known to be alike only if nothing can be passed to them.
        owner = context.owner if context.ephemeral and not context.parameters else ""
        for file in files:
            author = author_of(file.path)
            is_own = author is not None and (author.tag == self._tag or author.owner == owner)
            is_left = is_own and file not in replaced and table_of(file) in tables
            if is_left and self._is_laid_out(paths.relative(file.path, config.folder())):
                message = (
                    f"the input no longer has a record for a partition that an earlier run wrote in "
                    f"'{config.path}', so records that were removed or corrected would stay there. To remove "
                    "such partitions, set mode: Replace. If they are to outlive their input, set "
                    "keepOtherPartitions: true"
                )
                raise StageError(message, reason="PartitionsLeft")

    def require_same_date(self, replaced: Iterable[StoredFile], input_tag: str) -> None:
        """A late record among one date's files must not take the place of all that another date gave."""
        context = self._context
        origins = (
            context.feeds.stages[name] for name in sorted(context.feeds.origins.get(context.stage, ()))
        )
        dated = [
            each.name
            for each in origins
            if reads_by_date(each, context.parameters) and each.config.get("read") != "New"
        ]
        for author in map(author_of, (file.path for file in replaced)) if dated else ():
            if author and self._is_own(author) and author.input_tag not in (None, input_tag):
                message = (
                    f"a partition of '{self._config.path}' holds records from the files of another date, and "
                    "would lose them. To keep both, append: leave out mode, and any read: All. If each "
                    f"date's files have all records of their partitions, state read: New on '{dated[0]}'"
                )
                raise StageError(message, reason="OnlyNewRecords")

    def require_one_layout(self, files: Iterable[StoredFile]) -> None:
        """Files from before an edit of `partitionBy` are in no partition that a run replaces."""
        for file in files:
            path = paths.relative(file.path, self._config.folder())
            author, folders = author_of(path), path.split("/")[self._config.per_table : -1]
            is_own = author is not None and author.tag == self._tag
            if is_own and all("=" in each for each in folders) and not self._is_laid_out(path):
                message = (
                    f"'{self._config.path}' holds files that this stage wrote with another partitionBy, and "
                    "their records would stay beside the new ones. Give it a new path, or run it once with "
                    "mode: Replace and read: All"
                )
                raise StageError(message, reason="PartitionsChanged")

    def is_data(self, file: StoredFile) -> bool:
        """Whether the file would be removed, or stop the run."""
        if author := author_of(file.path):
            return self._is_own(author) or author.format == self._config.format
        name, format_ = posixpath.basename(file.path).removesuffix(".gz"), self._config.format
        if (
            not name.endswith(f".{format_}")
            or format_ not in _BEGINNINGS
            or name.upper().startswith("README")
        ):
            return False
        if self._readers_of(file):
            return False
        if file.path.endswith(".gz"):
            return True
        with (
            suppress(FileNotFoundError),
            explained("read", paths.printable(file.path)),
            self._storage.open(file.path) as handle,
        ):
            start = handle.read(_BEGINNING_BYTES).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")
            return start.startswith(_BEGINNINGS[format_])
        return False

    def _readers_of(self, file: StoredFile) -> set[str]:
        address = self._storage.address(file.path)
        return {stage for stage, read in self._context.feeds.files.copy().items() if address in read}

    def _require_unread(self, file: StoredFile) -> None:
        """A lookup may go by the last result. An origin would pass it on, to be there once more each run."""
        if origins := self._readers_of(file) & self._context.feeds.origins.get(self._context.stage, set()):
            message = (
                f"mode {self._config.mode} would remove files from '{self._config.path}' that "
                f"'{min(origins)}' reads. Write to a path outside its input"
            )
            raise StageError(message, reason="ReadsOwnOutput")

    def _is_own(self, author: Author) -> bool:
        return author.owner in self._owners or (author.owner is None and author.tag == self._tag)

    def _require_unclaimed(self, path: str, author: Author) -> None:
        if author.owner:
            job = author.owner.removeprefix(f"{self._namespace}/")
            whose, remedy = f"the Job '{job}' wrote", f"If this Job succeeds it, add takeOverFrom: [{job}]"
        elif self._config.take_over_from or (not self._keeps_its_tag and self._is_laid_out(path)):
            return
        else:
            whose = "another Job or stage wrote under release 0.1.0"
            remedy = f"If it is this Job's own, add takeOverFrom: [{self._job}]"
        # A partition's name is a value of the records.
        message = (
            f"mode {self._config.mode} would remove '{path.rpartition('/')[2]}' from "
            f"'{self._config.path}', which {whose}. Give each its own path. {remedy}"
        )
        raise StageError(message, reason="TablesCollide")

    def _is_laid_out(self, path: str) -> bool:
        """Whether it lies where this stage would put a file."""
        found = [partitions.key_of(field).lower() for field in partitions.fields_in(path)]
        return found == [partitions.key_of(field).lower() for field in self._config.partition_by]
