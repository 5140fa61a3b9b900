"""Every kind that Headrace defines."""

from collections.abc import Mapping

from headrace.api.checkpoint import Checkpoint
from headrace.api.connection import Connection
from headrace.api.gitsource import GitSource
from headrace.api.history import RunHistory
from headrace.api.job import Job
from headrace.api.model import Json
from headrace.api.pipeline import Pipeline
from headrace.api.pool import Pool
from headrace.api.resource import Resource
from headrace.api.revision import Revision
from headrace.api.sla import DataSLA
from headrace.api.topology import Topology

USER_KINDS: dict[str, type[Resource]] = {
    kind.__name__: kind for kind in (Connection, Pipeline, Job, Topology, DataSLA, GitSource)
}
KINDS: dict[str, type[Resource]] = {
    **USER_KINDS,
    "Revision": Revision,
    "Checkpoint": Checkpoint,
    "Pool": Pool,
}
# The operator watches and lists KINDS. History is not among those, so that it costs nothing while Jobs rest.
INSTALLED_KINDS: dict[str, type[Resource]] = {**KINDS, "RunHistory": RunHistory}


def parse(body: Mapping[str, Json]) -> Resource:
    return KINDS[body["kind"]].model_validate(body)
