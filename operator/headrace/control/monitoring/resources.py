"""The operator's metrics: what Jobs have committed, the state of each SLA, and each resource's health.

It is read from the cache at each scrape. So a deleted resource leaves no series, and a run that is shorter
than the scrape interval still counts.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from headrace.api.checkpoint import Checkpoint, CheckpointSpec
from headrace.api.job import Job
from headrace.api.kinds import USER_KINDS
from headrace.api.sla import DataSLA
from headrace.control.health import health_of
from headrace.control.loop.cache import Cache
from headrace.control.loop.entries import Stored
from headrace.control.monitoring import INSTANCE, JOB_LABELS
from headrace.control.slots import idle_slots
from headrace.reconcile.sla.outbox import next_in_line

_JOB_GAUGES = {
    "version": "The pipeline version that runs, or last ran.",
    "instances": "Engines that are alive.",
    "failures": "Failures in a row, of the instance with the most.",
    "lag_seconds": "The age of the oldest unread input, at the latest checkpoint of a running Job.",
    "last_delivery_timestamp_seconds": "When output was last committed.",
    "last_success_timestamp_seconds": "When the latest of its recent runs that succeeded ended.",
    "last_success_duration_seconds": "How long that run took.",
}
_SLA_GAUGES = {
    "breached": "1 while the DataSLA is breached.",
    "acknowledged": "1 while its breach is acknowledged.",
    "value": "The value in its status.",
    "recipients_failing": "Recipients whose next alert has failed, and waits for a retry.",
}


class JobMetrics(Collector):
    def __init__(self, cache: Cache) -> None:
        self._cache = cache

    def collect(self) -> Iterator[Metric]:
        stored = [each for each in self._cache.entries() if isinstance(each, Stored)]
        by_job: dict[tuple[str, str], list[CheckpointSpec]] = {}
        for each in stored:
            if isinstance(each.parsed, Checkpoint):
                by_job.setdefault((each.key.namespace, each.parsed.spec.job), []).append(each.parsed.spec)
        jobs = [
            (each.parsed, by_job.get((each.key.namespace, each.key.name), []))
            for each in stored
            if isinstance(each.parsed, Job)
        ]
        yield _health(stored)
        yield from _of_jobs(jobs)
        yield _slots({(job.metadata.namespace, job.name): job for job, _ in jobs}, by_job)


def _slots(
    jobs: Mapping[tuple[str, str], Job], by_job: Mapping[tuple[str, str], Sequence[CheckpointSpec]]
) -> Metric:
    family = GaugeMetricFamily(
        "headrace_job_slot_idle_seconds",
        "How long the source of a Job that does not read has had to keep its log. Also of a deleted Job.",
        labels=[*JOB_LABELS, "reason"],
    )
    for labels, specs in by_job.items():
        if idle := idle_slots(jobs.get(labels), specs):
            family.add_metric([*labels, idle.why], (datetime.now(UTC) - idle.since).total_seconds())
    return family


def _health(stored: Sequence[Stored]) -> Metric:
    family = GaugeMetricFamily(
        "headrace_resource_status",
        "1 for how it stands: Ready, Waiting, Stalled or Stored.",
        labels=["namespace", "kind", "name", "status"],
    )
    for each in (each for each in stored if each.key.kind in USER_KINDS):
        family.add_metric([each.key.namespace, each.key.kind, each.key.name, health_of(each.body).verdict], 1)
    return family


def _of_jobs(jobs: Sequence[tuple[Job, Sequence[CheckpointSpec]]]) -> Iterator[Metric]:
    phases = GaugeMetricFamily("headrace_job_phase", "1 for its phase.", labels=[*JOB_LABELS, "phase"])
    records = CounterMetricFamily(
        "headrace_job_records", "Committed records, over all runs.", labels=[*JOB_LABELS, "direction"]
    )
    plugins = GaugeMetricFamily(
        "headrace_job_plugin_value",
        "What stages have counted and measured in the current or latest run.",
        labels=[*JOB_LABELS, INSTANCE, "stage", "name"],
    )
    gauges = {
        name: GaugeMetricFamily(f"headrace_job_{name}", text, labels=JOB_LABELS)
        for name, text in _JOB_GAUGES.items()
    }
    for job, specs in jobs:
        own = [job.metadata.namespace, job.name]
        phases.add_metric([*own, job.status.phase], 1)
        for direction, count in job.status.records.model_dump(by_alias=True).items():
            records.add_metric([*own, direction], count)
        for name, value in _job_values(job, specs).items():
            if value is not None:
                gauges[name].add_metric(own, value.timestamp() if isinstance(value, datetime) else value)
        for labels, number in _plugin_values(specs):
            plugins.add_metric([*own, *labels], number)
    yield from (phases, records, plugins, *gauges.values())


def _job_values(job: Job, specs: Sequence[CheckpointSpec]) -> dict[str, float | datetime | None]:
    status = job.status
    success = next((run for run in status.runs if run.phase == "Succeeded"), None)
    ended = success.finished_at if success else None
    # A Checkpoint outlives its instance when a Job is scaled down.
    lags = (spec.state.lag_seconds for spec in specs if spec.instance < spec.instances)
    lag = max((each for each in lags if each is not None), default=None)
    return {
        "version": status.version,
        "instances": status.instances,
        "failures": max((each.count for each in status.failures), default=0),
        "lag_seconds": lag if status.phase == "Running" else None,
        "last_delivery_timestamp_seconds": max(
            filter(None, (spec.state.delivered_at for spec in specs)), default=None
        ),
        "last_success_timestamp_seconds": ended,
        "last_success_duration_seconds": (ended - success.started_at).total_seconds()
        if success and ended
        else None,
    }


def _plugin_values(specs: Sequence[CheckpointSpec]) -> Iterator[tuple[list[str], float]]:
    for spec in (each for each in specs if each.state.run_id == each.run.id):
        for stage, values in spec.state.metrics.items():
            yield from (([str(spec.instance), stage, name], value) for name, value in values.items())


class SlaMetrics(Collector):
    def __init__(self, cache: Cache) -> None:
        self._cache = cache

    def collect(self) -> Iterator[GaugeMetricFamily]:
        stored = (each.parsed for each in self._cache.entries() if isinstance(each, Stored))
        values = [(each, _sla_values(each)) for each in stored if isinstance(each, DataSLA)]
        for name, text in _SLA_GAUGES.items():
            family = GaugeMetricFamily(f"headrace_sla_{name}", text, labels=["namespace", "sla", "metric"])
            for sla, of_sla in values:
                if (value := of_sla[name]) is not None:
                    family.add_metric([sla.metadata.namespace, sla.name, sla.spec.metric], value)
            yield family


def _sla_values(sla: DataSLA) -> dict[str, float | None]:
    return {
        "breached": sla.status.state == "Breached",
        "acknowledged": bool(sla.status.acknowledged),
        "value": sla.status.value,
        "recipients_failing": sum(bool(delivery.error) for _, delivery in next_in_line(sla.status)),
    }
