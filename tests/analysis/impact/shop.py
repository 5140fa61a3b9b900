"""A writer and its reader under the real reconcilers, in virtual time."""

from headrace.api.job import Job
from tests.analysis.impact.builders import chain, compute, read, where, write
from tests.reconcile.world import World


def writer(column, *more):
    return chain(read("raw", follow=True), compute(**{column: "price * 2"}), *more, write("orders"))


def reader(column, source="orders", *more, to="report"):
    return chain(read(source, follow=True), where(f"{column} > 0"), *more, write(to))


class Shop(World):
    def deploy(self, name, spec, annotations=None):
        self.apply("Pipeline", name, spec, annotations)
        if self.get(Job, name) is None:
            self.job(name, pipeline={"name": name})
        self.come_to_rest()

    def come_to_rest(self):
        self.settle()
        while stopping := [
            each.job for each in self.pods.values() if each.stopping_since and each.state != "Ended"
        ]:
            self.drain(stopping[0])

    def versions(self):
        return {job.name: engine.version for job in self.all(Job) for engine in self.live(job.name)}
