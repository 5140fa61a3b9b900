"""Runs past dates, each as a Job of its own.

Such a Job is deleted once it has succeeded. Its Checkpoints stay, and they are how a later backfill
knows to skip that date, or to go on where it failed.
"""

import asyncio
import json
from collections.abc import Callable, Iterator
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

from headrace.analysis.compile import compile_plan, connection_names
from headrace.analysis.graph import build_graph
from headrace.analysis.issues import InvalidError
from headrace.analysis.parameters import ANY_RUN, SOME_RUN, all_values
from headrace.analysis.rules.tables import replacing_stages
from headrace.api.connection import Connection
from headrace.api.cron import next_tick
from headrace.api.job import Backfill, Job, PipelineRef, Schedule
from headrace.api.pipeline import PipelineSpec
from headrace.api.resource import BACKFILL_LABEL
from headrace.operations.answer import CommandError
from headrace.operations.client import NamespaceClient
from headrace.operations.lookup import checkpoints_of, find, require
from headrace.operations.one_off import Notify, await_verdict, create, delete, one_off, wanted_pipeline
from headrace.reconcile.checkpoints import JobCheckpoints

# How one date went. Its `result` is Succeeded, Skipped, Failed or NotRun.
Result = dict[str, object]

_MAX_RUNS = 10_000
_SECOND = timedelta(seconds=1)


async def plan_backfill(client: NamespaceClient, name: str, first: date, last: date) -> list[Job]:
    job = await require(client, Job, name)
    version, pipeline = await wanted_pipeline(client, job)
    await _require_fit(client, job, pipeline)
    if last > datetime.now(_zone(job.spec.schedule)).date():
        raise CommandError(f"{last} is in the future")
    every_tick = "${run.scheduledTime}" in pipeline.model_dump_json()
    jobs = []
    for moment in _moments(job.spec.schedule, first, last, every_tick=every_tick):
        jobs.append(_job_for(job, version, moment, with_time=every_tick))
        if len(jobs) > _MAX_RUNS:
            raise CommandError(f"that is more than {_MAX_RUNS} runs: give a shorter range")
    if not jobs:
        raise CommandError(f"the schedule of the Job '{name}' has no tick from {first} to {last}")
    return jobs


async def _require_fit(client: NamespaceClient, job: Job, pipeline: PipelineSpec) -> None:
    names = connection_names(job, pipeline)
    connections = {name: (await require(client, Connection, name)).spec for name in names}
    try:
        plan = compile_plan(job, pipeline, None, connections, SOME_RUN)
    except InvalidError as error:
        raise CommandError(f"the Job '{job.name}' is not valid: {error}") from None
    if plan.continuous:
        raise CommandError(f"the Job '{job.name}' is continuous, so the first date would never end")
    if not _is_dated([stage.dump() for stage in pipeline.stages]):
        raise CommandError(
            "the pipeline uses neither ${run.date} nor ${run.scheduledTime}, so each date would write the "
            "same records again. To read everything again, use `headrace reset`"
        )
    for node in replacing_stages(build_graph(pipeline, all_values(pipeline, job.spec.parameters, ANY_RUN))):
        raise CommandError(
            f"the stage '{node.name}' replaces its table, so each date would wipe out the one before. "
            "Give it scope: [{name: day, value: '${run.date}'}]"
        )
    written = {stage.name: stage.config for stage in pipeline.stages}
    for stage in plan.stages:
        if stage.config.get("mode") == "Replace" and "${run." not in json.dumps(written[stage.name]):
            raise CommandError(
                f"the stage '{stage.name}' has mode: Replace, so each date would wipe out the one before. "
                "Put ${run.date} in its path, or use ReplacePartitions"
            )


def _is_dated(value: object) -> bool:
    text = json.dumps(value)
    return "${run.date}" in text or "${run.scheduledTime}" in text


def _zone(schedule: Schedule | None) -> ZoneInfo:
    return ZoneInfo(schedule.time_zone if schedule else "UTC")


def _moments(schedule: Schedule | None, first: date, last: date, *, every_tick: bool) -> Iterator[Backfill]:
    """Each date's first tick, or all of its ticks. Without a schedule, midnight in UTC."""
    schedule, zone, now = schedule or Schedule(cron="@daily"), _zone(schedule), datetime.now(UTC)

    def start_of(day: date) -> datetime:
        return datetime.combine(day, datetime.min.time(), zone).astimezone(UTC)

    tick = next_tick(schedule, start_of(first) - _SECOND)
    while tick and tick <= now and (day := tick.astimezone(zone).date()) <= last:
        yield Backfill(date=day.isoformat(), scheduled_time=tick)
        tick = next_tick(schedule, tick if every_tick else start_of(day + timedelta(days=1)) - _SECOND)


def _job_for(job: Job, version: int, moment: Backfill, *, with_time: bool) -> Job:
    suffix = "-backfill-" + (
        f"{moment.scheduled_time:%Y%m%d-%H%M}" if with_time else moment.date.replace("-", "")
    )
    copy = one_off(job, suffix, BACKFILL_LABEL)
    pinned = PipelineRef(name=job.spec.pipeline_name, version=version)
    return copy.but(spec=copy.spec.but(pipeline=pinned, backfill=moment))


async def run_backfill(
    client: NamespaceClient,
    jobs: list[Job],
    parallel: int,
    reset_token: str | None,
    notify: Notify,
    on_result: Callable[[Result], None],
) -> list[Result]:
    """After a failure no further date begins, since the next would most likely fail in the same way."""
    results = {job.name: _result(job, "NotRun") for job in jobs}
    waiting = iter(jobs)

    async def work() -> None:
        for job in waiting:
            if any(result["result"] == "Failed" for result in results.values()):
                return
            results[job.name] = await _run(
                client, job.but(spec=job.spec.but(reset_token=reset_token)), notify
            )
            on_result(results[job.name])

    await asyncio.gather(*(work() for _ in range(min(parallel, len(jobs)))))
    return list(results.values())


async def _run(client: NamespaceClient, job: Job, notify: Notify) -> Result:
    current = await find(client, Job, job.name)
    if current and current.metadata.labels.get(BACKFILL_LABEL) != job.metadata.labels[BACKFILL_LABEL]:
        return _result(job, "Failed", message="a Job of that name exists, and is no backfill")
    if current and (current.spec != job.spec or current.status.is_true("Stalled")):
        # Its successor takes the run over, with its retries unspent.
        await delete(client, current)
        current = None
    if current is None:
        checkpoints = await checkpoints_of(client, job.name)
        if checkpoints.run_succeeded and job.spec.reset_token is None:
            return _result(job, "Skipped", checkpoints, "backfilled before")
        await create(client, job)
    ended = await await_verdict(client, Job, job.name, notify)
    checkpoints, ready = await checkpoints_of(client, job.name), ended.status.condition("Ready")
    if ready and ready.reason != "Succeeded":
        return _result(job, "Failed", checkpoints, ready.message)
    await delete(client, ended)
    return _result(job, "Succeeded", checkpoints)


def _result(job: Job, result: str, checkpoints: JobCheckpoints | None = None, message: str = "") -> Result:
    assert job.spec.backfill
    records = (checkpoints or JobCheckpoints.of([])).run_records.dump()
    return {"date": job.spec.backfill.date, "job": job.name, "result": result, **records, "message": message}
