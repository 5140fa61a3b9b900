"""Folders of Spark streams, Iceberg and Hudi, which also hold files that are replaced or not committed."""

import json
import posixpath
import re
from collections.abc import Callable, Iterator
from urllib.parse import unquote

from headrace.api.errors import StageError
from headrace.stages.storage import paths
from headrace.stages.storage.interface import Storage, StoredFile

# All three put one in the name of each file, so other folders cost no further listing.
_UUID = re.compile(r"-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}[^/]*$")
_HUDI_FILE = re.compile(r"_\d+-\d+-\d+_\d+\.parquet$")
_BATCH = re.compile(r"(\d+)(\.compact)?")


class TableLogs:
    def __init__(self, storage: Storage, folder: str) -> None:
        self._storage = storage
        self._folder = folder
        # By a stream's folder: its log, and the names of the files that it has committed.
        self._streams: dict[str, tuple[list[StoredFile], set[str]]] = {}

    def committed(
        self, files: list[StoredFile], list_again: Callable[[], list[StoredFile]]
    ) -> list[StoredFile]:
        """Without those that a Spark stream has not committed. Raises for a table that cannot be read."""
        marked = [file.path for file in files if _UUID.search(file.path)]
        self._refuse_tables(marked)
        roots = {_root(path) for path in marked if posixpath.basename(path).startswith("part-")}
        has_moved = False
        for root in roots:
            log = self._listed(root, "_spark_metadata")
            if not log and not self._storage.is_folder(paths.join(root, "_spark_metadata")):
                self._streams.pop(root, None)
            elif root not in self._streams or log != self._streams[root][0]:
                self._streams[root], has_moved = (log, set(self._names(root, log))), True
        if not self._streams:
            return files
        # The last commit may be newer than the listing.
        return [file for file in (list_again() if has_moved else files) if self._is_committed(file.path)]

    def _is_committed(self, path: str) -> bool:
        stream = self._streams.get(_root(path))
        return stream is None or posixpath.basename(path) in stream[1]

    def _names(self, root: str, log: list[StoredFile]) -> Iterator[str]:
        """A compacted batch has all before it. The log's paths are those of the machine that wrote it."""
        found = ((_BATCH.fullmatch(posixpath.basename(file.path)), file.path) for file in log)
        batches = sorted((int(name[1]), bool(name[2]), path) for name, path in found if name)
        start = max((number for number, is_compact, _ in batches if is_compact), default=0)
        for path in (path for number, _, path in batches if number >= start):
            try:
                entries = [json.loads(line) for line in self._storage.read(path).splitlines()[1:] if line]
                yield from (unquote(posixpath.basename(entry["path"])) for entry in entries)
            except (ValueError, KeyError, TypeError):
                message = f"the Spark stream in '{root or '.'}' has a damaged log; restore '{path}'"
                raise StageError(message, reason="UnreadableTable") from None

    def _refuse_tables(self, marked: list[str]) -> None:
        for folder, is_hudi in {(_root(path), bool(_HUDI_FILE.search(path))) for path in marked}:
            parts = folder.split("/")
            for depth in range(len(parts) + 1):
                root = "/".join(parts[:depth])
                if is_hudi and self._listed(root, ".hoodie"):
                    raise _refusal("Hudi", root)
                if parts[depth : depth + 1] in (["data"], ["metadata"]) and any(
                    ".metadata.json" in file.path for file in self._listed(root, "metadata")
                ):
                    raise _refusal("Iceberg", root)

    def _listed(self, root: str, name: str) -> list[StoredFile]:
        try:
            return self._storage.list(paths.join(root, name), depth=0)
        except StageError as error:
            # A reader may have no rights above its own folder.
            is_inside = paths.join(root, "").startswith(paths.join(self._folder, ""))
            if is_inside or "denied" not in str(error).lower():
                raise
            return []


def _root(path: str) -> str:
    """The file's folder, without those of partitions."""
    folder = posixpath.dirname(path)
    while "=" in posixpath.basename(folder):
        folder = posixpath.dirname(folder)
    return folder


def _refusal(kind: str, root: str) -> StageError:
    return StageError(
        f"'{root or '.'}' is a table of {kind}, whose folder also keeps replaced and deleted rows. "
        "Export it as plain Parquet, and set path to that",
        reason="UnreadableTable",
    )
