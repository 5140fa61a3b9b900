"""What a pass has to tell the Job's history.

A run is told when an engine starts for it, when it ends, and once more before the Checkpoints pass to the
next run, whose engines overwrite its counts. The control loop stores this before it makes the pass's changes.
So a pass that dies is repeated with the same news, and `merged` makes a repeat change nothing. A Job at rest
tells nothing.
"""

import json
from collections.abc import Iterator, Sequence

from headrace.api.checkpoint import Checkpoint, CheckpointSpec, Run
from headrace.api.commit import noted_commit
from headrace.api.history import CONCEALED, Load, RunRecord, RunVersion
from headrace.api.job import Job, JobStatus, Records, RunSummary
from headrace.api.model import Json
from headrace.api.wording import shorten
from headrace.reconcile.job.observe import ObservedJob
from headrace.reconcile.job.status import closed_run
from headrace.reconcile.outcome import Change, Create, Replace, RunNews, StartEngine
from headrace.reconcile.revisions import find_revision, pipeline_revisions

_VERSIONS_KEPT = 10
_PARAMETERS_KEPT = 100
_LONGEST_PARAMETER = 200


def run_news(observed: ObservedJob, changes: Sequence[Change], status: JobStatus) -> RunNews | None:
    job = observed.job
    if not (records := list(_changed_runs(observed, changes, status))):
        return None
    # These are for runs that an earlier release made, or that could not be stored in their time.
    earlier = [summarised(job.name, each) for each in reversed(status.runs[1:])]
    parent = observed.view.get(Job, job.parent) if job.parent else None
    hidden = observed.target.plan.hidden_values if observed.target else list(job.spec.parameters.values())
    told = [each.without(hidden) for each in (*earlier, *records)]
    return RunNews(parent or job, "repairs" if parent else "runs", told)


def _changed_runs(observed: ObservedJob, changes: Sequence[Change], status: JobStatus) -> Iterator[RunRecord]:
    terms, specs, name = observed.checkpoints.terms, observed.checkpoints.specs, observed.job.name
    if terms is None:
        return
    summaries = {each.id: each for each in status.runs}
    # A pass has handed only some Checkpoints to this run, and may not have seen the others' last counts.
    for old in {each.run.id: each.run for each in specs if each.run.id != terms.run.id}.values():
        if old.id in summaries and any(each.state.run_id == old.id for each in specs):
            yield recorded(name, old, summaries[old.id], specs)
    summary = summaries[terms.run.id]
    written = (each.resource for each in changes if isinstance(each, Create | Replace))
    runs = (each.spec.run for each in written if isinstance(each, Checkpoint))
    successor = next((each for each in runs if each.id != terms.run.id), None)
    epochs = [each.launch.epoch for each in changes if isinstance(each, StartEngine)]
    if successor:
        yield recorded(name, terms.run, closed_run(summary, successor, successor.previous_success), specs)
    elif epochs:
        record = recorded(name, terms.run, summary, specs)
        yield record.but(
            versions=[_version(observed, min(epochs))], engines=len(epochs), last_epoch=max(epochs)
        )
    elif summary.finished_at and summary not in observed.job.status.runs:
        yield recorded(name, terms.run, summary, specs)


def _version(observed: ObservedJob, epoch: int) -> RunVersion:
    job, target = observed.job, observed.target
    assert target
    plan = target.plan
    revision = find_revision(pipeline_revisions(observed.view, plan.pipeline), plan.version or 0)
    return RunVersion(
        epoch=epoch,
        version=plan.version,
        digest=target.digest,
        image=plan.task.image if plan.task else None,
        commit=revision.spec.commit if revision else None,
        job_commit=noted_commit(job.metadata, job.spec),
        parameters={
            name: _brief(value) if name in plan.shown_parameters else CONCEALED
            for name, value in list(plan.job_parameters.items())[:_PARAMETERS_KEPT]
        },
    )


def _brief(value: Json) -> Json:
    text = value if isinstance(value, str) else json.dumps(value)
    return value if len(text) <= _LONGEST_PARAMETER else shorten(text, _LONGEST_PARAMETER)


def summarised(job: str, summary: RunSummary) -> RunRecord:
    return RunRecord(job=job, **dict(summary))


def recorded(job: str, run: Run, summary: RunSummary, specs: Sequence[CheckpointSpec]) -> RunRecord:
    """With what the Checkpoints hold of the run, those of retired instances included."""
    states = [each.state for each in specs if each.state.run_id == run.id]
    loads = (Load.unpacked(each.load) for each in states)
    return summarised(job, summary).but(
        date=run.date,
        scheduled_time=run.scheduled_time,
        records=sum((each.records for each in states), Records()),
        load=Load.total(filter(None, loads)).fitted(),
    )


def merged(stored: RunRecord | None, new: RunRecord) -> RunRecord:
    """All that two records of one run tell. It is the same if `new` is merged in twice."""
    if stored is None:
        return new
    if new.load is None:
        # A status is a pass behind at times, so it only ends a run whose end was never stored.
        is_news = new.finished_at and (not stored.finished_at or new.phase == "Succeeded" != stored.phase)
        if not is_news:
            return stored
        new = new.but(date=stored.date, scheduled_time=stored.scheduled_time, load=stored.load)
    versions = list(stored.versions)
    for each in (each for each in new.versions if each.epoch >= stored.last_epoch):
        if not versions or each.but(epoch=0) != versions[-1].but(epoch=0):
            versions.append(each)
    # The first stays.
    del versions[1 : 1 - _VERSIONS_KEPT]
    # It was stored without the values of that time's parameters, which an edit may have changed since.
    is_same_failure = stored.phase == new.phase == "Failed" and stored.finished_at == new.finished_at
    return new.but(
        message=stored.message if is_same_failure else new.message,
        version=new.version or stored.version,
        versions=versions,
        engines=stored.engines + new.engines * (new.last_epoch > stored.last_epoch),
        last_epoch=max(stored.last_epoch, new.last_epoch),
    )
