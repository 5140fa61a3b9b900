"""One namespace in memory, with a clock that moves when told and engines that do as told.

It plays the control loop for the real reconcilers, and checks the protocol's safety rules at each change.
"""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import count

from headrace.api.checkpoint import Checkpoint, Stamped, checkpoint_name
from headrace.api.job import Job, Records
from headrace.api.kinds import parse
from headrace.api.plan import Report
from headrace.api.pool import Pool
from headrace.reconcile.kinds import RECONCILERS
from headrace.reconcile.outcome import (
    Annotate,
    Create,
    Delete,
    RemoveEngine,
    Replace,
    StartEngine,
    StopEngine,
)
from headrace.reconcile.view import Engine

FINITE = {"count": 10}
CONTINUOUS = {"follow": True}


def pipeline_spec(origin=FINITE, where="id >= 0", origin_name="numbers", renamed_from=None, **fields):
    source = {"name": origin_name, "type": "generate", "config": origin, "renamedFrom": renamed_from}
    keep = {"name": "keep", "type": "filter", "inputs": [origin_name], "config": {"where": where}}
    return {"stages": [source, keep, {"name": "sink", "type": "discard", "inputs": ["keep"]}], **fields}


class World:
    def __init__(self, now=datetime(2026, 6, 1, 12, 0, 10, tzinfo=UTC)):
        self.now = now
        self.resources, self.pods, self.alarms = {}, {}, {}
        self.secrets, self.secret_versions, self.claims = {}, {}, set()
        self.launches, self.events = [], []
        self.writes = 0
        self._serial = count(1)

    # What reconcilers see.

    def get(self, kind, name):
        return self.resources.get((kind.__name__, name))

    peek = get

    def all(self, kind):
        return [each for (of_kind, _), each in sorted(self.resources.items()) if of_kind == kind.__name__]

    def labelled(self, kind, label, value):
        # The real view has an index for this, so it is no look at all of a kind.
        return [each for each in World.all(self, kind) if each.metadata.labels.get(label) == value]

    def referring(self, kind, to, name):
        return [each for each in self.all(kind) if (to.__name__, name) in each.references()]

    def engines(self, job):
        return [engine for engine in self.pods.values() if engine.job == job]

    def secret_keys(self, name):
        return self.secrets.get(name)

    def secret_version(self, name):
        return self.secret_versions.get(name)

    def has_claim(self, name):
        return name in self.claims

    # What users do.

    def apply(self, kind, name, spec, annotations=None):
        metadata = {"name": name, "annotations": annotations or {}}
        new = parse({"kind": kind, "metadata": metadata, "spec": spec})
        if old := self.resources.get((kind, name)):
            generation = old.metadata.generation + (old.spec != new.spec)
            metadata = old.metadata.but(generation=generation, annotations=new.metadata.annotations)
            self._store(old.but(spec=new.spec, metadata=metadata))
        else:
            self._create(new)

    def pipeline(self, *args, name="p", **fields):
        self.apply("Pipeline", name, pipeline_spec(*args, **fields))

    def job(self, name="j", **spec):
        self.apply("Job", name, {"pipeline": {"name": "p"}, **spec})

    def edit(self, name="j", annotations=None, **fields):
        job = self.get(Job, name)
        annotations = job.metadata.annotations if annotations is None else annotations
        self.apply("Job", name, job.spec.dump() | fields, annotations)

    def annotate(self, name, annotations):
        job = self.get(Job, name)
        merged = {
            key: text for key, text in (job.metadata.annotations | annotations).items() if text is not None
        }
        self._store(job.but(metadata=job.metadata.but(annotations=merged)))

    def delete(self, kind, name):
        del self.resources[kind, name]

    def lose_status(self, name="j"):
        job = self.get(Job, name)
        self._store(job.but(status=type(job.status)()))

    # What tests look at.

    def status(self, name="j", kind="Job"):
        return self.resources[kind, name].status

    def ready(self, name="j", kind="Job"):
        """Which of the three conditions holds, and why."""
        (holding,) = [each for each in self.status(name, kind).conditions if each.status == "True"]
        return holding.type, holding.reason

    def message(self, name="j", kind="Job"):
        return self.status(name, kind).condition("Ready").message

    def live(self, job="j"):
        return [engine for engine in self.engines(job) if engine.state in ("Starting", "Running")]

    def checkpoint(self, instance=0, job="j"):
        return self.get(Checkpoint, checkpoint_name(job, instance))

    def runs(self, job="j"):
        """The runs for which an engine was started, oldest first."""
        return list({each.run.id: each.run for each in self.launches if each.plan.job == job}.values())

    def told(self, reason):
        return [event.message for event in self.events if event.reason == reason]

    # The control loop.

    def reconcile(self, kind, name, die_after=None):
        resource = self.resources[kind, name]
        outcome = RECONCILERS[kind](resource, self, self.now)
        for change in outcome.changes[:die_after]:
            self._make(change)
        if die_after is not None:
            return
        assert outcome.wake_at is None or outcome.wake_at > self.now
        self.alarms[kind, name] = outcome.wake_at
        if outcome.status != resource.status:
            self._store(
                self.resources[kind, name].but(
                    status=type(outcome.status).model_validate(outcome.status.dump())
                )
            )
        self.events += outcome.events

    def settle(self):
        for _ in range(30):
            before = self.writes
            # Jobs come first, so that they meet references that are not reconciled yet.
            for kind in ("Job", "Pipeline", "Connection", "Pool"):
                for key in [key for key in self.resources if key[0] == kind]:
                    if key in self.resources:
                        self.reconcile(*key)
            if self.writes == before:
                return
        raise AssertionError("the reconcilers never rest")

    def advance(self, on_wake=lambda: None, **duration):
        """Lets time pass. As in the real loop, a pass happens only when one was asked for."""
        end = self.now + timedelta(**duration)
        while due := [at for key, at in self.alarms.items() if at and at <= end and key in self.resources]:
            self.now = min(due)
            self.settle()
            on_wake()
        self.now = end

    def _make(self, change):
        self.writes += 1
        match change:
            case Create(resource):
                assert (resource.kind, resource.name) not in self.resources
                self._create(resource)
            case Replace(Pool() as pool):
                assert pool.metadata.resource_version == self.get(Pool, pool.name).metadata.resource_version
                self._store(pool)
            case Replace(resource):
                self._replace(resource)
            case Annotate(resource, annotations):
                self.annotate(resource.name, annotations)
            case Delete(resource):
                self.delete(resource.kind, resource.name)
            case StartEngine():
                self._start(change)
            case StopEngine(engine):
                self.change(engine, stopping_since=self.now)
            case RemoveEngine(engine):
                assert engine.state == "Ended" or not self.may_write(engine)
                del self.pods[engine.name]

    def _create(self, resource):
        stamp = {"uid": f"uid{next(self._serial)}", "generation": 1, "creation_timestamp": self.now}
        self._store(resource.but(metadata=resource.metadata.but(**stamp)))

    def _store(self, resource):
        self.writes += 1
        metadata = resource.metadata.but(resource_version=str(next(self._serial)))
        self.resources[resource.kind, resource.name] = resource.but(metadata=metadata)

    def _replace(self, checkpoint):
        old, new = self.get(Checkpoint, checkpoint.name), checkpoint.spec
        assert old.metadata.resource_version == checkpoint.metadata.resource_version
        if new.state != old.spec.state:
            (task,) = (each for each in self.engines(new.job) if each.epoch == old.spec.epoch)
            assert task.is_task, "the operator changed an engine's state"
            assert task.report.outcome == "Succeeded" and not old.spec.run_is_done
            assert new.but(state=old.spec.state) == old.spec
            self._store(checkpoint)
            return
        assert all(new.epoch > each.epoch for each in self._siblings(new.job)), "an epoch did not rise"
        assert new.run.first_epoch <= new.epoch and new.reset.epoch <= new.epoch
        if new.but(epoch=0) != old.spec.but(epoch=0):
            assert not self.live(new.job), "the terms changed under a live engine"
        self._store(checkpoint)

    def _siblings(self, job):
        return [each.spec for each in self.all(Checkpoint) if each.spec.job == job]

    def _start(self, order):
        launch, job = order.launch, order.job
        siblings = self._siblings(job.name)
        assert self.checkpoint(launch.instance, job.name).spec.epoch == launch.epoch
        assert sorted(each.instance for each in siblings) == list(range(len(siblings)))
        assert len(order.checkpoints) == len(siblings) >= launch.instances
        for each in siblings:
            assert (each.run, each.instances, each.job_uid) == (
                launch.run,
                launch.instances,
                job.metadata.uid,
            )
            assert (each.id, each.reset) == (siblings[0].id, siblings[0].reset)
        for other in self.live(job.name):
            assert other.instance != launch.instance, "two engines for one instance"
            assert other.restart_hash == order.restart_hash, "two versions side by side"
        name = f"{job.metadata.uid}-{launch.instance}-{launch.epoch}"
        assert name not in self.pods
        self.launches.append(launch)
        self.pods[name] = Engine(
            name=name,
            job=job.name,
            job_uid=job.metadata.uid,
            instance=launch.instance,
            epoch=launch.epoch,
            run_id=launch.run.id,
            version=launch.plan.version,
            restart_hash=order.restart_hash,
            state="Running",
            created_at=self.now,
            is_task=launch.plan.task is not None,
        )

    # What engines do.

    def change(self, engine, **fields):
        self.pods[engine.name] = replace(self.pods[engine.name], **fields)

    def may_write(self, engine):
        checkpoint = self.checkpoint(engine.instance, engine.job)
        return checkpoint is not None and checkpoint.spec.epoch == engine.epoch

    def write(self, checkpoint, **fields):
        self._store(checkpoint.but(spec=checkpoint.spec.but(**fields)))

    def commit(self, engine, records=1, progress="Reading", **fields):
        """Stores a checkpoint, unless the engine has been fenced."""
        if not self.may_write(engine):
            return False
        checkpoint = self.checkpoint(engine.instance, engine.job)
        plan = next(
            x.plan for x in reversed(self.launches) if (x.plan.job, x.epoch) == (engine.job, engine.epoch)
        )
        old, counts = checkpoint.spec.state, Records.of(records, records)
        state = old.but(
            epoch=engine.epoch,
            sequence=old.sequence + 1,
            time=self.now,
            instances=checkpoint.spec.instances,
            run_id=engine.run_id,
            progress=progress,
            records=old.records + counts if old.run_id == engine.run_id else counts,
            totals=old.totals + counts,
            sources={x.name: Stamped(epoch=engine.epoch, value=x.source) for x in plan.stages if x.source},
            **fields,
        )
        self.write(checkpoint, state=state)
        return True

    def end(self, engine, outcome=None, **report):
        """Without an outcome it was killed, and the keywords are what the back end knows."""
        ending = {"report": Report(outcome=outcome, **report)} if outcome else report
        self.change(engine, state="Ended", ended_at=self.now, **ending)

    def finish(self, job="j", records=10):
        for engine in self.live(job):
            self.end(engine, "Succeeded" if self.commit(engine, records, "Done") else "Fenced")
        self.settle()

    def fail(self, job="j", **report):
        self.end(self.live(job)[0], "Failed", **{"reason": "StageFailed", "message": "it broke", **report})
        self.settle()

    def drain(self, job="j"):
        stopping = [engine for engine in self.live(job) if engine.stopping_since]
        assert stopping
        for engine in stopping:
            self.end(engine, "Drained" if self.commit(engine) else "Fenced")
        self.settle()

    def start(self, origin=FINITE, **spec):
        self.pipeline(origin)
        self.job(**spec)
        self.settle()
        return self.live()
