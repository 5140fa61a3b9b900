"""What can start a run: tokens, requests, ticks, and the successes of other Jobs.

Each `Run` records what has been consumed up to it, so storing a run consumes its triggers in the
same write, and none is consumed twice.
"""

from dataclasses import dataclass
from datetime import datetime

from headrace.api.checkpoint import was_spent
from headrace.api.cron import latest_tick, next_tick, schedule_problem
from headrace.api.job import Job, ScheduleStatus
from headrace.reconcile.checkpoints import Terms
from headrace.reconcile.job.requests import asks_for_tables, asks_to_rerun, asks_to_reset
from headrace.reconcile.job.upstream import Following, follow
from headrace.reconcile.view import View


@dataclass(frozen=True)
class Triggers:
    """Those that no run has consumed yet."""

    reset: bool
    token: bool
    tick: datetime | None
    following: Following


def pending_triggers(
    job: Job, view: View, terms: Terms | None, schedule: ScheduleStatus | None, now: datetime
) -> Triggers:
    run_token = terms.run.token if terms else initial_tokens(job)[0]
    is_asked = asks_to_rerun(job, terms) or asks_for_tables(job, view, terms)
    tick = None
    if job.spec.schedule and schedule:
        since = max(schedule.since, terms.run.tick) if terms and terms.run.tick else schedule.since
        tick = latest_tick(job.spec.schedule, since, now)
    return Triggers(
        reset=wants_reset(job, terms),
        token=is_asked or _is_new(job.spec.run_token, run_token, terms.run.spent_tokens if terms else []),
        tick=tick,
        following=follow(job, view, terms.run if terms else None, tick),
    )


def wants_reset(job: Job, terms: Terms | None) -> bool:
    if asks_to_reset(job, terms):
        return True
    if terms is None:
        return _is_new(job.spec.reset_token, initial_tokens(job)[1], [])
    return _is_new(job.spec.reset_token, terms.reset.token, terms.reset.spent_tokens)


def ignored_tokens(job: Job, terms: Terms | None) -> list[str]:
    """A warning for each token that the Job had before its latest one."""
    if terms is None:
        return []
    given = {
        "runToken": (job.spec.run_token, terms.run.spent_tokens),
        "resetToken": (job.spec.reset_token, terms.reset.spent_tokens),
    }
    return [
        f"its {name} is one that it had before, so it starts nothing: only new text does"
        for name, (token, spent) in given.items()
        if token and was_spent(token, spent)
    ]


def initial_tokens(job: Job) -> list[str]:
    """Tokens that a Job is created with are no change, or git would start it early in each new cluster."""
    return job.status.initial_tokens or [job.spec.run_token or "", job.spec.reset_token or ""]


def schedule_status(job: Job, now: datetime) -> ScheduleStatus | None:
    schedule, known = job.spec.schedule, job.status.schedule
    if schedule is None or schedule_problem(schedule):
        return None
    expression = f"{schedule.cron} {schedule.time_zone}"
    if known and known.expression == expression:
        since = known.since
    elif job.status.conditions:
        # An edited schedule must not catch up on ticks from before the edit.
        since = now.replace(microsecond=0)
    else:
        since = job.metadata.creation_timestamp or now.replace(microsecond=0)
    return ScheduleStatus(expression=expression, since=since, next_tick=next_tick(schedule, now))


def after_cycle(job: Job, view: View) -> list[str] | None:
    """A chain of `after` that leads from the Job back to it."""
    chains, seen = [[job.name, name] for name in job.spec.after], set()
    while chains:
        chain = chains.pop()
        if chain[-1] == job.name:
            return chain
        if chain[-1] not in seen and (upstream := view.get(Job, chain[-1])):
            seen.add(chain[-1])
            chains += [[*chain, name] for name in upstream.spec.after]
    return None


def _is_new(token: str | None, consumed: str | None, spent: list[str]) -> bool:
    # Removing a token asks for nothing, and nor does a revert that brings back an earlier one.
    return bool(token and token != consumed and not was_spent(token, spent))
