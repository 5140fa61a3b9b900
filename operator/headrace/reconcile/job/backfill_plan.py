"""Which Jobs a backfill runs, for which dates and in which order, or why it cannot be done.

A Job that goes by the date gets a copy for each date. Any other follower would repeat its data on fresh
Checkpoints, so it runs once, as itself, after all the dates. Dated Jobs behind it then go through the dates
in their turn.
"""

import json
import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from graphlib import TopologicalSorter
from zoneinfo import ZoneInfo

from headrace.analysis.graph import Graph, build_graph
from headrace.analysis.parameters import ANY_RUN, all_values
from headrace.analysis.rules.tables import replacing_stages
from headrace.api.cron import next_tick, schedule_problem
from headrace.api.job import Backfill, Job, Schedule
from headrace.api.model import digest
from headrace.api.pipeline import PipelineSpec
from headrace.api.plan import Plan
from headrace.api.request import Request
from headrace.api.wording import timestamp
from headrace.plugin.config import DestinationConfig, OriginConfig
from headrace.reconcile.checkpoints import JobCheckpoints
from headrace.reconcile.job.breaking import BREAKING_CHANGE
from headrace.reconcile.job.target import TargetVersion, choose_target
from headrace.reconcile.job.triggers import after_cycle
from headrace.reconcile.revisions import find_revision, pipeline_revisions
from headrace.reconcile.view import View

_MAX_RUNS = 10_000
_SECOND = timedelta(seconds=1)
_DAILY = Schedule(cron="@daily")


class UnfitError(Exception):
    """The backfill cannot be done as it is asked."""


class NotYetError(UnfitError):
    """One of its Jobs waits for an edit to be validated, which takes a moment."""


@dataclass(frozen=True)
class Member:
    job: Job
    # None for a task.
    version: int | None
    is_dated: bool
    # It has a run for each tick, and not just one for each date.
    every_tick: bool = False
    # A second run of a date would add its output to that of the first.
    appends: bool = False


@dataclass(frozen=True)
class Step:
    """One date of some dated Jobs, in their order. Without a date, the one run of another Job."""

    members: tuple[Member, ...]
    day: str | None = None


@dataclass(frozen=True)
class BackfillPlan:
    # In the order of `after`, so the Job that was asked comes first.
    members: dict[str, Member]
    # For each, the members that it follows, directly or not.
    upstream: dict[str, set[str]]
    # For each dated one, its runs by date.
    moments: dict[str, dict[str, list[Backfill]]]
    steps: list[Step]

    @property
    def id(self) -> str:
        shape = [
            [name, each.is_dated, each.every_tick, sorted(self.upstream[name]), repr(each.job.spec.schedule)]
            for name, each in self.members.items()
        ]
        return digest(shape)[-12:]


def plan_backfill(job: Job, request: Request, view: View, asked_at: datetime) -> BackfillPlan:
    """Raises UnfitError."""
    assert request.first and request.last
    jobs = _with_followers(job, view) if request.downstream else [job]
    members = {each.name: _member(each, view, is_follower=each is not job) for each in jobs}
    schedule = job.spec.schedule or _DAILY
    if request.last > asked_at.astimezone(ZoneInfo(schedule.time_zone)).date():
        raise UnfitError(f"{request.last} is in the future")
    upstream: dict[str, set[str]] = {}
    rounds: dict[str, int] = {}
    schedules: dict[str, Schedule] = {}
    for each in jobs:
        parents = [name for name in each.spec.after if name in upstream]
        upstream[each.name] = set(parents).union(*(upstream[name] for name in parents))
        rounds[each.name] = max((rounds[name] + (not members[name].is_dated) for name in parents), default=0)
        schedules[each.name] = each.spec.schedule or (schedules[parents[0]] if parents else schedule)
    moments = {
        name: _moments(schedules[name], request.first, request.last, asked_at, each.every_tick)
        for name, each in members.items()
        if each.is_dated
    }
    if not moments[job.name]:
        raise UnfitError(
            tick_to_come(job, request.last, asked_at)
            or f"the schedule of the Job '{job.name}' has no tick from {request.first} to {request.last}"
        )
    steps: list[Step] = []
    for number in sorted(set(rounds.values())):
        own = [each for name, each in members.items() if rounds[name] == number]
        if dated := tuple(each for each in own if each.is_dated):
            steps += [Step(dated, day) for day in moments[job.name]]
        steps += [Step((each,)) for each in own if not each.is_dated]
    return BackfillPlan(members, upstream, moments, steps)


def tick_to_come(job: Job, last: date, now: datetime) -> str | None:
    """Why a backfill leaves out its last date, if that is today."""
    tick = first_tick_on(job.spec.schedule, last) if job.spec.schedule else None
    if tick is None or tick <= now:
        return None
    return f"{last} is left out, because the tick of the Job '{job.name}' comes only at {timestamp(tick)}"


def _with_followers(job: Job, view: View) -> list[Job]:
    followers: dict[str, list[Job]] = {}
    for each in view.all(Job):
        for name in each.spec.after:
            followers.setdefault(name, []).append(each)
    found, waiting = {job.name: job}, [job]
    while waiting:
        if cycle := after_cycle(each := waiting.pop(), view):
            raise UnfitError(f"the Job '{each.name}' waits for itself: {' after '.join(cycle)}")
        new = [follower for follower in followers.get(each.name, ()) if follower.name not in found]
        found |= {follower.name: follower for follower in new}
        waiting += new
    parents = {name: [each for each in found[name].spec.after if each in found] for name in sorted(found)}
    return [found[name] for name in TopologicalSorter(parents).static_order()]


