"""What is kept of each run, and the RunHistory resource that holds it.

An engine keeps a `Load` in its Checkpoint, so it changes in the same write as the offsets. The operator adds
up those of a run's instances, and stores them in a `RunRecord`. Both are stored packed, since tables, files
and runs repeat each other's names.
"""

import base64
import zlib
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import Literal, Self

from pydantic import Field

from headrace.api.commit import Commit
from headrace.api.job import RunSummary
from headrace.api.model import Json, Model
from headrace.api.resource import AGE_COLUMN, PrinterColumn, Resource

CONCEALED = "***"
# For each stage.
MOST_FILES = 100
# Stands for the tables of a stage for which there is no room.
OTHER_TABLES = "(others)"
# A Load shares a Checkpoint with the offsets.
_LOAD_BYTES = 24 * 2**10
# An engine runs users' code, so what it stored is not unpacked without a bound.
_MOST_UNPACKED_BYTES = 16 * 2**20
# A shorter value would be found in every text.
_SHORTEST_VALUE = 3

# Diverted: error records and events that a destination wrote.
Action = Literal["Read", "Written", "Refused", "Diverted"]
# A Job's own runs, and those of its backfills and replays. Neither pushes the other out.
Series = Literal["runs", "repairs"]


def without_values(text: str, values: Iterable[Json]) -> str:
    """For the values of parameters that history does not show."""
    for value in values:
        if isinstance(value, dict | list):
            text = without_values(text, value.values() if isinstance(value, dict) else value)
        elif len(str(value)) >= _SHORTEST_VALUE and not isinstance(value, bool | None):
            text = text.replace(str(value), CONCEALED)
    return text


class Packable(Model):
    def packed(self) -> str:
        return base64.b64encode(zlib.compress(self.model_dump_json(exclude_defaults=True).encode())).decode()

    @classmethod
    def unpacked(cls, text: str | None) -> Self | None:
        """None if it is absent or damaged."""
        try:
            content = zlib.decompressobj().decompress(base64.b64decode(text or ""), _MOST_UNPACKED_BYTES)
            return cls.model_validate_json(content)
        except (ValueError, zlib.error):
            return None


class DatasetCount(Model):
    stage: str
    action: Action
    # The source's table that the records are of.
    table: str | None = None
    # The table that a database's destination puts them in.
    target: str | None = None
    records: int


class FileList(Model):
    stage: str
    action: Literal["Read", "Written"]
    paths: list[str] = []
    left_out: int = 0


class BookmarkRange(Model):
    stage: str
    # A table, a partition, or a log.
    name: str
    # The cursor's field. A log has none.
    field: str | None = None
    # None: from the start.
    from_: str | None = Field(default=None, alias="from")
    to: str
    # Those that stored each end. They put the parts in order when several instances have had a share.
    epochs: tuple[int, int] = (0, 0)


