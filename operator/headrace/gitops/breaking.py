"""Whether a commit would break a Job, judged as `headrace plan` judges it."""

from contextlib import suppress

from headrace.analysis.diff import pipeline_digest
from headrace.analysis.impact import check_change, refusal
from headrace.api.job import Job
from headrace.api.kinds import parse
from headrace.api.pipeline import Pipeline
from headrace.api.resource import Key, Resource
from headrace.api.revision import Revision
from headrace.gitops.changes import Prune, applies, removals
from headrace.gitops.observe import ObservedSource
from headrace.gitops.snapshot import Snapshot
from headrace.reconcile.conditions import Stalled


def breaking_change(observed: ObservedSource, snapshot: Snapshot) -> Stalled | None:
    before = {each.key: each for each in observed.resources}
    after = _after(observed, snapshot)
    if after == before:
        return None
    returning = _jobs_that_go_back(before, after)
    findings = [
        each
        for each in check_change(before.values(), after.values())
        if each.is_leak or each.job not in returning
    ]
    return Stalled("BreakingChange", refusal(findings)) if any(each.blocks for each in findings) else None


def _after(observed: ObservedSource, snapshot: Snapshot) -> dict[Key, Resource]:
    pruned = {each.key for each in removals(observed, snapshot) if isinstance(each, Prune)}
    after = {each.key: each for each in observed.resources if each.key not in pruned}
    for change in applies(observed, snapshot):
        # If git's fields and those set by hand do not fit together, the apply will say so.
        with suppress(ValueError):
            after[change.key] = parse(change.statement.over(observed.bodies.get(change.key, {})))
    return after


def _jobs_that_go_back(before: dict[Key, Resource], after: dict[Key, Resource]) -> set[str]:
    """Those whose Pipeline returns to a version that was published before. Only a leak blocks a revert."""
    published = {(each.spec.name, each.spec.digest) for each in before.values() if isinstance(each, Revision)}
    reverted = {
        new.name
        for key, new in after.items()
        if isinstance(new, Pipeline)
        and isinstance(old := before.get(key), Pipeline)
        and (digest := pipeline_digest(new.spec)) != old.status.digest
        and (new.name, digest) in published
    }
    return {job.name for job in after.values() if isinstance(job, Job) and job.spec.pipeline.name in reverted}
