"""Ends an attempt that takes longer than the Job's `timeout`.

The time counts from the creation of the pod or process. So a wait for a trigger, a pool or a retry does not
count, and a wait for a node or an image does. The failure is not retried, and that is what stops the engine.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta

from headrace.api.job import Job
from headrace.api.model import seconds
from headrace.api.plan import Report
from headrace.reconcile.view import Engine

_LONGEST_TIMEOUT = timedelta(days=365)


def timeout_report(job: Job, engine: Engine, now: datetime) -> Report | None:
    """An engine that was asked to stop in time may take its grace."""
    deadline = _deadline(job, engine)
    if job.spec.timeout is None or deadline is None or (engine.stopping_since or now) < deadline:
        return None
    return Report.timed_out(job.spec.timeout, engine.message)


def next_timeout(job: Job, engines: Iterable[Engine], now: datetime) -> datetime | None:
    return min((at for each in engines if (at := _deadline(job, each)) and at > now), default=None)


def _deadline(job: Job, engine: Engine) -> datetime | None:
    if job.spec.timeout is None or engine.state not in ("Starting", "Running"):
        return None
    length = min(seconds(job.spec.timeout), _LONGEST_TIMEOUT.total_seconds())
    return engine.created_at + timedelta(seconds=length)
