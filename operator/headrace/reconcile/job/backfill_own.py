"""The dates of a backfill that a Job's own run stands for.

A copy beside an unfinished run would load that date twice, since an edit or a rerun resumes the run. So the
backfill asks for that rerun itself. Its success then starts the followers, which need no copies either.
"""

from datetime import date, timedelta
from typing import Literal

from headrace.api.checkpoint import Run
from headrace.api.job import Backfill
from headrace.api.model import digest
from headrace.reconcile.checkpoints import JobCheckpoints
from headrace.reconcile.job.backfill_plan import Member
from headrace.reconcile.job.lost_dates import is_known_loaded
from headrace.reconcile.job.runs import RESUME_PREFIX

State = Literal["Due", "Begun", "Done"]


def resume_token(member: Member, moment: Backfill, again: str | None) -> str:
    """How the ids of the requests begin. That of `again` begins with the one without."""
    tick = f"{moment.scheduled_time:%H%M}" if member.every_tick else "day"
    return f"{RESUME_PREFIX}{moment.date.replace('-', '')}-{tick}" + (
        f"-{digest(again)[-8:]}" if again else ""
    )


def is_unfinished(member: Member, moment: Backfill, own: JobCheckpoints) -> bool:
    return own.terms is not None and bool(own.unfinished) and not _lead(member, own.terms.run, moment)


def resumed_state(member: Member, moment: Backfill, own: JobCheckpoints, token: str) -> State | None:
    """None unless a backfill has resumed the Job's own run, and that may still succeed or has."""
    was_asked = own.terms and any(each.startswith(token) for each in own.terms.run.requests)
    return _state(member, moment, own) if was_asked else None


def following_state(
    member: Member, moment: Backfill, own: JobCheckpoints, successes: dict[str, str | None]
) -> State | None:
    """Of a follower, given the latest successes of those Jobs before it that ran as themselves."""
    if own.terms is None or (lead := _lead(member, own.terms.run, moment)) < timedelta():
        return "Due"
    if not lead and successes.items() <= own.terms.run.after.items():
        return _state(member, moment, own)
    # A tick runs only once, and may have done so on the earlier input.
    if member.job.spec.schedule:
        return None
    return _state(member, moment, own) if lead else "Due"


def _state(member: Member, moment: Backfill, own: JobCheckpoints) -> State | None:
    assert own.terms
    if not _lead(member, own.terms.run, moment):
        return "Done" if own.run_succeeded else "Begun"
    return "Done" if is_known_loaded(member.job, own, moment.date) else None


def _lead(member: Member, run: Run, moment: Backfill) -> timedelta:
    """How far the run is ahead of the moment."""
    if member.every_tick and (run.tick or any(root.tick for root in run.roots or ())):
        return run.scheduled_time - moment.scheduled_time
    return date.fromisoformat(run.date) - date.fromisoformat(moment.date)
