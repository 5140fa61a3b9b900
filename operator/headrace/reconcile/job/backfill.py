"""Carries out a request for a backfill, in the passes of the Job that it was made to.

Each pass starts the runs that are due, as copies of their Jobs. The status only saves it from looking at
finished dates again: if that is lost, the Checkpoints give the same answer.
"""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime

from headrace.api.job import Job, PipelineRef
from headrace.api.model import digest
from headrace.api.pool import Pool
from headrace.api.request import REQUEST_PREFIX, BackfillProgress, Request, RequestStatus
from headrace.api.resource import BACKFILL_LABEL, GROUP, HOLD_ANNOTATION
from headrace.api.wording import first_of
from headrace.reconcile.checkpoints import JobCheckpoints
from headrace.reconcile.job.backfill_own import is_unfinished, resume_token
from headrace.reconcile.job.backfill_parents import missing_input, other_parents
from headrace.reconcile.job.backfill_plan import BackfillPlan, NotYetError, UnfitError, plan_backfill
from headrace.reconcile.job.backfill_survey import BackfillRun, suffix_for, survey
from headrace.reconcile.job.copies import one_off
from headrace.reconcile.job.observe import observe
from headrace.reconcile.job.overlaps import may_collide, replaced_input
from headrace.reconcile.job.requests import annotations_for, open_requests
from headrace.reconcile.job.runs import due_trigger
from headrace.reconcile.job.upstream import describe_waits
from headrace.reconcile.messages import describe_failure
from headrace.reconcile.outcome import Annotate, Change, Create, Delete
from headrace.reconcile.stops import is_at_work, is_held, why_stopped
from headrace.reconcile.view import View

# On a copy: the Job that the request was made to, and the request's id.
_ASKED_LABEL = f"{GROUP}/backfill-for"
_REQUEST_ANNOTATION = f"{GROUP}/backfill-request"
_HELD = "a Job of its backfill is held"


def tend_copies(job: Job, view: View) -> list[Change]:
    """Also after a request has ended or was withdrawn: a success is cleared away, and a hold is passed on."""
    changes: list[Change] = []
    for copy in view.labelled(Job, _ASKED_LABEL, job.name):
        original = view.get(Job, copy.parent or job.name) or job
        wanted = _HELD if is_held(job) or is_held(original) else None
        if _has_succeeded(copy):
            # A pool is slow to free the place of a Job that is gone.
            changes += [] if _holds_a_place(copy, view) else [Delete(copy)]
        elif (hold := copy.metadata.annotations.get(HOLD_ANNOTATION)) != wanted and hold in (None, _HELD):
            changes.append(Annotate(copy, {HOLD_ANNOTATION: wanted}))
    return changes


def require_safe_start(plan: BackfillPlan, request: Request, view: View, now: datetime) -> None:
    """What would stop it halfway is refused before it begins. Raises UnfitError."""
    for member in plan.members.values():
        if why := _brake(plan, member.job, view):
            raise UnfitError(why)
    followers = [each for name, each in plan.members.items() if each.is_dated and plan.upstream[name]]
    if not any(each.appends or other_parents(plan, each.job) for each in followers):
        return
    steps = survey(plan, request, view, BackfillProgress(steps=len(plan.steps)))
    runs = [run for step in steps for run in step.runs if run.state != "Done"]
    for run in (each for each in runs if each.would_repeat):
        raise UnfitError(_repeat_problem(run))
    for member in followers:
        moments = [run.moment for run in runs if run.member is member and run.moment]
        for parent in other_parents(plan, member.job) if moments else ():
            if why := missing_input(member.job.name, parent, moments, view, now):
                raise UnfitError(why)


def advance_backfill(
    job: Job, request: Request, status: RequestStatus, view: View, now: datetime
) -> tuple[RequestStatus, list[Change]]:
    try:
        plan = plan_backfill(job, request, view, status.since)
        if status.backfill is None:
            require_safe_start(plan, request, view, now)
    except NotYetError as error:
        return status.but(message=str(error)), []
    except UnfitError as error:
        return status.but(state="Failed" if status.backfill else "Refused", message=str(error)), []
    progress = status.backfill
    if progress is None or progress.plan != plan.id:
        progress = BackfillProgress(steps=len(plan.steps), plan=plan.id)
    work, open_steps = _Work(job, status.id, request, plan, view, now), 0
    for step in survey(plan, request, view, progress):
        progress, open_steps = step.progress, open_steps + (not step.is_done)
        if step.is_blocked or open_steps > request.parallel:
            break
        for run in step.runs:
            work.look_at(run)
    return work.conclude(status.but(backfill=progress))