class Load(Packable):
    """What a run, or one instance's share of it, has committed."""

    datasets: list[DatasetCount] = []
    files: list[FileList] = []
    bookmarks: list[BookmarkRange] = []
    bookmarks_left_out: int = 0
    # Only in a Checkpoint. By origin, digests of the files that it may meet again, and whether each is open.
    counted_files: dict[str, dict[str, bool]] = {}

    @classmethod
    def total(cls, loads: Iterable["Load"]) -> "Load":
        counts = Counter[tuple[str, Action, str | None, str | None]]()
        files: dict[tuple[str, str], FileList] = {}
        ranges: dict[tuple[str, str], BookmarkRange] = {}
        left_out = 0
        for load in loads:
            for each in load.datasets:
                counts[each.stage, each.action, each.table, each.target] += each.records
            for some in load.files:
                known = files.get((some.stage, some.action), some.but(paths=[], left_out=0))
                both = known.but(paths=[*known.paths, *some.paths], left_out=known.left_out + some.left_out)
                files[some.stage, some.action] = _shortened(both, MOST_FILES)
            for part in load.bookmarks:
                ranges[part.stage, part.name] = _joined(ranges.get((part.stage, part.name), part), part)
            left_out = max(left_out, load.bookmarks_left_out)
        datasets = [
            DatasetCount(stage=stage, action=action, table=table, target=target, records=records)
            for (stage, action, table, target), records in counts.items()
        ]
        return cls(
            datasets=datasets,
            files=[*files.values()],
            bookmarks=[*ranges.values()],
            bookmarks_left_out=left_out,
        )

    def fitted(self) -> "Load":
        """Names go until it fits, those of files first. Every total stays exact."""
        load, paths, tables = self, MOST_FILES, max(len(self.datasets), len(self.bookmarks))
        while tables + paths and len(load.packed()) > _LOAD_BYTES:
            paths, tables = paths // 2, tables if paths else tables * 3 // 4
            rest = [each.but(table=OTHER_TABLES, target=None) for each in self.datasets[tables:]]
            load = Load(
                datasets=Load.total([Load(datasets=[*self.datasets[:tables], *rest])]).datasets,
                files=[_shortened(each, paths) for each in self.files],
                bookmarks=self.bookmarks[:tables],
                bookmarks_left_out=max(self.bookmarks_left_out, len(self.bookmarks[tables:])),
                counted_files={
                    stage: {digest: is_open for digest, is_open in files.items() if paths or is_open}
                    for stage, files in self.counted_files.items()
                },
            )
        return load


def _shortened(files: FileList, most: int) -> FileList:
    return files.but(paths=files.paths[:most], left_out=files.left_out + len(files.paths[most:]))


def _joined(one: BookmarkRange, other: BookmarkRange) -> BookmarkRange:
    first = min(one, other, key=lambda each: each.epochs[0])
    last = max(other, one, key=lambda each: each.epochs[1])
    start = first.from_ if first.field == last.field else None
    # A mask that an edit has added during the run covers its beginning too.
    start = CONCEALED if start and last.to == CONCEALED else start
    return last.but(from_=start, epochs=(first.epochs[0], last.epochs[1]))


class RunVersion(Model):
    """What a run's engines were started with."""

    version: int | None = None
    digest: str | None = None
    # A task has this in place of those.
    image: str | None = None
    # Those that the Pipeline's version and the Job's spec came from.
    commit: Commit | None = None
    job_commit: Commit | None = None
    parameters: dict[str, Json] = {}
    # That of the first engine with these.
    epoch: int = 0


class RunRecord(RunSummary):
    # A backfill or a replay is a Job of its own.
    job: str
    date: str | None = None
    scheduled_time: datetime | None = None
    # Oldest first.
    versions: list[RunVersion] = []
    # How many engines were started for it, and the epoch of the last.
    engines: int = 0
    last_epoch: int = 0
    # None if only a Job's status tells of the run.
    load: Load | None = None

    def without(self, values: Iterable[Json]) -> Self:
        """A failure's message may quote a path or a query, with parameters in it."""
        return self.but(message=self.message and without_values(self.message, values))

    @property
    def key(self) -> str:
        return f"{self.job}/{self.id}"


class Page(Packable):
    runs: list[RunRecord] = []
    # Only in page 0, which has the latest runs: the keys of the runs in each of the others.
    index: dict[int, list[str]] = {}


def page_name(job: str, job_uid: str, series: Series, number: int) -> str:
    """With the UID, a Job that is created again does not meet pages that are being deleted."""
    return f"{job}-{job_uid[:8]}-{series}-{number}"


class RunHistorySpec(Model):
    """Some runs of one Job."""

    format_version: int = Field(default=1, description="The version of this format.")
    job: str = Field(description="The Job.")
    runs: int = Field(description="How many runs it holds.")
    packed: str = Field(description="The runs as JSON in zlib and Base64. `headrace history` shows them.")


class RunHistory(Resource):
    """One page of a Job's past runs. The operator writes it, and it is deleted with its Job."""

    plural = "runhistories"
    short_name = "hruns"
    columns = (PrinterColumn("Job", ".spec.job"), PrinterColumn("Runs", ".spec.runs", "integer"), AGE_COLUMN)

    kind: Literal["RunHistory"] = "RunHistory"
    spec: RunHistorySpec
