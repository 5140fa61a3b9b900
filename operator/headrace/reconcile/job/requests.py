"""Which of a Job's requests are still open, and what they ask of its next run.

A request for a run is consumed as a token is: its id goes into the terms of the run that it starts, in the
same write. A request for tables also gives each of them a token, which the engine consumes as it does one of
`resetTables`. A request stays until the next one is made, so nothing fights with a tool that puts one back.
"""

from collections.abc import Iterable

from headrace.analysis.compile import check_job
from headrace.api.job import Failure, Job
from headrace.api.plan import Plan, Report
from headrace.api.request import (
    REQUEST_PREFIX,
    REQUESTER_PREFIX,
    Request,
    RequestStatus,
    parse_request,
    request_texts,
    text_digest,
)
from headrace.edits.history import History
from headrace.reconcile.checkpoints import JobCheckpoints, Terms
from headrace.reconcile.revisions import pinned_or_latest, pipeline_revisions
from headrace.reconcile.view import View

_IDS_KEPT = 50
_ENDS = ("Done", "Failed", "Refused")
# How an engine says that it has a token for a table which its source does not have.
_NOT_READ = "resetTables names '"


def requests_of(job: Job) -> dict[str, Request | str]:
    """By id, each request or why it is none."""
    found = {id_: parse_request(text) for id_, text in request_texts(job.metadata.annotations).items()}
    foreign = "its jobUid is that of another Job, such as an earlier one of this name"
    return {
        id_: foreign if isinstance(each, Request) and each.job_uid != job.metadata.uid else each
        for id_, each in found.items()
    }


def reported(job: Job, id_: str) -> RequestStatus | None:
    """What the status says of the request as it now reads."""
    identity = (id_, text_digest(job.metadata.annotations.get(REQUEST_PREFIX + id_, "")))
    return next((each for each in job.status.requests if (each.id, each.digest) == identity), None)


def open_requests(job: Job, *actions: str) -> dict[str, Request]:
    return {
        id_: each
        for id_, each in requests_of(job).items()
        if isinstance(each, Request) and each.action in actions and _state(job, id_) not in _ENDS
    }


def _state(job: Job, id_: str) -> str | None:
    return status.state if (status := reported(job, id_)) else None


def annotations_for(job: Job, id_: str, request: Request, by: str | None = None) -> dict[str, str | None]:
    """The merge patch that makes a request, and clears away those that have ended."""
    # A failed backfill is kept for the command that resumes it.
    over = _ENDS if request.action == "Backfill" else ("Done", "Refused")
    patch = withdrawal(each for each in requests_of(job) if _state(job, each) in over)
    patch[REQUEST_PREFIX + id_] = request.model_dump_json(exclude_defaults=True)
    return patch | ({REQUESTER_PREFIX + id_: by} if by else {})


def withdrawal(ids: Iterable[str]) -> dict[str, str | None]:
    return {prefix + id_: None for id_ in ids for prefix in (REQUEST_PREFIX, REQUESTER_PREFIX)}


def asks_to_reset(job: Job, terms: Terms | None) -> bool:
    return bool(_unconsumed(open_requests(job, "Reset"), terms))


def asks_to_rerun(job: Job, terms: Terms | None) -> bool:
    return bool(_unconsumed(open_requests(job, "Rerun"), terms))


def asks_for_tables(job: Job, view: View, terms: Terms | None) -> bool:
    return bool(_unconsumed(_table_requests(job, view, terms), terms))


def consumed_by_new_run(job: Job, view: View, terms: Terms | None, *, only_reruns: bool) -> list[str]:
    """The ids for its terms, oldest first. One whose annotation is still there is never forgotten."""
    asking = open_requests(job, "Rerun")
    if not only_reruns:
        asking |= open_requests(job, "Reset") | _table_requests(job, view, terms)
    ids = [*(terms.run.requests if terms else ()), *sorted(_unconsumed(asking, terms))]
    kept = {*ids[-_IDS_KEPT:], *requests_of(job)}
    return [each for each in ids if each in kept]


def _unconsumed(ids: Iterable[str], terms: Terms | None) -> list[str]:
    return [each for each in ids if terms is None or each not in terms.run.requests]


def table_tokens(job: Job, view: View, checkpoints: JobCheckpoints) -> dict[str, str]:
    """For each table that is asked for and that no engine has begun anew, the id of its latest request."""
    asking = _table_requests(job, view, checkpoints.terms)
    if not asking:
        return {}
    consumed = checkpoints.terms.run.requests if checkpoints.terms else []
    requests = requests_of(job)
    tokens = {
        table: id_
        for id_ in (*consumed, *_unconsumed(asking, checkpoints.terms))
        if isinstance(request := requests.get(id_), Request) and (id_ in asking or _state(job, id_) == "Done")
        for table in request.tables
    }
    wanted = {table: id_ for table, id_ in tokens.items() if id_ in asking}
    plan = Plan(job=job.name, pipeline=job.spec.pipeline_name, stages=[], reset_tables=wanted)
    return History(plan, checkpoints.specs).new_table_resets


def _table_requests(job: Job, view: View, terms: Terms | None) -> dict[str, Request]:
    found = open_requests(job, "ResetTables")
    return {id_: each for id_, each in found.items() if not unknown_table(job, id_, each, view, terms)}


def unknown_table(job: Job, id_: str, request: Request, view: View, terms: Terms | None) -> str | None:
    """Why a table of the request cannot be loaded, as far as the pipeline or its engine has told."""
    if job.spec.task:
        return "a task has no tables to load"
    if terms and id_ in terms.run.requests:
        for engine in view.engines(job.name):
            if engine.run_id == terms.run.id and engine.report and _is_about(engine.report, request.tables):
                return engine.report.message.replace("resetTables", "it", 1)
    revision = pinned_or_latest(pipeline_revisions(view, job.spec.pipeline_name), job.spec.pinned_version)
    if revision is None or revision.spec.pipeline is None:
        return None
    asked = job.but(spec=job.spec.but(reset_tables=dict.fromkeys(request.tables, id_)))
    issues = check_job(asked, revision.spec.pipeline, {})
    return next((each.message for each in issues if each.code == "UnknownTable"), None)


def is_of_refused_request(failure: Failure, plan: Plan) -> bool:
    """The engine failed over a table that nothing asks for any more, so the next one will not."""
    return failure.message.startswith(_NOT_READ) and not _is_about(failure, plan.reset_tables)


def _is_about(failure: Failure | Report, tables: Iterable[str]) -> bool:
    return failure.message.startswith(tuple(f"{_NOT_READ}{table}'" for table in tables))
