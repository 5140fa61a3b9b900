"""Finds how data flows between Jobs, from their manifests alone.

    flow = discover(footprint(job, pipeline, connections) for ...)
    flow.downstream("job/clean-orders")

A `Footprint` is what one Job reads and writes. `discover` decides which of those datasets are the same,
and the `Flow` answers questions about the graph that results.
"""

from headrace.analysis.discovery.flow import Flow, job_id, job_names
from headrace.analysis.discovery.footprints import (
    TASK_STAGE,
    Access,
    Footprint,
    footprint,
    task_datasets,
    task_footprint,
)
from headrace.analysis.discovery.joining import discover

__all__ = [
    "TASK_STAGE",
    "Access",
    "Flow",
    "Footprint",
    "discover",
    "footprint",
    "job_id",
    "job_names",
    "task_datasets",
    "task_footprint",
]
