"""What the check for breaking changes adds to a pass over one Job, among many.

    python -m benchmarks.gate [JOBS]

Half of the Jobs write a dataset each, and the other half read those. Each figure is the CPU time of a pass,
as a ratio to the same pass with the check taken out.
"""

import sys
import time
from statistics import median
from unittest.mock import patch

from headrace.api.job import Job
from headrace.api.resource import JOB_LABEL, PIPELINE_LABEL
from headrace.reconcile.job import reconcile_job
from tests.analysis.impact.builders import LAKE, chain, compute, read, where, write
from tests.reconcile.world import World

_PARAMETERS = [{"name": "shard"}]


class IndexedWorld(World):
    """Finds by label from an index, as the control loop does."""

    def __init__(self) -> None:
        super().__init__()
        self.index: dict[tuple[str, str, str], dict[str, None]] = {}

    def _store(self, resource) -> None:
        super()._store(resource)
        for label in {JOB_LABEL, PIPELINE_LABEL} & resource.metadata.labels.keys():
            self.index.setdefault((resource.kind, label, resource.metadata.labels[label]), {})[
                resource.name
            ] = None

    def labelled(self, kind, label, value):
        return [self.get(kind, name) for name in self.index.get((kind.__name__, label, value), ())]

    def all(self, kind):
        return [each for (of_kind, _), each in self.resources.items() if of_kind == kind.__name__]

    def _siblings(self, job):
        return [self.get_checkpoint(name).spec for name in self.index.get(("Checkpoint", JOB_LABEL, job), ())]

    def get_checkpoint(self, name):
        return self.resources["Checkpoint", name]


def publish(world: World, condition: str, **fields: str) -> None:
    stages = read("raw/${shard}", follow=True), compute(**fields), where(condition), write("orders/${shard}")
    world.apply("Pipeline", "writer", chain(*stages, parameters=_PARAMETERS))
    world.reconcile("Pipeline", "writer")


def populate(jobs: int) -> World:
    world = IndexedWorld()
    world.claims.add("lake")
    world.apply("Connection", "lake", LAKE["spec"])
    publish(world, "true", total="price * 2")
    stages = read("orders/${shard}", follow=True), where("total > 0"), write("report/${shard}")
    world.apply("Pipeline", "reader", chain(*stages, parameters=_PARAMETERS))
    for shard in range(jobs // 2):
        for name in ("writer", "reader"):
            world.job(f"{name}-{shard}", pipeline={"name": name}, parameters={"shard": f"s{shard}"})
    world.settle()
    return world


def pass_seconds(world: World) -> float:
    times = []
    for _ in range(21):
        began = time.process_time()
        reconcile_job(world.get(Job, "writer-0"), world, world.now)
        times.append(time.process_time() - began)
    return median(times)


def main(jobs: int) -> None:
    world = populate(jobs)
    cases = {
        "no version changes": ("true", {"total": "price * 2"}),
        "a new version with the same columns": ("price > 0", {"total": "price * 2"}),
        "a new version with another column": ("true", {"total": "price * 2", "tax": "price / 5"}),
        "a version that is held back": ("true", {"amount": "price * 2"}),
    }
    for title, (condition, fields) in cases.items():
        publish(world, condition, **fields)
        checked = pass_seconds(world)
        with patch("headrace.reconcile.job.target.breaking_change", lambda *_: None):
            bare = pass_seconds(world)
        print(f"{title}: {checked / bare:.1f} times ({checked * 1000:.2f} ms against {bare * 1000:.2f} ms)")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
