"""The reconciler of each kind."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from headrace.reconcile.connection import reconcile_connection
from headrace.reconcile.job import reconcile_job
from headrace.reconcile.outcome import Outcome
from headrace.reconcile.pipeline import reconcile_pipeline
from headrace.reconcile.pool import reconcile_pool
from headrace.reconcile.sla import reconcile_sla
from headrace.reconcile.topology import reconcile_topology
from headrace.reconcile.view import View

RECONCILERS: dict[str, Callable[[Any, View, datetime], Outcome]] = {
    "Connection": reconcile_connection,
    "Pipeline": reconcile_pipeline,
    "Job": reconcile_job,
    "Pool": reconcile_pool,
    "Topology": reconcile_topology,
    "DataSLA": reconcile_sla,
}
