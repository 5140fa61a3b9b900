"""Jobs that read and write folders, with their Topology and SLAs, in virtual time."""

from datetime import timedelta

from headrace.api.checkpoint import Sample
from headrace.api.job import Job, Records
from headrace.engines.checkpoint.checkpointer import extended_history
from tests.reconcile.world import World

_KINDS = ("DataSLA", "Topology", "Job", "Pipeline", "Connection")


def copying(reads, writes, follow=True, **fields):
    def place(path, **options):
        return {"connection": "lake", "path": path, **options}

    origins = [
        {"name": f"in{n}", "type": "files.read", "config": place(x, follow=follow)}
        for n, x in enumerate(reads)
    ]
    inputs = [each["name"] for each in origins]
    outs = [
        {"name": f"out{n}", "type": "files.write", "inputs": inputs, "config": place(x)}
        for n, x in enumerate(writes)
    ]
    return {"stages": [*origins, *outs], **fields}


class Estate(World):
    def __init__(self):
        super().__init__()
        self.claims.add("lake")
        self.apply("Connection", "lake", {"type": "volume", "config": {"claimName": "lake"}})

    def copy(self, name, reads, writes, follow=True, **job):
        self.apply("Pipeline", name, copying(reads.split(), writes.split(), follow))
        self.apply("Job", name, {"pipeline": {"name": name}, **job})

    def chain(self, **topology):
        for name, reads, writes in (("a", "zero", "one"), ("b", "one", "two"), ("c", "two", "three")):
            self.copy(name, reads, writes)
        self.topology(**topology)

    def topology(self, annotations=None, **spec):
        self.apply(
            "Topology", "t", spec if "selector" in spec else {"jobs": ["a", "b", "c"], **spec}, annotations
        )
        self.settle()

    def sla(self, annotations=None, **spec):
        self.apply("DataSLA", "s", {name.rstrip("_"): value for name, value in spec.items()}, annotations)
        self.settle()

    def label(self, name, **labels):
        job = self.get(Job, name)
        self._store(job.but(metadata=job.metadata.but(labels=labels)))

    @property
    def graph(self):
        return self.status("t", "Topology")

    @property
    def verdict(self):
        return self.status("s", "DataSLA")

    def deliver(self, job, records=100, errors=0, progress="Reading", **fields):
        """Each live engine commits, keeping its history as a real one does."""
        for engine in self.live(job):
            old = self.checkpoint(engine.instance, job).spec.state
            self.commit(engine, records, progress, **fields)
            checkpoint = self.checkpoint(engine.instance, job)
            totals = old.totals + Records.of(records, records - errors, errors)
            state = checkpoint.spec.state.but(
                totals=totals,
                history=extended_history(old.history, Sample(time=self.now, totals=totals)),
                delivered_at=self.now if records > errors else old.delivered_at,
            )
            self.write(checkpoint, state=state)
            if progress == "Done":
                self.end(engine, "Succeeded")
        self.settle()

    def flow(self, jobs, seconds, every=5, records=100):
        for _ in range(seconds // every):
            self.advance(seconds=every)
            for job in jobs:
                self.deliver(job, records)

    def sleep(self, **duration):
        """Time passes while the operator is down."""
        self.now += timedelta(**duration)
        self.alarms.clear()

    def settle(self):
        for _ in range(40):
            before = self.writes
            for kind in _KINDS:
                for key in [key for key in self.resources if key[0] == kind]:
                    self.reconcile(*key)
            if self.writes == before:
                return
        raise AssertionError("the reconcilers never rest")
