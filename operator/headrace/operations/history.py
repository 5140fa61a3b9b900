"""A Job's runs, with those of its backfills and replays: what is stored, and what is still going on."""

from collections.abc import Callable

from headrace.api.checkpoint import Checkpoint
from headrace.api.history import CONCEALED, RunRecord, Series
from headrace.api.job import Job, RunSummary
from headrace.api.resource import BACKFILL_LABEL, REPLAY_LABEL
from headrace.api.wording import did_you_mean
from headrace.control.history import RUNS_KEPT, Pages
from headrace.control.ports import RefusedError
from headrace.operations.answer import CommandError
from headrace.operations.client import NamespaceClient
from headrace.operations.lookup import find, parsed
from headrace.reconcile.checkpoints import JobCheckpoints
from headrace.reconcile.job.history import merged, recorded, summarised

_SERIES: tuple[Series, ...] = ("runs", "repairs")


async def listed_runs(client: NamespaceClient, job: Job, notify: Callable[[str], None]) -> list[RunRecord]:
    """A role that was written for release 0.1.0 has no right to history."""
    try:
        return await runs_of(client, job)
    except RefusedError as error:
        notify(f"only the runs in the Job's status are listed: {error}")
        return [_without_hidden(summarised(job.name, each), job) for each in reversed(job.status.runs)]


async def runs_of(client: NamespaceClient, job: Job, only: str | None = None) -> list[RunRecord]:
    """Oldest first. Given a run's id, it may leave out other runs."""
    # Before the pages: a run that has left the Checkpoints by now is in those.
    jobs = {job.name: job} | {
        body["metadata"]["name"]: parsed(Job, body)
        for body in await client.store.list("Job", client.namespace)
        if job.name in map(body["metadata"].get("labels", {}).get, (BACKFILL_LABEL, REPLAY_LABEL))
    }
    checkpoints = await client.store.list("Checkpoint", client.namespace)
    stored = [each for series in _SERIES for each in await Pages(client.store, job, series).read(only)]
    if parent := job.parent and await find(client, Job, job.parent):
        stored += [
            each for each in await Pages(client.store, parent, "repairs").read(only) if each.job == job.name
        ]
    runs = {each.key: each for each in stored}
    for name in {*jobs, *(each.job for each in stored if not each.finished_at)}:
        own = JobCheckpoints.of(
            parsed(Checkpoint, body) for body in checkpoints if body["spec"]["job"] == name
        )
        for news in _present(name, jobs.get(name), own, runs):
            known = runs.get(news.key)
            if (run := merged(known, news)) != known:
                runs[run.key] = _without_hidden(run, jobs.get(name, job))
    return sorted(runs.values(), key=lambda each: (each.started_at, each.job, len(each.id), each.id))


def _without_hidden(run: RunRecord, job: Job) -> RunRecord:
    """For a message that comes from the Job's status."""
    shown = run.versions[-1].parameters if run.versions else {}
    return run.without(
        value for name, value in job.spec.parameters.items() if shown.get(name, CONCEALED) == CONCEALED
    )


def _present(
    name: str, job: Job | None, checkpoints: JobCheckpoints, stored: dict[str, RunRecord]
) -> list[RunRecord]:
    summaries = {each.id: each for each in (job.status.runs if job else ())}
    records = [summarised(name, each) for each in summaries.values()]
    if checkpoints.terms is None:
        return records
    run = checkpoints.terms.run
    for each in stored.values():
        if (
            each.job == name
            and not each.finished_at
            and each.started_at < run.started_at
            and each.id not in summaries
        ):
            records.append(
                each.but(phase="Stopped", message="how it ended was not recorded", engines=0, versions=[])
            )
    known = stored.get(f"{name}/{run.id}")
    summary = summaries.get(run.id)
    if job is None and known:
        summary = _of_deleted_job(known, checkpoints)
    # A stored end is final for as long as the status agrees. The Checkpoints may be older than the page.
    if summary and not (
        known and known.finished_at and (job is None or known.finished_at == summary.finished_at)
    ):
        records.append(recorded(name, run, summary, checkpoints.specs))
    return records


def _of_deleted_job(known: RunRecord, checkpoints: JobCheckpoints) -> RunSummary:
    summary = RunSummary(**{name: getattr(known, name) for name in RunSummary.model_fields})
    end = max((each.state.time for each in checkpoints.specs if each.state.time), default=known.started_at)
    summary = summary.but(finished_at=max(end, known.started_at).replace(microsecond=0))
    if checkpoints.run_succeeded:
        return summary.but(phase="Succeeded", message=None)
    return summary.but(phase="Stopped", message="its Job was deleted")


async def require_run(client: NamespaceClient, job: Job, wanted: str) -> RunRecord:
    """By its id, or as JOB/ID. Backfills that begin in the same second have the same id."""
    runs = await runs_of(client, job, wanted.rpartition("/")[2])
    found = [each for each in runs if wanted in (each.id, each.key)]
    if len(found) == 1:
        return found[0]
    if found:
        raise CommandError(f"several runs have that id: give one of {', '.join(each.key for each in found)}")
    hint = did_you_mean(wanted, [each.id for each in runs])
    raise CommandError(f"the Job '{job.name}' has no run '{wanted}' among the last {RUNS_KEPT}{hint}")
