"""Publishes each valid change of a Pipeline as a Revision, and trims the history."""

from dataclasses import dataclass
from datetime import datetime

from headrace.analysis.diff import diff_pipelines, pipeline_digest, published
from headrace.analysis.validate import validate_pipeline
from headrace.api.commit import noted_commit
from headrace.api.job import Job
from headrace.api.pipeline import Difference, Issue, Pipeline, PipelineStatus
from headrace.api.resource import MESSAGE_ANNOTATION, PIPELINE_LABEL
from headrace.api.revision import Revision, RevisionSpec
from headrace.api.wording import shorten
from headrace.reconcile.conditions import Ready, Stalled, Verdict, conclude
from headrace.reconcile.messages import first_error, stall_events
from headrace.reconcile.outcome import Change, Create, Delete, Event, Outcome
from headrace.reconcile.revisions import (
    as_revision,
    find_revision,
    is_genuine,
    next_version,
    pipeline_revisions,
)
from headrace.reconcile.view import View

# A status must fit in etcd however large the pipeline is.
_MAX_ENTRIES = 50
_MAX_VALUE = 200
_MAX_TEXT = 1000


@dataclass(frozen=True)
class _Decision:
    verdict: Verdict
    revision: Revision | None = None


def reconcile_pipeline(
    pipeline: Pipeline, view: View, now: datetime, refusal: Issue | None = None
) -> Outcome:
    """With a `refusal`, the spec is invalid and is not analysed."""
    issues = [refusal] if refusal else validate_pipeline(pipeline.spec)
    history = pipeline_revisions(view, pipeline.name)
    decision = _decide(pipeline, issues, history[-1].spec if history else None)
    changes: list[Change] = []
    if decision.revision:
        history.append(decision.revision)
        changes.append(Create(decision.revision))
    changes += map(Delete, _expired(pipeline, history, view))
    status = conclude(pipeline, _status(pipeline, issues, history), decision.verdict, now)
    events = stall_events(pipeline.status, decision.verdict)
    if decision.revision:
        events.append(Event("Published", decision.verdict.message))
    return Outcome(status, changes, events)


def _decide(pipeline: Pipeline, issues: list[Issue], latest: RevisionSpec | None) -> _Decision:
    if error := first_error(issues):
        return _Decision(Stalled("Invalid", error))
    if latest and latest.digest == pipeline_digest(pipeline.spec) and is_genuine(latest):
        return _Decision(Ready("Published", f"version {latest.version} is published"))
    if pipeline.spec.draft:
        return _Decision(Ready("Draft", "valid, and not published while draft is true"))
    revision = _next_revision(pipeline, latest)
    return _Decision(Ready("Published", f"version {revision.spec.version} is published"), revision)


def _next_revision(pipeline: Pipeline, latest: RevisionSpec | None) -> Revision:
    digest, status = pipeline_digest(pipeline.spec), pipeline.status
    version = next_version(status, latest, digest)
    commit = noted_commit(pipeline.metadata, pipeline.spec)
    message = pipeline.metadata.annotations.get(MESSAGE_ANNOTATION, commit.subject if commit else None)
    spec = RevisionSpec(
        kind=pipeline.kind,
        name=pipeline.name,
        version=version,
        digest=digest,
        message=message and shorten(message, _MAX_TEXT),
        commit=commit,
        pipeline=published(pipeline.spec),
    )
    return as_revision(pipeline, PIPELINE_LABEL, spec)


def _expired(pipeline: Pipeline, history: list[Revision], view: View) -> list[Revision]:
    excess = history[: -pipeline.spec.history_limit]
    if not excess:
        # Not looking at the Jobs spares a pass each time one of them reports progress.
        return []
    pins = [
        pin for job in view.referring(Job, Pipeline, pipeline.name) for pin in _versions_in_use(job, view)
    ]
    in_use = {found.name for pin in pins if pin is not None and (found := find_revision(history, pin))}
    return [revision for revision in excess if revision.name not in in_use]


def _versions_in_use(job: Job, view: View) -> list[int | str | None]:
    running = (engine.version for engine in view.engines(job.name) if engine.state != "Ended")
    last_good = job.status.rollout.last_good if job.status.rollout else None
    return [job.spec.pinned_version, job.status.version, last_good, *running]


def _status(pipeline: Pipeline, issues: list[Issue], history: list[Revision]) -> PipelineStatus:
    errors_first = sorted(issues, key=lambda issue: issue.severity != "Error")[:_MAX_ENTRIES]
    return pipeline.status.but(
        version=history[-1].spec.version if history else None,
        digest=history[-1].spec.digest if history else None,
        diff=[_bounded(difference) for difference in _diff(pipeline, history)[:_MAX_ENTRIES]],
        issues=[issue.but(message=shorten(issue.message, _MAX_TEXT)) for issue in errors_first],
    )


def _diff(pipeline: Pipeline, history: list[Revision]) -> list[Difference]:
    if not history:
        return []
    base: Revision | None = history[-1]
    if history[-1].spec.digest == pipeline_digest(pipeline.spec):
        base = find_revision(history, history[-1].spec.version - 1)
    if base and base.spec.pipeline:
        return diff_pipelines(base.spec.pipeline, published(pipeline.spec))
    # The version before is past the history limit. What was noted at publishing holds until an edit.
    unedited = pipeline.status.observed_generation == pipeline.metadata.generation
    return pipeline.status.diff if unedited else []


def _bounded(difference: Difference) -> Difference:
    texts = {name: getattr(difference, name) for name in ("field", "before", "after")}
    return difference.but(**{name: text and shorten(text, _MAX_VALUE) for name, text in texts.items()})
