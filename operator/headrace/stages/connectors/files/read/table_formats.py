"""Folders of Delta, Spark streams, Iceberg and Hudi, which also hold replaced or uncommitted files.

Reading every file there would repeat records. The logs of Delta and of a Spark stream are followed, and the
others are refused. A log is read after the listing and may name newer files, so the folder is listed again.
"""

import json
import posixpath
import re
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote

from headrace.api.errors import StageError
from headrace.stages.storage import paths
from headrace.stages.storage.interface import Storage, StoredFile

_COMMIT = re.compile(r"(\d{20})\.json")
_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint(?:\.\d{10}\.(\d{10}))?\.parquet")

# All three put one in the name of each file, so other folders cost no further listing.
_UUID = re.compile(r"-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}[^/]*$")
_HUDI_FILE = re.compile(r"_\d+-\d+-\d+_\d+\.parquet$")
_BATCH = re.compile(r"(\d+)(\.compact)?")


class DeltaLog:
    def __init__(self, storage: Storage, folder: str) -> None:
        """`folder` is the table's, or that of one of its partitions."""
        while "=" in posixpath.basename(folder):
            folder = posixpath.dirname(folder)
        self._storage = storage
        self._root = folder
        self._log: list[StoredFile] = []
        self._live: set[str] = set()
        self._has_removed = False

    def current(
        self, files: list[StoredFile], list_again: Callable[[], list[StoredFile]], *, reads_all: bool
    ) -> list[StoredFile]:
        """All of them, unless the folder has a log."""
        log = self._storage.list(paths.join(self._root, "_delta_log"), depth=0)
        if not log:
            return files
        if log != self._log:
            self._replay(log)
            # The last commit may be newer than the listing.
            files = list_again()
        if self._has_removed and not reads_all:
            raise self._refusal(
                "has been updated or compacted, so a new file may repeat earlier records. "
                "Set read: All, and let the destination replace its output"
            )
        return [file for file in files if paths.relative(file.path, self._root) in self._live]

    def _replay(self, log: list[StoredFile]) -> None:
        self._live = set()
        for action in self._actions(log):
            added, removed = action.get("add"), action.get("remove")
            settings = dict((action.get("metaData") or {}).get("configuration") or {})
            if settings.get("delta.columnMapping.mode", "none") != "none":
                raise self._refusal("maps its columns to other names. Export it as plain Parquet")
            if added and added.get("deletionVector"):
                raise self._refusal("marks rows as deleted inside its files. Export it as plain Parquet")
            if added:
                self._live.add(unquote(added["path"]))
            if removed:
                self._live.discard(unquote(removed["path"]))
                self._has_removed = True
        self._log = log

    def _actions(self, log: list[StoredFile]) -> Iterator[dict[str, Any]]:
        """Those of the last whole checkpoint, and of the commits after it."""
        import pyarrow.parquet as pq

        commits: dict[int, str] = {}
        checkpoints: dict[tuple[int, int], list[str]] = {}
        for file in log:
            if found := _COMMIT.fullmatch(name := posixpath.basename(file.path)):
                commits[int(found[1])] = file.path
            elif found := _CHECKPOINT.fullmatch(name):
                checkpoints.setdefault((int(found[1]), int(found[2] or 1)), []).append(file.path)
        whole = ((version, each) for (version, parts), each in checkpoints.items() if len(each) == parts)
        start, parts = max(whole, default=(-1, []))
        later = sorted(version for version in commits if version > start)
        if later != list(range(start + 1, start + 1 + len(later))):
            raise self._refusal("has a log that cannot be followed. Export it as plain Parquet")
        for path in parts:
            with self._storage.open(path) as handle:
                for batch in pq.ParquetFile(handle).iter_batches(1024):
                    if "sidecar" in batch.column_names and batch["sidecar"].null_count < len(batch):
                        raise self._refusal("keeps its log in sidecar files. Export it as plain Parquet")
                    yield from batch.to_pylist()
        for version in later:
            yield from map(json.loads, filter(bytes.strip, self._storage.read(commits[version]).splitlines()))

    def _refusal(self, problem: str) -> StageError:
        return StageError(f"the Delta table in '{self._root or '.'}' {problem}", reason="DeltaTable")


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
