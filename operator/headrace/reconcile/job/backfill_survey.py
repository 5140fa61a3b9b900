"""How each run of a backfill stands, as its Checkpoints tell.

The Checkpoints of a date outlive its copy of the Job, and are the record that the date is done. A follower's
copy has a resetToken that is made from the runs before it. So it is done only for that input, and starts over
once when the input is loaded anew.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from headrace.api.checkpoint import was_spent
from headrace.api.job import Backfill, Job
from headrace.api.model import digest
from headrace.api.request import BackfillProgress, Request
from headrace.reconcile.checkpoints import JobCheckpoints
from headrace.reconcile.job.backfill_own import following_state, resume_token, resumed_state
from headrace.reconcile.job.backfill_plan import BackfillPlan, Member, Step
from headrace.reconcile.job.copies import backfill_suffix, copy_name
from headrace.reconcile.view import View


@dataclass(frozen=True)
class BackfillRun:
    member: Member
    # None for a Job that runs once, as itself.
    moment: Backfill | None
    checkpoints: JobCheckpoints
    # Blocked: its input is not loaded yet. Begun: the Job itself has a run for this input.
    state: Literal["Blocked", "Due", "Begun", "Done"]
    # A copy's resetToken, or how the ids of the requests to the Job itself begin.
    token: str | None = None
    # It would start over, and append what it has appended before.
    would_repeat: bool = False
    # The Job's own run stands for this date, and `checkpoints` are the Job's.
    is_own: bool = False

    @property
    def name(self) -> str:
        name = self.member.job.name
        return (
            copy_name(name, suffix_for(self.member, self.moment)) if self.moment and not self.is_own else name
        )


@dataclass(frozen=True)
class SurveyedStep:
    runs: list[BackfillRun]
    # Up to the first step that is not done, which may be this one.
    progress: BackfillProgress
    # A step that is not done keeps this one and all after it from beginning.
    is_blocked: bool

    @property
    def is_done(self) -> bool:
        return all(run.state == "Done" for run in self.runs)


def suffix_for(member: Member, moment: Backfill) -> str:
    return backfill_suffix(moment.date, moment.scheduled_time if member.every_tick else None)


def survey(
    plan: BackfillPlan, request: Request, view: View, progress: BackfillProgress
) -> Iterator[SurveyedStep]:
    """The steps after those that `progress` counts as done."""
    for index in range(progress.done, len(plan.steps)):
        step = plan.steps[index]
        # Only the dates of the same Jobs run side by side.
        is_blocked = step.members is not plan.steps[progress.done].members
        if step.day:
            runs = _dated_runs(plan, step, request, view, None if is_blocked else progress.rebuilt)
        else:
            runs = [_single_run(plan, step.members[0], view, None if is_blocked else progress.loaded)]
        if index == progress.done and all(run.state == "Done" for run in runs):
            loaded = digest([progress.loaded, *(_identity(run) for run in runs if run.moment)])[-16:]
            progress = progress.but(
                done=index + 1, loaded=loaded, rebuilt=progress.rebuilt if step.day else loaded
            )
        yield SurveyedStep(runs, progress, is_blocked)


def _dated_runs(
    plan: BackfillPlan, step: Step, request: Request, view: View, rebuilt: str | None
) -> list[BackfillRun]:
    runs: list[BackfillRun] = []
    for member in step.members:
        upstream = plan.upstream[member.job.name]
        inputs = [run for run in runs if run.member.job.name in upstream]
        is_blocked = rebuilt is None or any(run.state != "Done" for run in inputs)
        token = request.again
        if upstream:
            token = None if is_blocked else f"input-{digest([rebuilt, *map(_identity, inputs)])[-16:]}"
        for moment in plan.moments[member.job.name].get(step.day or "", ()):
            checkpoints = JobCheckpoints.read(view, copy_name(member.job.name, suffix_for(member, moment)))
            is_current = not is_blocked and (
                _has_token(checkpoints, token) or (not rebuilt and _began_after(checkpoints, inputs))
            )
            would_repeat = member.appends and checkpoints.totals.out > 0 and not (is_current or request.again)
            if is_blocked:
                runs.append(BackfillRun(member, moment, checkpoints, "Blocked", None, would_repeat))
            elif is_current and checkpoints.run_succeeded:
                runs.append(BackfillRun(member, moment, checkpoints, "Done"))
            elif own := _own_run(member, moment, request, inputs, view):
                runs.append(own)
            else:
                # Without a token, a run that is under way goes on from its checkpoint.
                kept = checkpoints.terms.reset.token if is_current and checkpoints.terms else token
                runs.append(BackfillRun(member, moment, checkpoints, "Due", kept, would_repeat))
    return runs


def _own_run(
    member: Member, moment: Backfill, request: Request, inputs: list[BackfillRun], view: View
) -> BackfillRun | None:
    own, token = JobCheckpoints.read(view, member.job.name), resume_token(member, moment, request.again)
    successes = {
        run.name: run.checkpoints.latest_success
        for run in inputs
        if run.is_own and run.name in member.job.spec.after
    }
    state = following_state(member, moment, own, successes) if successes else None
    state = state or resumed_state(member, moment, own, token)
    return state and BackfillRun(member, moment, own, state, token, is_own=True)


def _identity(run: BackfillRun) -> str:
    assert run.checkpoints.terms
    if run.is_own:
        # The Job goes on to other runs.
        return f"{run.checkpoints.terms.id}/{run.token}"
    return f"{run.checkpoints.terms.id}/{run.checkpoints.terms.run.id}"


def _has_token(checkpoints: JobCheckpoints, token: str | None) -> bool:
    reset = checkpoints.terms and checkpoints.terms.reset
    return token is None or bool(reset and (reset.token == token or was_spent(token, reset.spent_tokens)))


def _began_after(checkpoints: JobCheckpoints, inputs: list[BackfillRun]) -> bool:
    """As when the follower was backfilled by itself, after the Jobs before it."""
    ends: list[datetime | None] = [spec.state.time for run in inputs for spec in run.checkpoints.specs]
    terms = checkpoints.terms
    return bool(terms and ends) and all(terms and terms.run.started_at > end for end in ends if end)


def _single_run(plan: BackfillPlan, member: Member, view: View, loaded: str | None) -> BackfillRun:
    checkpoints = JobCheckpoints.read(view, member.job.name)
    if loaded is None:
        return BackfillRun(member, None, checkpoints, "Blocked")
    token = f"backfill-{loaded}"
    was_asked = checkpoints.terms and any(each.startswith(token) for each in checkpoints.terms.run.requests)
    if not (was_asked or _has_followed(plan, member.job, checkpoints, view)):
        return BackfillRun(member, None, checkpoints, "Due", token)
    return BackfillRun(member, None, checkpoints, "Done" if checkpoints.run_succeeded else "Begun", token)


def _has_followed(plan: BackfillPlan, job: Job, checkpoints: JobCheckpoints, view: View) -> bool:
    """Behind Jobs that ran as themselves, `after` may have started it already."""
    return checkpoints.terms is not None and all(
        not plan.members[name].is_dated
        and checkpoints.terms.run.after.get(name) == JobCheckpoints.read(view, name).latest_success
        for name in job.spec.after
        if name in plan.members
    )
