"""Which files a replacing mode removes: the Job's own, and those of no Job in its format.

A file of another Job stops the run. Leaving it would not do, as its records would pass for part of the
result, and a Job that was only renamed would double its data.
"""

from collections.abc import Iterable, Iterator

from headrace.plugin.context import Context
from headrace.plugin.errors import StageError
from headrace.stages.files import partitions, paths
from headrace.stages.files.config import FilesWrite
from headrace.stages.files.storage import StoredFile
from headrace.stages.files.write.names import Author, author_of


class Replacing:
    def __init__(self, config: FilesWrite, context: Context, tag: str) -> None:
        self._config = config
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
                if self.is_data(path):
                    yield path, file.version
            elif self._is_own(author):
                yield path, None
            elif author.format == self._config.format:
                self._require_unclaimed(path, author)
                yield path, None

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

    def is_data(self, path: str) -> bool:
        """Whether the file would be removed, or stop the run."""
        if author := author_of(path):
            return self._is_own(author) or author.format == self._config.format
        return path.removesuffix(".gz").endswith(f".{self._config.format}")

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