def _member(job: Job, view: View, *, is_follower: bool) -> Member:
    if job.spec.schedule and (problem := schedule_problem(job.spec.schedule)):
        raise UnfitError(f"the Job '{job.name}' is not valid: {problem}")
    target = _target(job, view)
    if job.spec.task:
        return Member(job, None, is_dated=job.spec.task.is_dated or not is_follower)
    revision = find_revision(pipeline_revisions(view, job.spec.pipeline_name), target.version or 0)
    assert revision and revision.spec.pipeline
    pipeline = revision.spec.pipeline
    if target.plan.continuous:
        raise UnfitError(f"the Job '{job.name}' is continuous, so the first date would never end")
    if not _is_dated([stage.dump() for stage in pipeline.stages]):
        if is_follower:
            return Member(job, target.version, is_dated=False)
        raise UnfitError(
            "the pipeline uses neither ${run.date} nor ${run.scheduledTime}, so each date would write the "
            "same records again. To read everything again, use `headrace reset`"
        )
    graph = build_graph(pipeline, all_values(pipeline, job.spec.parameters, ANY_RUN))
    if problem := _wipes_out(pipeline, target.plan, graph) or _reads_all_again(graph):
        raise UnfitError(f"in the Job '{job.name}', {problem}")
    every_tick = "${run.scheduledTime}" in pipeline.model_dump_json()
    return Member(job, target.version, is_dated=True, every_tick=every_tick, appends=_appends(graph))


def _target(job: Job, view: View) -> TargetVersion:
    target, obstacle = choose_target(job, view, JobCheckpoints.read(view, job.name))
    if target and (obstacle is None or obstacle.reason == "RolledBack"):
        return target
    assert obstacle
    # A copy of the Job has no past to be compared with, so nothing would hold it back.
    what = "has a breaking change to settle first" if obstacle.reason == BREAKING_CHANGE else "cannot run"
    kind = NotYetError if obstacle.reason in ("PipelinePending", "ConnectionPending") else UnfitError
    raise kind(f"the Job '{job.name}' {what}: {obstacle.message}")


def _is_dated(value: object) -> bool:
    text = json.dumps(value)
    return "${run.date}" in text or "${run.scheduledTime}" in text


def _wipes_out(pipeline: PipelineSpec, plan: Plan, graph: Graph) -> str | None:
    for node in replacing_stages(graph):
        return (
            f"the stage '{node.name}' replaces its table, so each date would wipe out the one before. "
            "Give it scope: [{name: day, value: '${run.date}'}]"
        )
    written = {stage.name: stage.config for stage in pipeline.stages}
    for stage in plan.stages:
        if stage.config.get("mode") == "Replace" and "${run." not in json.dumps(written[stage.name]):
            return (
                f"the stage '{stage.name}' has mode: Replace, so each date would wipe out the one before. "
                "Put ${run.date} in its path, or use ReplacePartitions"
            )
    return None


def _reads_all_again(graph: Graph) -> str | None:
    """Follows each destination back to its origins, as far as no stage selects records by the date."""
    waiting = [name for name, node in graph.nodes.items() if isinstance(node.config, DestinationConfig)]
    seen = set(waiting)
    for name in waiting:
        config, stage = graph.nodes[name].config, graph.nodes[name].stage
        if isinstance(config, OriginConfig) and not (config.delivers_everything() or _is_dated(stage.config)):
            return (
                f"the stage '{name}' reads what is new whatever the date, so each date would get all of "
                "its input again. Have ${run.date} choose what it reads, or else give it read: All"
            )
        condition = re.split(r"(?i)\bwhere\b", str(stage.config.get("query")), maxsplit=1)[1:]
        if not _is_dated({"filter": stage.config, "sql": condition}.get(stage.type)):
            new = sorted({lane.stage for lane in graph.inputs[name] if lane.carries_data} - seen)
            seen.update(new)
            waiting.extend(new)
    return None


def _appends(graph: Graph) -> bool:
    return any(
        isinstance(node.config, DestinationConfig)
        and node.stage.type != "discard"
        and any(lane.carries_data for lane in graph.inputs[node.name])
        and node.config.write_mode(None) in ("Append", "Unstated")
        and not _is_dated(node.stage.config.get("scope"))
        for node in graph.nodes.values()
    )


def first_tick_on(schedule: Schedule, day: date) -> datetime | None:
    zone = ZoneInfo(schedule.time_zone)
    tick = next_tick(schedule, datetime.combine(day, datetime.min.time(), zone).astimezone(UTC) - _SECOND)
    return tick if tick and tick.astimezone(zone).date() == day else None


@lru_cache(maxsize=16)
def _moments(
    schedule: Schedule, first: date, last: date, now: datetime, every_tick: bool
) -> dict[str, list[Backfill]]:
    """Each date's first tick, or all of its ticks."""
    zone, found, runs = ZoneInfo(schedule.time_zone), dict[str, list[Backfill]](), 0

    def start_of(day: date) -> datetime:
        return datetime.combine(day, datetime.min.time(), zone).astimezone(UTC)

    tick = next_tick(schedule, start_of(first) - _SECOND)
    while tick and tick <= now and (day := tick.astimezone(zone).date()) <= last:
        if (runs := runs + 1) > _MAX_RUNS:
            raise UnfitError(f"that is more than {_MAX_RUNS} runs: give a shorter range")
        found.setdefault(day.isoformat(), []).append(Backfill(date=day.isoformat(), scheduled_time=tick))
        tick = next_tick(schedule, tick if every_tick else start_of(day + timedelta(days=1)) - _SECOND)
    return found
