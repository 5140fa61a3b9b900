"""Which of the Parquet files in a Delta table's folder are the table. Replaced ones stay until a VACUUM."""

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
