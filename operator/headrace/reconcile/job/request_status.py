"""Reports what has become of each request, in the status and as Events, and moves the backfills on."""

from collections.abc import Iterator
from dataclasses import dataclass

from headrace.api.request import REQUEST_PREFIX, REQUESTER_PREFIX, Request, RequestStatus, text_digest
from headrace.api.wording import printable, shorten
from headrace.reconcile.job.backfill import advance_backfill, tend_copies
from headrace.reconcile.job.observe import ObservedJob
from headrace.reconcile.job.requests import reported, requests_of, table_tokens, unknown_table
from headrace.reconcile.outcome import Change, Create, Event
from headrace.reconcile.stops import why_stopped

_LONGEST_MESSAGE = 600


@dataclass(frozen=True)
class Answers:
    statuses: list[RequestStatus]
    changes: list[Change]
    events: list[Event]


def answer_requests(observed: ObservedJob) -> Answers:
    job = observed.job
    answers = Answers([], tend_copies(job, observed.view), [])
    for id_, request in requests_of(job).items():
        before = reported(job, id_)
        text = job.metadata.annotations[REQUEST_PREFIX + id_]
        status = before or RequestStatus(
            id=id_, digest=text_digest(text), state="Waiting", since=observed.now.replace(microsecond=0)
        )
        if status.has_ended:
            pass
        elif isinstance(request, str):
            status = status.but(state="Refused", message=printable(request))
        elif request.action == "Backfill":
            status, changes = advance_backfill(job, request, status, observed.view, observed.now)
            # Two backfills may want the same date. The second finds it under way in the next pass.
            if _created(changes).isdisjoint(_created(answers.changes)):
                answers.changes.extend(changes)
        else:
            status = _status_of_run(observed, request, status)
        status = status.but(message=shorten(status.message, _LONGEST_MESSAGE))
        answers.statuses.append(status)
        answers.events.extend(
            _events(request, job.metadata.annotations.get(REQUESTER_PREFIX + id_), before, status)
        )
    return answers


def _created(changes: list[Change]) -> set[str]:
    return {each.resource.name for each in changes if isinstance(each, Create)}


def _status_of_run(observed: ObservedJob, request: Request, status: RequestStatus) -> RequestStatus:
    job, view, terms = observed.job, observed.view, observed.checkpoints.terms
    if request.tables and (why := unknown_table(job, status.id, request, view, terms)):
        return status.but(state="Refused", message=why)
    if terms is None or status.id not in terms.run.requests:
        why = why_stopped(job, view) or (observed.obstacle.message if observed.obstacle else None)
        return status.but(message=f"waiting, because {why}" if why else "waiting for a new run to begin")
    if request.tables and table_tokens(job, view, observed.checkpoints).keys() & request.tables:
        return status.but(state="Running", message=f"run {terms.run.id} is to load the tables anew")
    return status.but(state="Done", message=f"run {terms.run.id} has taken it up")


def _events(
    request: Request | str, requester: str | None, before: RequestStatus | None, after: RequestStatus
) -> Iterator[Event]:
    if before is None and isinstance(request, Request):
        # Only the chart's admission policy vouches for the name, and we cannot see whether it is in force.
        sender = f", and gives '{printable(shorten(requester, 200))}' as its sender" if requester else ""
        yield Event("Requested", f"the request {after.id} asks for {shorten(str(request), 500)}{sender}")
    if after.has_ended and not (before and before.has_ended):
        message = f"the request {after.id}: {after.message}"
        yield Event(f"Request{after.state}", message, warning=after.state != "Done")
