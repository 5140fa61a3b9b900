"""Chooses what a Job's engines should run, and says what stands in the way of what the spec asks."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from headrace.analysis.compile import compile_plan, restart_hash
from headrace.analysis.impact import refusal
from headrace.analysis.issues import InvalidError
from headrace.analysis.parameters import SOME_RUN
from headrace.api.checkpoint import FORMAT_VERSION
from headrace.api.connection import Connection, ConnectionSpec
from headrace.api.job import Job
from headrace.api.orphans import find_orphans
from headrace.api.pipeline import Pipeline, PipelineSpec
from headrace.api.plan import Plan
from headrace.api.revision import Revision
from headrace.edits.history import History, with_supposed_delivery
from headrace.reconcile.checkpoints import JobCheckpoints
from headrace.reconcile.conditions import Stalled, Waiting
from headrace.reconcile.job.breaking import breaking_change, leaks, leaks_on_checkpoints
from headrace.reconcile.job.compiled import Compiler
from headrace.reconcile.job.rollback import cannot_roll_back, rollback_from, rolled_back
from headrace.reconcile.job.triggers import after_cycle, wants_reset
from headrace.reconcile.messages import first_error
from headrace.reconcile.revisions import find_revision, is_genuine, pipeline_revisions
from headrace.reconcile.view import View

Obstacle = Waiting | Stalled


@dataclass(frozen=True)
class TargetVersion:
    """A pipeline version that is known to compile with the Job's parameters and Connections."""

    version: int
    digest: str
    pipeline: PipelineSpec
    connections: dict[str, ConnectionSpec]
    restart_hash: str
    # For the latest run, or a stand-in before the first.
    plan: Plan


def choose_target(
    job: Job, view: View, checkpoints: JobCheckpoints
) -> tuple[TargetVersion | None, Obstacle | None]:
    """The nearest to what the spec asks, unless that version has failed its probation."""
    target, obstacle = _nearest_to_spec(job, view, checkpoints)
    rollout = target and rollback_from(job, target.version)
    if not rollout:
        return target, obstacle
    good = find_revision(pipeline_revisions(view, rollout.pipeline), rollout.last_good or 0)
    found = (
        _admit(job, good, view, checkpoints) if good else Stalled("VersionNotFound", "its Revision is gone")
    )
    if good and (findings := leaks(job, good, view)):
        return None, cannot_roll_back(rollout, refusal(findings))
    if isinstance(found, TargetVersion):
        return found, obstacle or rolled_back(rollout)
    return None, cannot_roll_back(rollout, found.message)


def _nearest_to_spec(
    job: Job, view: View, checkpoints: JobCheckpoints
) -> tuple[TargetVersion | None, Obstacle | None]:
    """With an obstacle, the target is exactly what last ran if that still can, and otherwise None."""
    revisions = pipeline_revisions(view, job.spec.pipeline.name)
    wanted = _wanted_revision(job, view, revisions)
    found = _admit(job, wanted, view, checkpoints) if isinstance(wanted, Revision) else wanted
    if (
        isinstance(found, TargetVersion)
        and isinstance(wanted, Revision)
        and not rollback_from(job, found.version)
    ):
        found = breaking_change(job, wanted, view, lambda other: _can_move(other, view)) or found
    if isinstance(found, TargetVersion):
        return found, None
    if found.reason == "PipelinePending":
        # The answer is a moment away, and anything started now would be on the version before.
        return None, found
    last = find_revision(revisions, job.status.version) if job.status.version else None
    # A version that it has taken since may have brought a mask.
    may_return = last and last is not wanted and not leaks(job, last, view)
    fallback = _admit(job, last, view, checkpoints) if last and may_return else None
    if isinstance(fallback, TargetVersion) and fallback.restart_hash == job.status.restart_hash:
        return fallback, found
    return None, found


def _wanted_revision(job: Job, view: View, revisions: list[Revision]) -> Revision | Obstacle:
    name, pin = job.spec.pipeline.name, job.spec.pipeline.version
    if pin is not None and (pinned := find_revision(revisions, pin)):
        return pinned
    pipeline = view.get(Pipeline, name)
    if pipeline is None:
        return Waiting("PipelineNotFound", f"there is no Pipeline '{name}'")
    # Otherwise a runToken that is applied together with an edit would be spent on the old version.
    if pipeline.status.observed_generation != pipeline.metadata.generation:
        return Waiting("PipelinePending", f"the Pipeline '{name}' is being validated")
    if pin is not None:
        return Stalled("VersionNotFound", f"the Pipeline '{name}' has no version {pin}")
    if pipeline.status.version is None:
        why = "it is not valid" if pipeline.status.is_true("Stalled") else "it is a draft"
        return Waiting("PipelineNotPublished", f"the Pipeline '{name}' has no published version: {why}")
    latest = find_revision(revisions, pipeline.status.version)
    return latest or Waiting("PipelinePending", f"the Pipeline '{name}' is being published")


