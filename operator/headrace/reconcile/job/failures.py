"""Counts each instance's failures in a row, and sets the time of its next start.

The count lives in the status. If that is lost, the engine that failed is counted again from one,
which costs some extra retries and no data.

An outage is retried for a time, and any other failure a number of times.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta

from headrace.api.backoff import backoff
from headrace.api.checkpoint import CheckpointSpec
from headrace.api.cron import next_tick, schedule_problem
from headrace.api.job import Failure, Job
from headrace.api.model import digest, seconds
from headrace.api.plan import Report
from headrace.api.wording import shorten
from headrace.reconcile.job.target import TargetVersion
from headrace.reconcile.job.timeouts import timeout_report
from headrace.reconcile.view import Engine, View

_FINITE_RETRY_LIMIT = 3
_FINITE_RETRY_FOR = "1h"
_LONGEST_BACKOFF = timedelta(days=365)
# A continuous engine may have nothing to read, so lasting this long counts as progress too.
HEALTHY_AFTER = timedelta(minutes=5)
# What an engine reports when the API server, a Connection or a Secret fails it.
_NOT_THE_PIPELINE = (
    *("CheckpointUnavailable", "ConnectFailed", "ConnectionInvalid"),
    *("AuthenticationFailed", "CertificateInvalid", "SecretInvalid", "SecretMissing"),
)
# These are waited out too. But a new version can bring them about, so they count against its probation.
_MAY_BE_THE_PIPELINE = ("PermissionDenied", "ServiceUnavailable")
# Secrets are not watched. They are asked for often while someone is likely to be mending one.
_RECENT, _RECHECK_RECENT, _RECHECK_OLD = timedelta(hours=2), timedelta(seconds=10), timedelta(minutes=1)


@dataclass(frozen=True)
class Attempt:
    """One spec on one version. A change of either, or of a Secret, is a correction: it earns a start."""

    job: Job
    target: TargetVersion
    view: View
    now: datetime

    @property
    def id(self) -> str:
        return digest([self.job.metadata.generation, self.target.restart_hash])[-12:]

    def track(self, checkpoint: CheckpointSpec, engine: Engine | None) -> Failure | None:
        """The instance's current failure, given the engine that holds its grant."""
        identity = (checkpoint.instance, checkpoint.run.id)
        known = next((f for f in self.job.status.failures if (f.instance, f.run_id) == identity), None)
        if known and known.secrets and known.secrets != self.secret_versions():
            known = known.but(attempt="", secrets=None)
        if known and known.epoch == checkpoint.epoch:
            # Kept even after a correction, until the next start, so that it is not counted anew.
            return known
        if known and (known.attempt != self.id or self._has_recovered(known, checkpoint, engine)):
            known = None
        if engine is None or engine.restart_hash != self.target.restart_hash:
            return known
        report = _failure_report(engine) or timeout_report(self.job, engine, self.now)
        return self._count(checkpoint, engine, report, known) if report else known

    def secret_versions(self) -> str | None:
        names = {ref.name for each in self.target.connections.values() for ref in each.secrets.values()}
        return digest({name: self.view.secret_version(name) for name in names})[-12:] if names else None

    def _has_recovered(self, failure: Failure, checkpoint: CheckpointSpec, engine: Engine | None) -> bool:
        if checkpoint.state.totals.in_ > failure.records_in:
            return True
        if engine is None or engine.state == "Starting" or not self.target.plan.continuous:
            return False
        return (engine.ended_at or self.now) - engine.created_at >= HEALTHY_AFTER

    def _count(
        self, checkpoint: CheckpointSpec, engine: Engine, report: Report, before: Failure | None
    ) -> Failure:
        count = before.count + 1 if before else 1
        is_external = _is_external(engine, count)
        is_outage = is_external or report.reason in _MAY_BE_THE_PIPELINE
        # The node's clock may be ahead of ours.
        failed_at = min(engine.ended_at or self.now, self.now)
        failure = Failure(
            instance=checkpoint.instance,
            epoch=engine.epoch,
            run_id=checkpoint.run.id,
            attempt=self.id,
            count=count,
            outages=((before and before.outages) or 0) + is_outage or None,
            since=(before and before.since) or failed_at,
            secrets=self.secret_versions(),
            records_in=checkpoint.state.totals.in_,
            reason=report.reason or "EngineFailed",
            stage=report.stage,
            message=shorten(report.message, 1000),
            external=is_external or None,
        )
        retry = self.job.spec.retry
        longest = min(seconds(retry.max_backoff), _LONGEST_BACKOFF.total_seconds())
        retry_at = failed_at + timedelta(seconds=backoff(count, seconds(retry.backoff), longest))
        if is_outage:
            is_retried = self._waits_out(failure, failed_at) and not self._yields(
                failure, checkpoint, retry_at
            )
        else:
            is_retried = self._has_retries_left(failure)
        if report.retryable and is_retried:
            return failure.but(retry_at=retry_at)
        # A Secret that was mended while the engine ran has not been tried yet.
        is_mended = self.job.status.secrets not in (None, failure.secrets)
        return failure.but(attempt="", secrets=None) if is_mended else failure

    def _has_retries_left(self, failure: Failure) -> bool:
        if (limit := self.job.spec.retry.limit) is not None:
            return failure.count <= limit
        return self.target.plan.continuous or failure.count - (failure.outages or 0) <= _FINITE_RETRY_LIMIT

    def _waits_out(self, failure: Failure, failed_at: datetime) -> bool:
        assert failure.since
        retry = self.job.spec.retry
        if retry.limit is not None and failure.count > retry.limit:
            return False
        if retry.for_ is None and (retry.limit is not None or self.target.plan.continuous):
            return True
        return (failed_at - failure.since).total_seconds() < seconds(retry.for_ or _FINITE_RETRY_FOR)

    def _yields(self, failure: Failure, checkpoint: CheckpointSpec, retry_at: datetime) -> bool:
        """Of the ticks that pass during a run only the last gets a run, so retries end before a tick."""
        schedule, limit = self.job.spec.schedule, self.job.spec.retry.limit
        if schedule is None or schedule_problem(schedule) or limit is not None or self.target.plan.continuous:
            return False
        tick = next_tick(schedule, checkpoint.run.started_at)
        return failure.count > _FINITE_RETRY_LIMIT and tick is not None and tick <= retry_at


def next_look_at_secrets(failures: list[Failure], now: datetime) -> datetime | None:
    ages = [now - each.since for each in failures if each.secrets and each.since]
    return now + (_RECHECK_RECENT if min(ages) < _RECENT else _RECHECK_OLD) if ages else None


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
