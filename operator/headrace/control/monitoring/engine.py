"""What one engine has done since it started, committed or not."""

import socket
from collections.abc import Iterator
from functools import cache
from typing import Any

from prometheus_client import CollectorRegistry, MetricsHandler, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric, SummaryMetricFamily
from prometheus_client.registry import Collector

from headrace.api.plan import Launch
from headrace.control.monitoring import INSTANCE, JOB_LABELS
from headrace.engines.standard.stats import EngineStats

_LABELS = [*JOB_LABELS, INSTANCE]


class EngineMetrics(Collector):
    def __init__(self, launch: Launch, stats: EngineStats) -> None:
        self._stats = stats
        self._stages = [stage.name for stage in launch.plan.stages]
        self._own = [launch.plan.namespace, launch.plan.job, str(launch.instance)]

    def collect(self) -> Iterator[Metric]:
        yield from self._records()
        yield from self._checkpoints()
        yield from self._of_plugins()

    def _records(self) -> Iterator[Metric]:
        stats, tally = self._stats, self._stats.tally
        records = CounterMetricFamily(
            "headrace_engine_records", "Records read, written and refused.", labels=[*_LABELS, "direction"]
        )
        for direction, count in stats.counted.model_dump(by_alias=True).items():
            records.add_metric([*self._own, direction], count)
        stages = CounterMetricFamily(
            "headrace_engine_stage_records",
            "Records that entered a stage, and that it refused.",
            labels=[*_LABELS, "stage", "direction"],
        )
        # What has left a stage is no counter: it falls when a destination refuses a record.
        for stage in self._stages:
            stages.add_metric([*self._own, stage, "in"], tally.entered[stage])
            stages.add_metric([*self._own, stage, "errors"], tally.failed[stage])
        lags = GaugeMetricFamily(
            "headrace_engine_lag_seconds", "The age of the oldest unread input.", labels=[*_LABELS, "stage"]
        )
        for stage, lag in dict(stats.lags).items():
            lags.add_metric([*self._own, stage], lag)
        yield from (records, stages, lags)

    def _checkpoints(self) -> Iterator[Metric]:
        stats = self._stats
        took = SummaryMetricFamily(
            "headrace_engine_checkpoint_duration_seconds", "Checkpoints, with their commits.", labels=_LABELS
        )
        took.add_metric(self._own, stats.checkpoints, stats.checkpoint_seconds)
        last = GaugeMetricFamily(
            "headrace_engine_last_checkpoint_timestamp_seconds", "When the latest ended.", labels=_LABELS
        )
        if stats.checkpointed_at is not None:
            last.add_metric(self._own, stats.checkpointed_at)
        yield from (took, last)

    def _of_plugins(self) -> Iterator[Metric]:
        labels = [*_LABELS, "stage", "name"]
        counts = CounterMetricFamily("headrace_engine_plugin_count", "What stages count.", labels=labels)
        gauges = GaugeMetricFamily("headrace_engine_plugin_value", "What stages measure.", labels=labels)
        for stage, metrics in dict(self._stats.metrics).items():
            for name, value in metrics.counts().items():
                counts.add_metric([*self._own, stage, name], value)
            for name, value in metrics.gauges().items():
                gauges.add_metric([*self._own, stage, name], value)
        yield from (counts, gauges)


def answer(connection: socket.socket, peer: Any, launch: Launch, stats: EngineStats) -> None:
    """Answers one HTTP request."""
    scraped = CollectorRegistry()
    scraped.register(_process())
    scraped.register(EngineMetrics(launch, stats))
    MetricsHandler.factory(scraped)(connection, peer, None)


@cache
def _process() -> ProcessCollector:
    return ProcessCollector(registry=None)
