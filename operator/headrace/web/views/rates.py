"""How many records pass, and how fast, from a Job's Checkpoints."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import pairwise

from headrace.api.checkpoint import CheckpointSpec, EngineState, Sample, StageCounts
from headrace.api.job import Job, Records
from headrace.api.model import Json, seconds

WINDOWS = {"10m": 600, "1h": 3600, "24h": 86400, "7d": 7 * 86400}
_BUCKETS = 60
# Engines thin their history, until samples are this share of their age apart.
_THINNING = 0.1


def latest_state(checkpoints: Sequence[CheckpointSpec]) -> EngineState:
    stored = [(each.state.time, each.state) for each in checkpoints if each.state.time]
    return max(stored, key=lambda pair: pair[0])[1] if stored else EngineState()


def stage_counts(job: Job, checkpoints: Sequence[CheckpointSpec], now: datetime) -> dict[str, StageCounts]:
    """Of the latest run that stored any, over all instances."""
    run, found = latest_state(checkpoints).run_id, dict[str, StageCounts]()
    for state in (each.state for each in checkpoints if each.state.run_id == run):
        is_live = _is_live(job, state, now)
        for name, counts in state.stages.items():
            so_far = found.get(name, StageCounts())
            rate = so_far.rate + (counts.rate if is_live else 0)
            found[name] = StageCounts(records=so_far.records + counts.records, rate=rate)
    return found


def chart(job: Job, checkpoints: Sequence[CheckpointSpec], now: datetime, window: str) -> Json:
    """Records a second. Without a window, the shortest that reaches back to the last record."""
    histories = [each.state.history for each in checkpoints if each.state.history]
    last = max((history[-1].time for history in histories), default=now)
    if window not in WINDOWS:
        age = (now - last).total_seconds()
        window = next((name for name, length in WINDOWS.items() if age < length), "7d")
    # What has flowed since the last commit is not known yet, and must not look like a dip.
    live = [each.state.time for each in checkpoints if each.state.time and _is_live(job, each.state, now)]
    end = min(live, default=max(now, last))
    step = timedelta(seconds=WINDOWS[window] / _BUCKETS)
    moments = [end - step * (_BUCKETS - index) for index in range(_BUCKETS + 1)]
    totals = [_totals_at(moments, history, _interval(job)) for history in histories]
    series = {
        name: [
            round(sum(each[index + 1][part] - each[index][part] for each in totals) / step.total_seconds(), 6)
            for index in range(_BUCKETS)
        ]
        for part, name in enumerate(("in", "out", "errors"))
    }
    times = {"end": end.isoformat(), "step": step.total_seconds()}
    return {"window": window, "windows": list(WINDOWS), **times, **series}


def _interval(job: Job) -> timedelta:
    return timedelta(seconds=min(seconds(job.spec.checkpoint_interval), WINDOWS["24h"]))


def _is_live(job: Job, state: EngineState, now: datetime) -> bool:
    """An idle engine stores nothing, so a rate holds only until the next commit is overdue."""
    overdue = 2 * _interval(job) + timedelta(seconds=5)
    is_reading = job.status.phase == "Running" and state.progress == "Reading"
    return is_reading and state.time is not None and now < state.time + overdue


def _totals_at(moments: list[datetime], history: Sequence[Sample], interval: timedelta) -> list[list[float]]:
    totals = [[0.0, 0.0, 0.0] for _ in moments]
    nothing = Sample(time=history[0].time - interval, totals=Records())
    for before, after in pairwise([nothing, *history]):
        # Between close samples records flowed evenly. After a pause they came at its end.
        gap = after.time - before.time
        is_close = gap <= 3 * interval + (history[-1].time - after.time) * _THINNING
        span = max(gap if is_close else interval, timedelta(microseconds=1))
        old, new = before.totals, after.totals
        news = (new.in_ - old.in_, new.out - old.out, new.errors - old.errors)
        for moment, total in zip(moments, totals, strict=True):
            share = min(max(1 - (after.time - moment) / span, 0), 1)
            total[:] = (so_far + share * count for so_far, count in zip(total, news, strict=True))
    return totals
