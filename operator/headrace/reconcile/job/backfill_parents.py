"""Whether the Jobs before a follower that are no part of a backfill have the dates that it is to get."""

from datetime import date, datetime

from headrace.api.cron import schedule_problem
from headrace.api.job import Backfill, Job
from headrace.reconcile.job.backfill_plan import BackfillPlan, first_tick_on
from headrace.reconcile.job.lost_dates import is_backfilled, is_dated, is_known_loaded
from headrace.reconcile.job.observe import observe
from headrace.reconcile.view import View


def other_parents(plan: BackfillPlan, job: Job) -> list[str]:
    """To backfill a Job by name is to take its input as it is."""
    return [name for name in job.spec.after if name not in plan.members] if plan.upstream[job.name] else []


def missing_input(follower: str, name: str, moments: list[Backfill], view: View, now: datetime) -> str | None:
    start = f"the Job '{follower}' also follows '{name}', which"
    if (parent := view.get(Job, name)) is None:
        return f"{start} does not exist"
    observed, schedule = observe(parent, view, now), parent.spec.schedule
    own = observed.checkpoints
    if observed.target and not is_dated(observed):
        return None if own.latest_success else f"{start} has never succeeded"

    def has(moment: Backfill) -> bool:
        if schedule and not schedule_problem(schedule):
            if (tick := first_tick_on(schedule, date.fromisoformat(moment.date))) is None:
                return own.latest_success is not None
            moment = moment.but(scheduled_time=tick)
        return is_backfilled(observed, moment) or is_known_loaded(parent, own, moment.date)

    days = sorted({each.date for each in moments if not has(each)})
    if not days:
        return None
    which = days[0] if len(days) == 1 else f"{len(days)} of the dates, from {days[0]} to {days[-1]}"
    return (
        f"{start} is not known to have loaded {which}. Backfill '{name}' first. "
        f"If its output is there, leave out --downstream, and then backfill '{follower}' by name"
    )