@dataclass
class _Work:
    """What one pass finds to do in the steps that are open."""

    job: Job
    id: str
    request: Request
    plan: BackfillPlan
    view: View
    now: datetime
    # By the name of the Job that they stand for.
    _under_way: Counter[str] = field(default_factory=Counter)
    _starts: list[tuple[BackfillRun, list[Change]]] = field(default_factory=list)
    _notes: list[str] = field(default_factory=list)
    _failures: list[str] = field(default_factory=list)

    def look_at(self, run: BackfillRun) -> None:
        if run.would_repeat:
            self._failures.append(_repeat_problem(run))
        elif run.state in ("Due", "Begun"):
            run = self._resuming(run) or run
            look = (
                self._look_at_own if run.is_own else self._look_at_copy if run.moment else self._look_at_job
            )
            look(run)

    def conclude(self, status: RequestStatus) -> tuple[RequestStatus, list[Change]]:
        assert status.backfill
        if self._failures:
            # No further run begins, since it would most likely fail in the same way.
            state = "Running" if self._under_way else "Failed"
            return status.but(state=state, message=first_of(self._failures)), []
        if status.backfill.done == status.backfill.steps and not self._has_copies():
            return status.but(state="Done", message="all its runs have succeeded"), []
        changes: list[Change] = []
        for run, start in self._starts:
            if why := self._reason_to_wait(run):
                self._notes.append(f"waiting, because {why}")
            elif self._under_way[run.member.job.name] < self.request.parallel:
                self._note_under_way(run)
                changes += start
        told = f"{status.backfill.done} of {status.backfill.steps} steps are done"
        return status.but(state="Running", message="; ".join([told, *dict.fromkeys(self._notes)])), changes

    def _has_copies(self) -> bool:
        copies = self.view.labelled(Job, _ASKED_LABEL, self.job.name)
        return any(each.metadata.annotations.get(_REQUEST_ANNOTATION) == self.id for each in copies)

    def _resuming(self, run: BackfillRun) -> BackfillRun | None:
        """The Job's own run in place of a copy, if it is for that date and has yet to succeed."""
        copy, own = self.view.get(Job, run.name), JobCheckpoints.read(self.view, run.member.job.name)
        if run.is_own or not run.moment or not is_unfinished(run.member, run.moment, own):
            return None
        if copy and not copy.status.is_true("Stalled"):
            return None
        token = resume_token(run.member, run.moment, self.request.again)
        return BackfillRun(run.member, run.moment, own, "Begun", token, is_own=True)

    def _look_at_own(self, run: BackfillRun) -> None:
        assert run.moment
        job, id_, day = run.member.job, f"{run.token}-{digest(self.id)[-8:]}", run.moment.date
        observed, terms = observe(job, self.view, self.now), run.checkpoints.terms
        fatal = observed.fatal_failure
        failure = describe_failure(fatal) if fatal else replaced_input(observed)
        is_asked = REQUEST_PREFIX + id_ in job.metadata.annotations
        was_asked = terms is not None and id_ in terms.run.requests
        if why := why_stopped(job, self.view):
            told = f"{job.name}: its own run for {day} is unfinished, and cannot go on, because {why}"
            (self._notes if is_held(job) else self._failures).append(told)
        elif (is_asked and not was_asked) or (observed.target and due_trigger(observed)):
            self._note_under_way(run, job)
        elif run.state == "Due" and (failure or not run.checkpoints.unfinished):
            waits = observed.triggers.following.waits
            why = describe_waits(waits) if waits else "not due"
            self._failures.append(f"{job.name}: it gets {day} by its own next run, which is {why}")
        elif not failure:
            self._note_under_way(run, job)
        elif was_asked:
            self._failures.append(f"{job.name}: {failure}")
        else:
            rerun = Request(action="Rerun", job_uid=job.metadata.uid or "")
            self._starts.append((run, [Annotate(job, annotations_for(job, id_, rerun))]))

    def _look_at_copy(self, run: BackfillRun) -> None:
        wanted, copy = self._copy_for(run), self.view.get(Job, run.name)
        if copy is None:
            self._starts.append((run, [Create(wanted)]))
            return
        ready, is_stalled = copy.status.condition("Ready"), copy.status.is_true("Stalled")
        maker = copy.metadata.annotations.get(_REQUEST_ANNOTATION)
        is_left_over = maker not in open_requests(self._asked_of(copy), "Backfill")
        is_mended = bool(copy.status.failures) and copy.spec != wanted.spec and maker == self.id
        is_uncleared = _has_succeeded(copy) and copy.metadata.labels.get(_ASKED_LABEL) != self.job.name
        if copy.metadata.labels.get(BACKFILL_LABEL) != run.member.job.name:
            self._failures.append(f"{run.name}: a Job of that name exists, and is no backfill")
        elif is_mended or (is_left_over and (is_stalled or copy.status.failures or is_uncleared)):
            # Its successor takes the run over, with its retries unspent.
            self._starts.append((run, [Delete(copy), Create(wanted)]))
        elif is_stalled and ready:
            self._failures.append(f"{run.name}: {ready.message}")
        else:
            self._note_under_way(run, copy)

    def _asked_of(self, copy: Job) -> Job:
        return self.view.get(Job, copy.metadata.labels.get(_ASKED_LABEL, self.job.name)) or self.job

    def _copy_for(self, run: BackfillRun) -> Job:
        assert run.moment
        job, version = run.member.job, run.member.version
        copy = one_off(job, suffix_for(run.member, run.moment), BACKFILL_LABEL)
        pinned = PipelineRef(name=job.spec.pipeline_name, version=version) if job.spec.pipeline else None
        labels = copy.metadata.labels | {_ASKED_LABEL: self.job.name}
        return copy.but(
            metadata=copy.metadata.but(labels=labels, annotations={_REQUEST_ANNOTATION: self.id}),
            spec=copy.spec.but(pipeline=pinned, backfill=run.moment, reset_token=run.token),
        )

    def _look_at_job(self, run: BackfillRun) -> None:
        job, id_ = run.member.job, f"{run.token}-{digest(self.id)[-8:]}"
        observed = observe(job, self.view, self.now)
        was_asked = run.checkpoints.terms is not None and id_ in run.checkpoints.terms.run.requests
        if was_asked and observed.fatal_failure:
            self._failures.append(f"{job.name}: {describe_failure(observed.fatal_failure)}")
        elif (
            (run.state == "Begun" and not observed.fatal_failure)
            or REQUEST_PREFIX + id_ in job.metadata.annotations
            # That run may be the one that is needed.
            or (observed.target and due_trigger(observed))
        ):
            self._note_under_way(run, job)
        else:
            rerun = Request(action="Rerun", job_uid=job.metadata.uid or "")
            self._starts.append((run, [Annotate(job, annotations_for(job, id_, rerun))]))

    def _note_under_way(self, run: BackfillRun, job: Job | None = None) -> None:
        self._under_way[run.member.job.name] += 1
        ready = job and job.status.condition("Ready")
        is_hindered = ready and ready.reason not in ("NewRun", "Starting", "Running", "Succeeded")
        self._notes.append(f"{run.name}: {ready.message if ready and is_hindered else 'running'}")

    def _reason_to_wait(self, run: BackfillRun) -> str | None:
        job = run.member.job
        if why := _brake(self.plan, self.job, self.view) or _brake(self.plan, job, self.view):
            return why
        if (
            run.moment
            and not run.is_own
            and (is_at_work(job, self.view) or any(each.retry_at for each in job.status.failures))
        ):
            terms = observe(job, self.view, self.now).checkpoints.terms
            if may_collide(job, terms.run.date if terms else None, run.moment.date):
                return f"the Job '{job.name}' is at work on a run of its own"
        return None


def _brake(plan: BackfillPlan, job: Job, view: View) -> str | None:
    """To backfill a Job that is stopped is to ask for it by name. Nobody has asked that of a follower."""
    why = why_stopped(job, view) if plan.upstream[job.name] or is_held(job) else None
    return why and f"the Job '{job.name}' may not run: {why}"


def _repeat_problem(run: BackfillRun) -> str:
    assert run.moment
    return (
        f"the Job '{run.member.job.name}' has appended {run.moment.date} in an earlier backfill, and would "
        "append it again for the new input. Remove that output and give --again, or leave out --downstream"
    )


def _holds_a_place(copy: Job, view: View) -> bool:
    pool = view.get(Pool, copy.spec.pool.name) if copy.spec.pool else None
    return pool is not None and any(each.job == copy.name for each in pool.spec.holders)


def _has_succeeded(copy: Job) -> bool:
    return (ready := copy.status.condition("Ready")) is not None and ready.reason == "Succeeded"
