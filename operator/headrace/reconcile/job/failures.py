"""Counts each instance's failures in a row, and sets the time of its next start.

The count lives in the status. If that is lost, the engine that failed is counted again from one,
which costs some extra retries and no data.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta

from headrace.api.backoff import backoff
from headrace.api.checkpoint import CheckpointSpec
from headrace.api.job import Failure, Job
from headrace.api.model import digest, seconds
from headrace.api.plan import Report
from headrace.api.wording import shorten
from headrace.reconcile.job.target import TargetVersion
from headrace.reconcile.view import Engine

_FINITE_RETRY_LIMIT = 3
_LONGEST_BACKOFF = timedelta(days=365)
# A continuous engine may have nothing to read, so lasting this long counts as progress too.
HEALTHY_AFTER = timedelta(minutes=5)
# What an engine reports when the API server, a Connection or a Secret fails it.
_NOT_THE_PIPELINE = (
    *("CheckpointUnavailable", "ConnectFailed", "ConnectionInvalid"),
    *("CertificateInvalid", "SecretInvalid", "SecretMissing"),
)


@dataclass(frozen=True)
class Attempt:
    """One spec on one version. A change of either is a correction, which earns a start at once."""

    job: Job
    target: TargetVersion
    now: datetime

    @property
    def id(self) -> str:
        return digest([self.job.metadata.generation, self.target.restart_hash])[-12:]

    def track(self, checkpoint: CheckpointSpec, engine: Engine | None) -> Failure | None:
        """The instance's current failure, given the engine that holds its grant."""
        identity = (checkpoint.instance, checkpoint.run.id)
        known = next((f for f in self.job.status.failures if (f.instance, f.run_id) == identity), None)
        if known and known.epoch == checkpoint.epoch:
            # Kept even after a correction, until the next start, so that it is not counted anew.
            return known
        if known and (known.attempt != self.id or self._has_recovered(known, checkpoint, engine)):
            known = None
        if engine and engine.restart_hash == self.target.restart_hash and (report := _failure_report(engine)):
            return self._count(checkpoint, engine, report, known.count + 1 if known else 1)
        return known

    def _has_recovered(self, failure: Failure, checkpoint: CheckpointSpec, engine: Engine | None) -> bool:
        if checkpoint.state.totals.in_ > failure.records_in:
            return True
        if engine is None or engine.state == "Starting" or not self.target.plan.continuous:
            return False
        return (engine.ended_at or self.now) - engine.created_at >= HEALTHY_AFTER

    def _count(self, checkpoint: CheckpointSpec, engine: Engine, report: Report, count: int) -> Failure:
        retry = self.job.spec.retry
        limit = retry.limit
        if limit is None:
            limit = count if self.target.plan.continuous else _FINITE_RETRY_LIMIT
        longest = min(seconds(retry.max_backoff), _LONGEST_BACKOFF.total_seconds())
        wait = timedelta(seconds=backoff(count, seconds(retry.backoff), longest))
        # The node's clock may be ahead of ours.
        failed_at = min(engine.ended_at or self.now, self.now)
        return Failure(
            instance=checkpoint.instance,
            epoch=engine.epoch,
            run_id=checkpoint.run.id,
            attempt=self.id,
            count=count,
            records_in=checkpoint.state.totals.in_,
            reason=report.reason or "EngineFailed",
            stage=report.stage,
            message=shorten(report.message, 1000),
            external=_is_external(engine, count) or None,
            retry_at=failed_at + wait if report.retryable and count <= limit else None,
        )


def _is_external(engine: Engine, count: int) -> bool:
    if engine.report:
        return engine.report.reason in _NOT_THE_PIPELINE
    # Where memory is not limited by the container, running out of it looks like any other kill.
    return count == 1 if engine.reason == "Killed" else engine.reason not in ("OutOfMemory", "Crashed", None)


def _failure_report(engine: Engine) -> Report | None:
    """An engine that was stopped, deleted or evicted has not failed: it simply returns."""
    if engine.state != "Ended" or engine.stopping_since or engine.reason in ("Evicted", "Deleted"):
        return None
    if engine.report is None:
        return Report(outcome="Failed", reason=engine.reason, message=engine.message)
    return engine.report if engine.report.outcome == "Failed" else None
