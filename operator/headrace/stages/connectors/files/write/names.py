"""The names of output files. A published one says whose it is, so that no other Job removes it."""

import hashlib
import re
import time
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from itertools import count
from typing import NamedTuple

from headrace.api.model import Json
from headrace.api.plan import PlannedStage
from headrace.plugin.context import Context
from headrace.plugin.feeds import SELECTING

# Release 0.1.0 wrote no owner.
_PUBLISHED = re.compile(
    r"part-\d{8}T\d{12}-([0-9a-f]{12})-\d+-(\d+)(?:-([^_]*)_([^_]*?)(?:_([0-9a-f]{8}))?)?"
    r"(?:_m([0-9a-f]{8}))?"
    r"\.(jsonl|json|csv|parquet|avro|xml|xlsx|txt)(?:\.gz)?"
)
# The options that choose among what an origin's source has.


class Author(NamedTuple):
    """What the name of a published file tells."""

    # Stands for a Checkpoint and a stage.
    tag: str
    epoch: int
    owner: str | None
    format: str
    # Stands for the sources of its records.
    input_tag: str | None
    # Stands for the input files that made up its folder together, if there were several.
    merged: str | None


def author_of(path: str) -> Author | None:
    """None unless Headrace published the file."""
    if not (found := _PUBLISHED.fullmatch(path.rpartition("/")[2])):
        return None
    tag, epoch, namespace, job, input_tag, merged, extension = found.groups()
    format_ = extension.replace("txt", "text")
    return Author(tag, int(epoch), job and f"{namespace}/{job}", format_, input_tag, merged)


def merge_mark(files: Collection[str]) -> str | None:
    return hashlib.sha256(repr(sorted(files)).encode()).hexdigest()[:8] if len(files) > 1 else None


def with_merge_mark(name: str, mark: str | None, extension: str) -> str:
    return f"{name.removesuffix(f'.{extension}')}_m{mark}.{extension}" if mark else name


def reads_by_date(stage: PlannedStage, parameters: Mapping[str, Json]) -> bool:
    """Whether it reads other files on each date, so that the names of its output tell the dates apart."""
    chosen = str([stage.config.get(each) for each in SELECTING])
    return stage.type == "files.read" and stage.is_dated and str(parameters.get("run.date")) in chosen


class Names:
    """Names that no other stage, Job, instance or epoch uses."""

    def __init__(self, context: Context) -> None:
        self._writer = writer = context.writer
        self.tag = hashlib.sha256(f"{writer.checkpoint_id}/{context.stage}".encode()).hexdigest()[:12]
        self._own = f"{self.tag}-{writer.instance}-{writer.epoch}"
        # The name of a namespace or a Job has no underscore.
        self._owner = context.owner
        self._is_backfill = bool(context.job) and context.owner_named(context.job) != context.owner
        self.input_tag = context.feeds.input_tag(context.stage)
        parts = filter(None, [*context.owner.split("/"), self.input_tag])
        self._ending = context.owner and "-" + "_".join(parts)
        self._numbers = count()
        self._microsecond = 0

    def hidden(self, kind: str) -> str:
        return f".headrace-{self._own}-{next(self._numbers)}-{kind}"

    def published(self, extension: str) -> str:
        """Sorts after all that this writer named before, even if the clock is set back."""
        self._microsecond = max(time.time_ns() // 1000, self._microsecond + 1)
        second, fraction = divmod(self._microsecond, 1_000_000)
        moment = f"{datetime.fromtimestamp(second, UTC):%Y%m%dT%H%M%S}{fraction:06}"
        return f"part-{moment}-{self._own}{self._ending}.{extension}"

    def is_earlier(self, path: str, first_epoch: int) -> bool:
        """Whether Headrace published the file, other than by this stage in the run that began then."""
        author = author_of(path)
        return author is not None and not (author.tag == self.tag and author.epoch >= first_epoch)

    def predecessor(self, path: str) -> str | None:
        """The Job that published the file, if it read the same sources with other offsets than these."""
        author = author_of(path)
        if author is None or author.input_tag != self.input_tag:
            return None
        is_other = author.tag != self.tag if self._is_backfill else author.owner != self._owner
        return author.owner if is_other else None

    def is_left_over(self, name: str, kind: str) -> bool:
        """Whether it is a hidden file of this kind that an earlier engine left to this one."""
        found = re.fullmatch(rf"\.headrace-{self.tag}-(\d+)-(\d+)-\d+-{kind}", name)
        return bool(found and self._writer.owns(int(found[1])) and int(found[2]) < self._writer.epoch)
