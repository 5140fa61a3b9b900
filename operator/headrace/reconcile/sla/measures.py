"""The metrics, each a function of one Job's status, its Checkpoints and the clock.

Totals in a Checkpoint never fall, whatever is reset or restarted, and each commit leaves a sample of them.
So a run counts however short it was, and whether or not the operator was up to see it.
"""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta

from headrace.api.checkpoint import CheckpointSpec, EngineState
from headrace.api.job import Job, Records
from headrace.api.model import seconds
from headrace.api.sla import TASK_METRICS, Metric

# Engines thin their history, until samples are this share of their age apart.
_THINNING = 0.1


@dataclass(frozen=True)
class Evidence:
    job: Job
    # Of all instances, retired ones too.
    checkpoints: list[CheckpointSpec]
    window: timedelta
    now: datetime

    @property
    def states(self) -> list[EngineState]:
        return [each.state for each in self.checkpoints]

    @property
    def commit_gap(self) -> timedelta:
        """The longest that a Job with a steady flow takes from one commit to the next."""
        return min(timedelta(seconds=min(2 * seconds(self.job.spec.checkpoint_interval), 86400)), self.window)

    @property
    def is_failing(self) -> bool:
        return bool(self.job.status.failures) or self.job.status.phase == "Failed"

    @property
    def stored_at(self) -> datetime | None:
        return max((state.time for state in self.states if state.time), default=None)

    @property
    def delivered_at(self) -> datetime | None:
        return max((state.delivered_at for state in self.states if state.delivered_at), default=None)

    def age(self, moment: datetime) -> float:
        # An engine's clock may be ahead of ours.
        return max(0.0, (self.now - moment).total_seconds())


@dataclass(frozen=True)
class Reading:
    value: float | None
    # Whether it is an age, which rises by one each second until something happens.
    grows: bool = False
    # When the oldest commit that counts leaves the window.
    drops_at: datetime | None = None


def measure(metric: Metric, evidence: Evidence) -> Reading:
    if evidence.job.spec.task and metric not in TASK_METRICS:
        return Reading(None)
    return _MEASURES[metric](evidence)


@dataclass(frozen=True)
class _Counts:
    read: float = 0
    written: float = 0
    errors: float = 0

    def plus(self, start: Records, end: Records, share: float = 1) -> "_Counts":
        return _Counts(
            self.read + share * (end.in_ - start.in_),
            self.written + share * (end.out - start.out),
            self.errors + share * (end.errors - start.errors),
        )


def _windowed(value: Callable[[_Counts, float], float | None]) -> Callable[[Evidence], Reading]:
    def read(evidence: Evidence) -> Reading:
        counts, moments = _Counts(), []
        for state in (each for each in evidence.states if each.history):
            # What has flowed since the last commit is not known yet. While the next is not overdue,
            # the window ends at the last, or a steady rate would dip before each commit.
            last = state.history[-1].time
            is_steady = evidence.job.status.phase == "Running" and evidence.now < last + evidence.commit_gap
            start = (last if is_steady else evidence.now) - evidence.window
            counts, drops_at = _counted_since(start, state, evidence, counts)
            moments.append(last + evidence.commit_gap if is_steady else drops_at)
        drops_at = min(filter(None, moments), default=None)
        return Reading(value(counts, evidence.window.total_seconds()), drops_at=drops_at)

    return read


def _counted_since(
    start: datetime, state: EngineState, evidence: Evidence, counts: _Counts
) -> tuple[_Counts, datetime | None]:
    """The counts with this instance's added, and when the oldest of its commits leaves the window."""
    past = bisect_right(state.history, start, key=lambda sample: sample.time)
    if past == len(state.history):
        return counts, None
    first, before = state.history[past], state.history[past - 1] if past else None
    # Between close samples records flowed evenly. After a pause they came at its end.
    is_close = before and first.time - before.time <= evidence.commit_gap + evidence.window * _THINNING
    share = (first.time - start) / (first.time - before.time) if before and is_close else 1.0
    counts = counts.plus(before.totals if before else Records(), first.totals, share).plus(
        first.totals, state.totals
    )
    return counts, first.time + evidence.window


def _freshness(evidence: Evidence) -> Reading:
    """A Job that has never delivered is as stale as it is old."""
    since = evidence.delivered_at or evidence.job.metadata.creation_timestamp
    return Reading(evidence.age(since) if since else None, grows=True)


def _lag(evidence: Evidence) -> Reading:
    readings = [_lag_of(each, evidence) for each in evidence.checkpoints if each.instance < each.instances]
    known = (each for each in readings if each.value is not None)
    return max(known, key=lambda each: each.value or 0, default=Reading(None))


def _lag_of(checkpoint: CheckpointSpec, evidence: Evidence) -> Reading:
    state, ready = checkpoint.state, evidence.job.status.condition("Ready")
    if state.lag_seconds and state.time and not checkpoint.run_is_done:
        # What was unread at the last commit has grown older since.
        return Reading(state.lag_seconds + evidence.age(state.time), grows=True)
    if evidence.is_failing and ready and ready.status != "True":
        # Nobody looks at its input, which may have waited since it failed.
        return Reading(evidence.age(ready.last_transition_time), grows=True)
    return Reading(0.0 if checkpoint.run_is_done and state.lag_seconds else state.lag_seconds)


def _run_duration(evidence: Evidence) -> Reading:
    """That of the last run that ended, or of the present one once it is longer."""
    runs = evidence.job.status.runs
    ended = ((run.finished_at - run.started_at).total_seconds() for run in runs if run.finished_at)
    last = next(ended, None)
    if runs and runs[0].finished_at is None:
        return Reading(max(last or 0, evidence.age(runs[0].started_at)), grows=True)
    return Reading(last)


_MEASURES: dict[Metric, Callable[[Evidence], Reading]] = {
    "ThroughputRate": _windowed(lambda counts, length: counts.written / length),
    "ErrorRate": _windowed(lambda counts, length: counts.errors / length),
    "ErrorRatio": _windowed(lambda counts, _: counts.errors / counts.read if counts.read else None),
    "Freshness": _freshness,
    "Lag": _lag,
    "RunDuration": _run_duration,
}
