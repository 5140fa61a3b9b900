"""Keeps a Job from moving to a version that would break another Job, or show what it has hidden.

Every Job is judged against where the others are going, not where they are. So a writer and its reader that
change together wait for nothing, whichever is applied first, and no two can wait for each other.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache

from headrace.analysis.impact import (
    Finding,
    allowed_by,
    compare,
    may_break,
    meets_earlier_data,
    refusal,
    unmasked_since,
    unmasking,
)
from headrace.analysis.impact.neighbourhood import neighbourhood
from headrace.analysis.lineage import Deployment
from headrace.api.checkpoint import CheckpointSpec
from headrace.api.connection import Connection
from headrace.api.gitsource import GitSource
from headrace.api.job import Job
from headrace.api.model import digest
from headrace.api.pipeline import Pipeline
from headrace.api.plan import Plan
from headrace.api.revision import Revision
from headrace.edits.history import History
from headrace.reconcile.conditions import Stalled
from headrace.reconcile.revisions import find_revision, pinned_or_latest, pipeline_revisions
from headrace.reconcile.view import View

BREAKING_CHANGE = "BreakingChange"
_ACCEPTED_KEPT = 10


def accepted_after(job: Job, version: str) -> list[str]:
    """A rollback forgets the versions that it leaves, so going forward to one again is judged again."""
    accepted = job.status.accepted
    return (
        accepted[: accepted.index(version) + 1]
        if version in accepted
        else [*accepted, version][-_ACCEPTED_KEPT:]
    )


def breaking_change(
    job: Job, wanted: Revision, view: View, can_move: Callable[[Job], bool]
) -> Stalled | None:
    """`can_move` says whether nothing else keeps another Job from the version that it asks for."""
    # Nearly every pass ends here, having looked at nothing.
    if _is_exempt(job, wanted):
        return None
    findings = leaks(job, wanted, view)
    versions = _Versions(view)
    before, after = versions.deployment(job, versions.taken(job)), versions.deployment(job, wanted)
    if before and after and before.pipeline != after.pipeline:
        is_rewired = _read_by(before) != _read_by(after)
        if is_rewired or (
            not versions.goes_back(job, wanted) and (may_break(before, after) or meets_earlier_data(after))
        ):
            more = _reasons_to_stay(job.name, wanted, versions, can_move)
            findings = more + [each for each in findings if each.name not in {one.name for one in more}]
    if not any(each.blocks for each in findings):
        return None
    is_same = job.status.accepted[-1:] == [wanted.spec.digest]
    change = "these parameters" if is_same else f"version {wanted.spec.version}"
    stays = f"it stays on version {job.status.version}" if job.status.version else "it does not start"
    return Stalled(BREAKING_CHANGE, f"{stays}, because with {change} {refusal(findings)}")


def leaks(job: Job, wanted: Revision, view: View) -> list[Finding]:
    """What the Job hides now and would then show, unless all of that is allowed.

    Going back to an earlier version is no excuse, and nor is a change of parameters alone.
    """
    if _is_exempt(job, wanted):
        return []
    versions = _Versions(view)
    before = versions.deployment(job.as_accepted(), versions.accepted(job))
    after = versions.deployment(job, wanted)
    if not before or not after or not (found := unmasking(before, after)):
        return []
    allowed = _allowed(view)
    findings = [each.but(excused_by="Annotation") if each.name in allowed else each for each in found]
    return findings if any(each.blocks for each in findings) else []


def leaks_on_checkpoints(
    job: Job, plan: Plan, checkpoints: Sequence[CheckpointSpec], view: View
) -> Stalled | None:
    """A Job that is deleted and applied again has no status, so its Checkpoints tell what it hid."""
    if job.status.accepted or job.status.version or job.spec.backfill:
        return None
    versions = History(plan, checkpoints).edit()
    found = unmasked_since(job.name, job.spec.pipeline_name, versions, _allowed(view)) if versions else []
    return Stalled(BREAKING_CHANGE, f"it does not start, because {refusal(found)}") if found else None


def _is_exempt(job: Job, wanted: Revision) -> bool:
    status = job.status
    is_taken = status.accepted[-1:] == [wanted.spec.digest] and job.as_accepted() is job
    return is_taken or not (status.accepted or status.version) or bool(job.spec.backfill)


def _read_by(deployment: Deployment) -> set[str]:
    return {each.dataset.id for each in deployment.footprint.accesses if not each.writes}


def _allowed(view: View) -> set[str]:
    return allowed_by([*view.all(Job), *view.all(Pipeline), *view.all(GitSource)])


@dataclass(frozen=True)
class _Keyed:
    content: tuple[str, ...]
    deployment: Deployment = field(compare=False)


@lru_cache(maxsize=16384)
def _first_seen(keyed: _Keyed) -> Deployment:
    """An equal one from an earlier pass, which has already worked out what it reads and writes."""
    return keyed.deployment


class _Versions:
    """What each Job has, and what it asks for."""

    def __init__(self, view: View) -> None:
        self.view = view
        self._history = cache(lambda pipeline: pipeline_revisions(view, pipeline))
        self._connections = {each.name: each.spec for each in view.all(Connection)}
        self._connections_digest = digest({key: each.dump() for key, each in self._connections.items()})

    def deployment(self, job: Job, revision: Revision | None) -> Deployment | None:
        if task := job.spec.task:
            # It has no versions, so it counts as its spec is now.
            keyed = (job.name, task.model_dump_json(), self._connections_digest)
            return _first_seen(_Keyed(keyed, Deployment.of_task(job, self._connections)))
        if revision is None or revision.spec.pipeline is None:
            return None
        parameters = repr(job.spec.parameters)
        content = (
            job.name,
            job.spec.pipeline_name,
            revision.spec.digest,
            parameters,
            self._connections_digest,
            *(each.message for each in job.status.failures),
        )
        return _first_seen(_Keyed(content, Deployment(job, revision.spec.pipeline, self._connections)))

    def taken(self, job: Job) -> Revision | None:
        """None before its first start, when no other Job can depend on it yet."""
        return self.accepted(job) if job.status.version else None

    def accepted(self, job: Job) -> Revision | None:
        history = self._history(job.spec.pipeline_name)
        if not job.status.accepted:
            return find_revision(history, job.status.version or 0)
        latest = job.status.accepted[-1]
        # If it is not in that history, the Job has been given another Pipeline.
        found = find_revision(history, latest) or find_revision(self.view.all(Revision), latest)
        return found or find_revision(history, job.status.version or 0)

    def asked_for(self, job: Job) -> Revision | None:
        return pinned_or_latest(self._history(job.spec.pipeline_name), job.spec.pinned_version)

    def goes_back(self, job: Job, wanted: Revision | None) -> bool:
        taken = self.taken(job)
        if taken is None or wanted is None:
            return False
        is_older = taken.spec.name == wanted.spec.name and wanted.spec.version < taken.spec.version
        return is_older or wanted.spec.digest in job.status.accepted


def _reasons_to_stay(
    name: str, wanted: Revision, versions: _Versions, can_move: Callable[[Job], bool]
) -> list[Finding]:
    view = versions.view
    jobs = {job.name: job for job in view.all(Job) if not job.spec.backfill}
    asked = {key: versions.asked_for(job) for key, job in jobs.items()} | {name: wanted}
    taken = {key: versions.taken(job) for key, job in jobs.items()}
    before = {key: each for key, job in jobs.items() if (each := versions.deployment(job, taken[key]))}
    moves = {
        key: each
        for key, job in jobs.items()
        if asked[key] is not taken[key] and (each := versions.deployment(job, asked[key]))
    }
    near = neighbourhood(name, before, moves)
    if near == {name}:
        return []
    before = {key: before[key] for key in sorted(near & before.keys())}
    moves = {
        key: moves[key] for key in sorted(near & moves.keys()) if key not in before or can_move(jobs[key])
    }
    allowed = _allowed(view)
    rolled_back = [key for key in moves if versions.goes_back(jobs[key], asked[key])]
    # A Job that has to stay no longer mends what another breaks, so each round may hold back more.
    while True:
        findings = compare(before, before | moves, allowed, rolled_back)
        staying = {job for each in findings for job in each.held_back} & moves.keys()
        if name in staying or not staying:
            return [each for each in findings if name in staying and name in {each.job, *each.held_back}]
        moves = {key: each for key, each in moves.items() if key not in staying}
