"""Counts what enters, leaves and fails in each stage, and tells how a running engine is doing.

Other threads read these numbers without a lock, for metrics and progress bars.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from headrace.api.checkpoint import MAX_COUNTED_STAGES, RecordError, StageCounts
from headrace.api.history import Action
from headrace.api.job import Records
from headrace.engines.evaluation.result import Result
from headrace.plugin.batch import Unparsed
from headrace.plugin.metrics import Metrics
from headrace.plugin.origin import Origin
from headrace.plugin.tables import TableInfo

_LONGEST_MESSAGE = 500
# Input often comes in lumps, so the rate of a single interval would jump about.
_RATE_WINDOW = timedelta(seconds=30)


@dataclass
class Tally:
    """Since this engine started."""

    entered: Counter[str] = field(default_factory=Counter)
    left: Counter[str] = field(default_factory=Counter)
    failed: Counter[str] = field(default_factory=Counter)
    last_error: RecordError | None = None
    last_messages: dict[str, str] = field(default_factory=dict)
    # For the run's history: records by stage, action and table.
    datasets: Counter[tuple[str, Action, str | None]] = field(default_factory=Counter)
    # What entered, left and failed for each table, since the last checkpoint.
    tables: "defaultdict[str, Tally]" = field(default_factory=lambda: defaultdict(Tally))

    def follow(
        self, chain: Sequence[str], rows: int, result: Result, holder: str | None, table: TableInfo | None
    ) -> None:
        """Follows a batch along a chain. What leaves a stage that holds records is counted when it does."""
        if table:
            self.tables[table.name].follow(chain, 0 if table.starts_snapshot else rows, result, holder, None)
        lost = Counter(result.dropped)
        for stage, rejected in result.rejected:
            lost[stage] += rejected.records.num_rows
        for stage in chain:
            self.entered[stage] += rows
            rows -= lost[stage]
            if stage != holder:
                self.left[stage] += rows

    def fail_unparsed(self, origin: str, unparsed: Sequence[Unparsed], table: TableInfo | None) -> None:
        for tally in (self, self.tables[table.name]) if table else (self,):
            tally.entered[origin] += len(unparsed)
            tally.fail(origin, len(unparsed), unparsed[-1].code, unparsed[-1].message)

    def fail(self, stage: str, rows: int, code: str, message: str, table: str | None = None) -> None:
        if table and table in self.tables:
            self.tables[table].fail(stage, rows, code, message)
        if rows:
            self.failed[stage] += rows
            text = message[:_LONGEST_MESSAGE].encode(errors="replace").decode()
            self.last_messages[stage] = text
            self.last_error = RecordError(stage=stage, code=code, message=text, time=datetime.now(UTC))


class Meter:
    """Turns an engine's Tally into the counts and rates of its run."""

    def __init__(self, stages: Iterable[str], began: datetime) -> None:
        self._stages = list(stages)[:MAX_COUNTED_STAGES]
        self._readings = [(began, Counter[str]())]

    def read(self, tally: Tally, start: Mapping[str, StageCounts], now: datetime) -> dict[str, StageCounts]:
        """`start` is what earlier engines had counted in this run."""
        recent = [each for each in self._readings if now - each[0] <= _RATE_WINDOW] or self._readings[-1:]
        self._readings = [*recent, (now, tally.left.copy())]
        then, left = recent[0]
        seconds = (now - then).total_seconds()
        return {
            name: StageCounts(
                records=start.get(name, StageCounts()).records
                + Records.of(tally.entered[name], tally.left[name], tally.failed[name]),
                rate=round(max(tally.left[name] - left[name], 0) / seconds, 3) if seconds > 0 else 0,
            )
            for name in self._stages
        }


@dataclass
class EngineStats:
    """Since this engine started, whether committed or not."""

    counted: Records = field(default_factory=Records)
    tally: Tally = field(default_factory=Tally)
    metrics: Mapping[str, Metrics] = field(default_factory=dict)
    # In seconds, by origin.
    lags: Mapping[str, float] = field(default_factory=dict)
    origins: Sequence[Origin] = ()
    checkpoints: int = 0
    checkpoint_seconds: float = 0
    # Unix time.
    checkpointed_at: float | None = None

    @contextmanager
    def checkpointing(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        self.checkpoints += 1
        self.checkpoint_seconds += time.monotonic() - began
        self.checkpointed_at = time.time()

    def share_read(self) -> float | None:
        """From 0 to 1, if every origin knows the size of its input."""
        shares = [origin.share_read for origin in self.origins]
        known = [share for share in shares if share is not None]
        return sum(known) / len(known) if known and len(known) == len(shares) else None
