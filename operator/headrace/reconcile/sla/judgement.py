"""Finds the Jobs that an SLA measures, compares them with its bound, and decides what is worth a write."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from headrace.analysis.discovery import Flow
from headrace.api.job import Job
from headrace.api.model import seconds
from headrace.api.sla import DataSLA, DataSLASpec, DataSLAStatus, Pause, SlaState, unfit_for_task
from headrace.api.topology import Topology
from headrace.reconcile.checkpoints import JobCheckpoints
from headrace.reconcile.conditions import Stalled, Verdict, Waiting
from headrace.reconcile.sla.measures import Evidence, Reading, measure
from headrace.reconcile.stops import why_stopped
from headrace.reconcile.topology.survey import WHOLE_NAMESPACE, jobs_of, survey
from headrace.reconcile.view import View

_RATES = ("ThroughputRate", "ErrorRate")
_MOMENT = timedelta(milliseconds=10)
# Far beyond any use, and far within what a datetime can hold.
_LONGEST_SECONDS = 1e9
_BETWEEN_VALUES = timedelta(seconds=10)
# The share of the bound by which time alone must move a value before it is rewritten.
_NOTICEABLE = 0.1


@dataclass(frozen=True)
class Scope:
    jobs: list[Job]
    topology: Topology | None = None
    problem: Verdict | None = None

    def flow(self, view: View) -> Flow:
        """As it is now, which a Topology that waits for a fix does not show. Only a breach pays for it."""
        return survey(self.topology.spec if self.topology else WHOLE_NAMESPACE, view).flow


def scope_of(spec: DataSLASpec, view: View) -> Scope:
    topology = view.get(Topology, spec.topology) if spec.topology else None
    absent = Waiting("TopologyNotFound", f"there is no Topology '{spec.topology}'")
    if spec.job is None:
        return Scope(jobs_of(topology.spec, view), topology) if topology else Scope([], problem=absent)
    job = view.get(Job, spec.job)
    if job is None:
        return Scope([], problem=Waiting("JobNotFound", f"there is no Job '{spec.job}'"))
    if job.spec.task and (why := unfit_for_task(spec)):
        return Scope([], problem=Stalled("NotForTask", why))
    # The Job is measured whatever is wrong with the Topology: a slip there must not silence an alert.
    if topology and not topology.spec.includes(job):
        outside = f"the Job '{job.name}' is not in the Topology '{topology.name}'"
        return Scope([job], problem=Stalled("JobNotInTopology", outside))
    return Scope([job], topology, absent if spec.topology and not topology else None)


@dataclass(frozen=True)
class Judgement:
    status: DataSLAStatus
    # Why the state is NoData.
    excuse: str = ""
    alarms: Sequence[datetime | None] = ()

    @classmethod
    def inactive(cls, before: DataSLAStatus) -> "Judgement":
        return cls(DataSLAStatus(state="Inactive", conditions=before.conditions, alerts=before.alerts))


@dataclass(frozen=True)
class _Case:
    """One Job that should be running."""

    spec: DataSLASpec
    evidence: Evidence
    reading: Reading
    # Since when it has been expected to run.
    since: datetime

    @property
    def excess(self) -> float:
        """How far the value is beyond the bound. Not above zero, it is within."""
        value, spec = self.reading.value or 0.0, self.spec
        below = [] if spec.min is None else [spec.min - value]
        return max(below if spec.max is None else [*below, value - spec.max])

    @property
    def counts_from(self) -> datetime:
        """A Job that is new, or was stopped, first gets the time that it needs to meet the bound."""
        spec, value = self.spec, self.reading.value or 0.0
        is_low = spec.min is not None and value < spec.min
        if spec.metric in _RATES and is_low and not self.evidence.is_failing:
            return self.since + self.evidence.window
        if spec.metric == "RunDuration" and is_low and self.reading.grows:
            return self.evidence.now + _span((spec.min or 0) - value) + _MOMENT
        if spec.metric in ("Freshness", "Lag") and spec.max is not None and self.reading.grows:
            return self.since + _span(spec.max)
        return self.since

    @property
    def has_verdict(self) -> bool:
        if self.excess > 0:
            return self.reading.value is not None and self.evidence.now >= self.counts_from
        never_delivered = self.spec.metric == "Freshness" and self.evidence.delivered_at is None
        return self.reading.value is not None and not never_delivered

    def alarms(self) -> Iterator[datetime | None]:
        yield from (self.reading.drops_at, self.counts_from)
        for bound in (self.spec.min, self.spec.max) if self.reading.grows else ():
            if bound is not None and (left := bound - (self.reading.value or 0)) >= 0:
                yield self.evidence.now + _span(left) + _MOMENT


def judge(sla: DataSLA, scope: Scope, view: View, now: datetime) -> Judgement:
    spec, before = sla.spec, sla.status
    stopped = {job.name: why for job in scope.jobs if (why := why_stopped(job, view))}
    resumed = {each.job: each.ended_at or now for each in before.pauses if each.job not in stopped}
    cases = [
        _case(spec, job, view, now, resumed.get(job.name)) for job in scope.jobs if job.name not in stopped
    ]
    worst = max((each for each in cases if each.has_verdict), key=lambda each: each.excess, default=None)
    since = (before.exceeded_since or now) if worst and worst.excess > 0 else None
    due = since and since + _span(seconds(spec.for_))
    is_breached = due is not None and (now >= due or before.state == "Breached")
    state: SlaState = "Breached" if is_breached else "Met" if worst else "NoData"
    excused_for = max(
        _span(seconds(spec.window)), _span(spec.max or 0) if spec.metric not in _RATES else _MOMENT
    )
    pauses = [Pause(job=name) for name in stopped]
    pauses += [Pause(job=name, ended_at=at) for name, at in resumed.items() if now < at + excused_for]
    status = before.but(
        state=state,
        exceeded_since=since,
        breached_at=(before.breached_at or now.replace(microsecond=0)) if is_breached else None,
        pauses=sorted(pauses, key=lambda pause: pause.job),
    )
    if worst is None:
        status = status.but(value=None, measured_at=None, job=None)
    elif _is_worth_writing(sla, status, worst):
        status = status.but(value=_rounded(worst), measured_at=now, job=worst.evidence.job.name)
    alarms = [due, *(alarm for each in cases for alarm in each.alarms())]
    return Judgement(status, _excuse(scope, stopped, cases), alarms)


def evidence_of(job: Job, spec: DataSLASpec, view: View, now: datetime) -> Evidence:
    window = max(_span(seconds(spec.window)), timedelta(seconds=1))
    return Evidence(job, JobCheckpoints.read(view, job.name).specs, window, now)


def _case(spec: DataSLASpec, job: Job, view: View, now: datetime, resumed_at: datetime | None) -> _Case:
    evidence = evidence_of(job, spec, view, now)
    since = resumed_at or job.metadata.creation_timestamp or now
    return _Case(spec, evidence, measure(spec.metric, evidence), min(since, now))


def _span(length: float) -> timedelta:
    return timedelta(seconds=max(0.0, min(length, _LONGEST_SECONDS)))


def _rounded(case: _Case) -> float:
    """Short, unless that would put it on the other side of the bound."""
    value, bounds = case.reading.value or 0.0, (case.spec.min, case.spec.max)
    short = (float(round(value)) if case.reading.grows else float(f"{value:.4g}"), float(f"{value:.4g}"))
    for each in short:
        if all(
            bound is None or (each > bound, each < bound) == (value > bound, value < bound)
            for bound in bounds
        ):
            return each
    return value


def _is_worth_writing(sla: DataSLA, status: DataSLAStatus, worst: _Case) -> bool:
    """An age changes every second and a rate at every commit, but a settled cluster makes no writes."""
    before, evidence = sla.status, worst.evidence
    is_news = (status.state, status.exceeded_since) != (before.state, before.exceeded_since)
    is_edited = before.observed_generation != sla.metadata.generation
    if is_news or is_edited or before.value is None or before.measured_at is None:
        return True
    moved = abs(_rounded(worst) - before.value)
    has_committed = evidence.stored_at is not None and evidence.stored_at > before.measured_at
    has_ended = evidence.job.status.phase != "Running" and (has_committed or not worst.reading.grows)
    if not moved or (evidence.now < before.measured_at + _BETWEEN_VALUES and not has_ended):
        return False
    if has_committed or not worst.reading.grows:
        return True
    # Past the bound an age would rise for ever. Until then it takes about ten steps.
    return worst.excess <= 0 and sla.spec.max is not None and moved >= _NOTICEABLE * sla.spec.max


def _excuse(scope: Scope, stopped: dict[str, str], cases: Sequence[_Case]) -> str:
    if not scope.jobs:
        return scope.problem.message if scope.problem else "the Topology has no Jobs"
    if not cases:
        name, why = next(iter(stopped.items()))
        return f"the Job '{name}' is stopped: {why}"
    return "it is too early to tell" if cases[0].reading.value is not None else "there is nothing to measure"
