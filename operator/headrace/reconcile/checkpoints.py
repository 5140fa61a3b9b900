"""A Job's Checkpoints, read as one record and written one at a time.

All of them must carry the same `Terms` before any engine starts. They differ only when a pass died
while writing new terms, or while engines restore them from a stateStore one after the other.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from headrace.api.checkpoint import Checkpoint, CheckpointSpec, Reset, Run, checkpoint_name
from headrace.api.job import Job, Records
from headrace.api.resource import JOB_LABEL, Metadata
from headrace.reconcile.outcome import Create, Replace
from headrace.reconcile.view import Engine, View


@dataclass(frozen=True)
class Terms:
    """What every grant of a Job has in common."""

    id: str
    job_uid: str | None
    instances: int
    run: Run
    reset: Reset

    @classmethod
    def of(cls, spec: CheckpointSpec) -> "Terms":
        return cls(spec.id, spec.job_uid, spec.instances, spec.run, spec.reset)


@dataclass(frozen=True)
class JobCheckpoints:
    by_instance: dict[int, Checkpoint]
    next_epoch: int

    @classmethod
    def of(cls, checkpoints: Iterable[Checkpoint], engines: Iterable[Engine] = ()) -> "JobCheckpoints":
        by_instance = {each.spec.instance: each for each in checkpoints}
        epochs = [max(each.spec.epoch, each.spec.state.epoch) for each in by_instance.values()]
        # Engines are named by epoch, and may outlive a Checkpoint that someone deleted.
        epochs += [engine.epoch for engine in engines]
        return cls(dict(sorted(by_instance.items())), 1 + max(epochs, default=0))

    @classmethod
    def read(cls, view: View, job: str, engines: Iterable[Engine] = ()) -> "JobCheckpoints":
        return cls.of(view.labelled(Checkpoint, JOB_LABEL, job), engines)

    @property
    def specs(self) -> list[CheckpointSpec]:
        return [checkpoint.spec for checkpoint in self.by_instance.values()]

    @cached_property
    def terms(self) -> Terms | None:
        """The newest terms, or None before the first run."""
        if not self.by_instance:
            return None
        # A restored Checkpoint outranks those that a rebuilt cluster made up, whatever their epochs.
        oldest = min(self.specs, key=lambda spec: (spec.state.sequence == 0, spec.run.started_at))
        same_id = (spec for spec in self.specs if spec.id == oldest.id)
        return Terms.of(max(same_id, key=lambda spec: (spec.run.first_epoch, spec.reset.epoch, spec.epoch)))

    @cached_property
    def unfinished(self) -> list[int]:
        """The instances that have yet to commit their share of the current run."""
        if self.terms is None:
            return []
        share = (self.terms.run.id, self.terms.instances)
        done = {s.instance for s in self.specs if s.run_is_done and (s.run.id, s.instances) == share}
        return [instance for instance in range(self.terms.instances) if instance not in done]

    @property
    def run_succeeded(self) -> bool:
        return self.terms is not None and not self.unfinished

    @property
    def latest_success(self) -> str | None:
        if self.terms is None:
            return None
        return self.terms.run.id if self.run_succeeded else self.terms.run.previous_success

    @property
    def totals(self) -> Records:
        return sum((spec.state.totals for spec in self.specs), Records())

    @property
    def run_records(self) -> Records:
        run_id = self.terms and self.terms.run.id
        return sum((spec.state.records for spec in self.specs if spec.state.run_id == run_id), Records())

    def holds_grant(self, engine: Engine) -> bool:
        checkpoint = self.by_instance.get(engine.instance)
        return checkpoint is not None and checkpoint.spec.epoch == engine.epoch

    def grant(self, instance: int, epoch: int) -> Replace:
        """Gives the Checkpoint to a new epoch, and so takes it from whoever had it."""
        checkpoint = self.by_instance[instance]
        return Replace(checkpoint.but(spec=checkpoint.spec.but(epoch=epoch)))

    def fence(self, job: Job, terms: Terms) -> list[Create | Replace]:
        """Puts every Checkpoint, retired ones too, under the terms. In order, so that no gap can remain."""
        count = max(terms.instances, 1 + max(self.by_instance, default=0))
        behind = [
            instance
            for instance in range(count)
            if instance not in self.by_instance or Terms.of(self.by_instance[instance].spec) != terms
        ]
        return [self.put(job, terms, each, epoch) for epoch, each in enumerate(behind, self.next_epoch)]

    def put(self, job: Job, terms: Terms, instance: int, epoch: int) -> Create | Replace:
        spec = CheckpointSpec(job=job.name, instance=instance, epoch=epoch, **vars(terms))
        if existing := self.by_instance.get(instance):
            stored = existing.spec
            spec = spec.but(credentials=stored.credentials)
            return Replace(
                existing.but(spec=spec.but(state=stored.state, format_version=stored.format_version))
            )
        metadata = Metadata(
            name=checkpoint_name(job.name, instance),
            namespace=job.metadata.namespace,
            labels={JOB_LABEL: job.name},
        )
        return Create(Checkpoint(metadata=metadata, spec=spec))
