"""The state of each DataSLA, for Prometheus. It is read at each scrape, so a deleted SLA leaves no series."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from headrace.api.sla import DataSLA
from headrace.control.loop.cache import Cache
from headrace.control.loop.entries import Stored
from headrace.reconcile.sla.outbox import next_in_line

_HELP = {
    "breached": "1 while the DataSLA is breached.",
    "acknowledged": "1 while its breach is acknowledged.",
    "value": "The value in its status.",
    "recipients_failing": "Recipients whose next alert has failed, and waits for a retry.",
}


class SlaMetrics(Collector):
    def __init__(self, cache: Cache) -> None:
        self._cache = cache

    def collect(self) -> Iterator[GaugeMetricFamily]:
        stored = (each.parsed for each in self._cache.entries() if isinstance(each, Stored))
        values = [(each, _values(each)) for each in stored if isinstance(each, DataSLA)]
        for name, text in _HELP.items():
            family = GaugeMetricFamily(f"headrace_sla_{name}", text, labels=["namespace", "sla", "metric"])
            for sla, of_sla in values:
                if (value := of_sla[name]) is not None:
                    family.add_metric([sla.metadata.namespace, sla.name, sla.spec.metric], value)
            yield family


def _values(sla: DataSLA) -> dict[str, float | None]:
    return {
        "breached": sla.status.state == "Breached",
        "acknowledged": bool(sla.status.acknowledged),
        "value": sla.status.value,
        "recipients_failing": sum(bool(delivery.error) for _, delivery in next_in_line(sla.status)),
    }
