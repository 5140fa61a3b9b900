"""When `headrace up --once` has nothing left to wait for."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from headrace.api.job import Job, Records
from headrace.api.model import seconds
from headrace.api.plan import Plan

# A continuous Job would be retried for ever. It gets as many tries as a finite one.
_RETRIES = 3
_QUIET_MARGIN_SECONDS = 2.0
_LONGEST_FOLLOW_SECONDS = 60.0


@dataclass
class Settling:
    """A finite run is awaited, with its retries. A continuous one, until it seems to have caught up."""

    _records: list[Records] = field(default_factory=list)
    _quiet_since: float | None = None
    _following_since: float | None = None

    def is_settled(self, jobs: Sequence[Job], running: Sequence[Plan], now: float) -> bool:
        if any(map(_awaits_retry, jobs)) or not all(plan.continuous for plan in running):
            self._quiet_since = self._following_since = None
            return False
        if not running:
            return True
        records = [job.status.records for job in jobs]
        if (
            self._quiet_since is None
            or records != self._records
            or any(_reason(j) == "Starting" for j in jobs)
        ):
            self._records, self._quiet_since = records, now
        if self._following_since is None:
            self._following_since = now
        # Counts move only at a checkpoint, so a shorter silence would prove nothing.
        quiet = max(seconds(plan.checkpoint_interval) for plan in running) + _QUIET_MARGIN_SECONDS
        return now - self._quiet_since >= quiet or now - self._following_since >= _LONGEST_FOLLOW_SECONDS


def _awaits_retry(job: Job) -> bool:
    failures = job.status.failures
    exhausted = job.spec.retry.limit is None and any(each.count > _RETRIES for each in failures)
    return _reason(job) == "BackOff" and not exhausted


def _reason(job: Job) -> str | None:
    ready = job.status.condition("Ready")
    return ready.reason if ready else None
