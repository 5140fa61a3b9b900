"""What the loop tells Prometheus. No label names a resource, so their number stays small."""

from prometheus_client import Counter, Gauge, Histogram

PASSES = Counter("headrace_reconcile", "Passes, by kind and result.", ["kind", "result"])
PASS_SECONDS = Histogram("headrace_reconcile_duration_seconds", "The time of a pass, with writes.", ["kind"])
WRITES = Counter("headrace_writes", "Writes that the loop attempted, by type.", ["type"])
LINEAGE_EVENTS = Counter("headrace_lineage_events", "Attempts to post an OpenLineage event.", ["result"])
QUEUE_DEPTH = Gauge("headrace_queue_depth", "Resources that wait for a pass.")
RESOURCES = Gauge("headrace_resources", "Resources and engines at the last full list.", ["kind"])
LISTED_AT = Gauge("headrace_last_list_timestamp_seconds", "When everything was last listed.")