def _admit(job: Job, revision: Revision, view: View, checkpoints: JobCheckpoints) -> TargetVersion | Obstacle:
    version, pipeline = revision.spec.version, revision.spec.pipeline
    if pipeline is None or not is_genuine(revision.spec):
        return Stalled("Invalid", f"the Revision '{revision.name}' does not hold what its digest names")
    compiler = Compiler(job, pipeline, version)
    connections = _connections(compiler.connection_names(), view)
    if not isinstance(connections, dict):
        return connections
    try:
        plan, restarts_on = compiler.compile(
            connections, checkpoints.terms.run if checkpoints.terms else SOME_RUN
        )
    except InvalidError as error:
        return Stalled("Invalid", f"with version {version}: {first_error(error.issues)}")
    target = TargetVersion(version, revision.spec.digest, pipeline, connections, restarts_on, plan)
    return next(filter(None, (gate(job, target, view, checkpoints) for gate in _GATES)), target)


def _can_move(job: Job, view: View) -> bool:
    wanted = _wanted_revision(job, view, pipeline_revisions(view, job.spec.pipeline.name))
    if not isinstance(wanted, Revision) or rollback_from(job, wanted.spec.version):
        return False
    return isinstance(_admit(job, wanted, view, JobCheckpoints.read(view, job.name)), TargetVersion)


def _connections(names: Iterable[str], view: View) -> dict[str, ConnectionSpec] | Obstacle:
    specs = {}
    for name in names:
        connection = view.get(Connection, name)
        if connection is None:
            return Waiting("ConnectionNotFound", f"there is no Connection '{name}'")
        ready = connection.status.condition("Ready")
        if ready is None or connection.status.observed_generation != connection.metadata.generation:
            return Waiting("ConnectionPending", f"the Connection '{name}' is being validated")
        if ready.status != "True":
            kind = Stalled if connection.status.is_true("Stalled") else Waiting
            return kind("ConnectionNotReady", f"the Connection '{name}' is not ready: {ready.message}")
        specs[name] = connection.spec
    return specs


def _newer_format(
    job: Job, target: TargetVersion, view: View, checkpoints: JobCheckpoints
) -> Obstacle | None:
    if any(spec.format_version > FORMAT_VERSION for spec in checkpoints.specs):
        return Stalled("NewerCheckpoint", "a newer release of Headrace wrote its Checkpoints: upgrade again")
    return None


def _waits_for_itself(
    job: Job, target: TargetVersion, view: View, checkpoints: JobCheckpoints
) -> Obstacle | None:
    cycle = after_cycle(job, view)
    return Stalled("AfterCycle", f"it waits for itself: {' after '.join(cycle)}") if cycle else None


def _orphaned_offsets(
    job: Job, target: TargetVersion, view: View, checkpoints: JobCheckpoints
) -> Obstacle | None:
    if checkpoints.terms is None or wants_reset(job, checkpoints.terms):
        return None
    orphans = find_orphans(target.plan, checkpoints.specs)
    return (
        Stalled("OrphanedOffsets", ". Also, ".join(each.explain() for each in orphans)) if orphans else None
    )


def _unfit_edit(job: Job, target: TargetVersion, view: View, checkpoints: JobCheckpoints) -> Obstacle | None:
    if checkpoints.terms is None or wants_reset(job, checkpoints.terms):
        return None
    specs = checkpoints.specs
    if job.status.version != target.version and all(each.state.delivery is None for each in specs):
        # An earlier release stored them, and left no word of the version.
        last = find_revision(pipeline_revisions(view, job.spec.pipeline.name), job.status.version or 0)
        if last and last.spec.pipeline:
            with suppress(InvalidError):
                plan = compile_plan(job, last.spec.pipeline, None, target.connections, checkpoints.terms.run)
                has_new_tokens = (
                    restart_hash(job, last.spec.pipeline, target.connections) != job.status.restart_hash
                )
                specs = with_supposed_delivery(specs, plan.but(reset_tables={}) if has_new_tokens else plan)
    stalls = History(target.plan, specs).stalls()
    return Stalled(stalls[0].reason, ". Also, ".join(each.message for each in stalls)) if stalls else None


def _unmasks(job: Job, target: TargetVersion, view: View, checkpoints: JobCheckpoints) -> Obstacle | None:
    return leaks_on_checkpoints(job, target.plan, checkpoints.specs, view)


# What a version that compiles must also pass before the Job moves to it.
_GATES: tuple[Callable[[Job, TargetVersion, View, JobCheckpoints], Obstacle | None], ...] = (
    _newer_format,
    _waits_for_itself,
    _unmasks,
    _orphaned_offsets,
    _unfit_edit,
)
