"""Asks the operator for a backfill, follows it, and tells how each of its runs went.

The operator does the work, so the command may end at any time. It first checks the request by the same
rules, so that a mistake is named even while no operator runs.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime

from headrace.api.job import Backfill, Job, Records
from headrace.api.kinds import KINDS
from headrace.api.request import REQUEST_PREFIX, BackfillProgress, Request, RequestStatus
from headrace.api.resource import Resource
from headrace.control.loop.entries import Stored
from headrace.operations.answer import Answer, CommandError
from headrace.operations.client import NamespaceClient
from headrace.operations.edits import new_token
from headrace.operations.lookup import find, require
from headrace.operations.namespace import ResourceIndex
from headrace.operations.one_off import Notify
from headrace.operations.requests import request_to, submit
from headrace.reconcile.job.backfill import require_safe_start
from headrace.reconcile.job.backfill_plan import (
    BackfillPlan,
    NotYetError,
    UnfitError,
    plan_backfill,
    tick_to_come,
)
from headrace.reconcile.job.backfill_survey import BackfillRun, survey
from headrace.reconcile.job.requests import open_requests, reported, requests_of, withdrawal
from headrace.reconcile.view import Engine, R

# How one run went. Its `result` is Succeeded, Skipped, Failed or NotRun.
Result = dict[str, object]

_POLL_SECONDS = 0.25
_OPERATOR_PATIENCE_SECONDS = 30


async def run_backfill(
    client: NamespaceClient,
    name: str,
    dates: tuple[date, date],
    notify: Notify,
    on_progress: Callable[[BackfillProgress], None],
    *,
    parallel: int,
    again: bool,
    downstream: bool,
) -> list[Result]:
    job = await require(client, Job, name)
    options = {"first": dates[0], "last": dates[1], "parallel": parallel, "downstream": downstream}
    request = request_to(job, "Backfill", again=new_token() if again else None, **options)
    id_, earlier = _unfinished_twin(job, request)
    request = request.but(again=earlier.again) if earlier else request
    view, now = await _Snapshot.read(client), datetime.now(UTC)
    done_before: set[tuple[str, Backfill | None]] = set()
    with suppress(NotYetError):
        plan = _checked_plan(job, request, view, now, is_new=id_ is None)
        done_before = {(run.name, run.moment) for run in _runs(plan, request, view) if run.state == "Done"}
        if left_out := tick_to_come(job, dates[1], now):
            notify(left_out)
        for member in [*plan.members.values()][1:]:
            notify(f"{member.job.name} follows {'each date' if member.is_dated else 'once, after the dates'}")
    if id_ and earlier and earlier.parallel != parallel:
        await _withdraw(client, job, [id_])
        id_, job = None, await require(client, Job, name)
    if id_ is None:
        id_, _ = await submit(client, job, request)
    notify(f"The backfill goes on if this command ends. To stop it: headrace backfill {name} --cancel")
    status = await _follow(client, job, id_, notify, on_progress)
    if status.state == "Refused":
        raise CommandError(status.message)
    view = await _Snapshot.read(client)
    try:
        runs = _runs(plan_backfill(view.get(Job, name) or job, request, view, status.since), request, view)
    except UnfitError as error:
        raise CommandError(str(error)) from None
    return [_result(run, view, status, was_done=(run.name, run.moment) in done_before) for run in runs]


async def cancel_backfills(client: NamespaceClient, name: str) -> Answer:
    job = await require(client, Job, name)
    if not (ids := [*open_requests(job, "Backfill")]):
        raise CommandError(f"the Job '{name}' has no backfill under way")
    await _withdraw(client, job, ids)
    return Answer({**job.key._asdict(), "cancelled": ids}, "no further date begins; those under way finish")


async def _withdraw(client: NamespaceClient, job: Job, ids: list[str]) -> None:
    await client.store.patch(job.key, {"metadata": {"annotations": withdrawal(ids)}})


def _unfinished_twin(job: Job, request: Request) -> tuple[str | None, Request | None]:
    """The same backfill, if it failed or is under way. Its id comes only with the latter."""
    for id_, each in reversed(requests_of(job).items()):
        if not isinstance(each, Request) or bool(each.again) != bool(request.again):
            continue
        if each.but(again=request.again, parallel=request.parallel).dump() == request.dump():
            status = reported(job, id_)
            if status is None or not status.has_ended:
                return id_, each
            if status.state == "Failed":
                return None, each
    return None, None


def _checked_plan(
    job: Job, request: Request, view: "_Snapshot", now: datetime, *, is_new: bool
) -> BackfillPlan:
    try:
        plan = plan_backfill(job, request, view, now)
        if is_new:
            require_safe_start(plan, request, view, now)
    except NotYetError:
        raise
    except UnfitError as error:
        raise CommandError(str(error)) from None
    return plan


def _runs(plan: BackfillPlan, request: Request, view: "_Snapshot") -> list[BackfillRun]:
    steps = survey(plan, request, view, BackfillProgress(steps=len(plan.steps)))
    return [run for step in steps for run in step.runs]


async def _follow(
    client: NamespaceClient,
    job: Job,
    id_: str,
    notify: Notify,
    on_progress: Callable[[BackfillProgress], None],
) -> RequestStatus:
    began, told = time.monotonic(), None
    while current := await find(client, Job, job.name):
        if REQUEST_PREFIX + id_ not in current.metadata.annotations:
            raise CommandError(
                "the request was withdrawn meanwhile. To see how far it came, repeat the command"
            )
        if status := reported(current, id_):
            if status.backfill:
                on_progress(status.backfill)
            if status.has_ended:
                return status
            if status.message != told:
                notify(told := status.message)
        elif time.monotonic() - began > _OPERATOR_PATIENCE_SECONDS:
            raise CommandError(
                "nothing has taken up the request, which stays: is the operator, or `headrace up`, running?"
            )
        await asyncio.sleep(_POLL_SECONDS)
    raise CommandError(f"the Job '{job.name}' was deleted meanwhile")


def _result(run: BackfillRun, view: "_Snapshot", status: RequestStatus, *, was_done: bool) -> Result:
    job = view.get(Job, run.name)
    stall = job.status.condition("Stalled") if job else None
    result, message = "NotRun", ""
    if run.state == "Done":
        result, message = ("Skipped", "backfilled before") if was_done else ("Succeeded", "")
    elif run.state != "Blocked" and stall and stall.status == "True":
        result, message = "Failed", stall.message
    elif run.would_repeat or status.message.startswith(f"{run.name}: "):
        result, message = "Failed", status.message.removeprefix(f"{run.name}: ")
    records = run.checkpoints.run_records if result != "NotRun" else Records()
    day = run.moment.date if run.moment else ""
    return {"date": day, "job": run.name, "result": result, **records.dump(), "message": message}


class _Snapshot(ResourceIndex):
    """The namespace as the View of a pass, without what only an operator knows."""

    @classmethod
    async def read(cls, client: NamespaceClient) -> "_Snapshot":
        kinds = [kind for kind in KINDS if kind not in ("DataSLA", "GitSource")]
        stored = [Stored(body) for kind in kinds for body in await client.store.list(kind, client.namespace)]
        return cls(each.parsed for each in stored if not isinstance(each.parsed, str))

    def peek(self, kind: type[R], name: str) -> R | None:
        return self.get(kind, name)

    def referring(self, kind: type[R], to: type[Resource], name: str) -> list[R]:
        return [each for each in self.all(kind) if (to.__name__, name) in each.references()]

    def engines(self, job: str) -> list[Engine]:
        return []

    def secret_keys(self, name: str) -> frozenset[str] | None:
        return None

    def secret_version(self, name: str) -> str | None:
        return None

    def has_claim(self, name: str) -> bool:
        return False
