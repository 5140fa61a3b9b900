"""Chooses what a Job's engines should run, and says what stands in the way of what the spec asks.

The version that the spec asks for must compile, pass each of `_GATES`, and break no other Job. If it does
not, the answer is an obstacle, which becomes the Job's condition. The Job then stays on exactly what it last
ran, or has no target at all. It never moves to a third version that nobody asked for, except that a rollback
takes it to the last good one, which must pass the gates too.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from headrace.analysis.compile import compile_plan, connection_names, restart_hash
from headrace.analysis.impact import refusal
from headrace.analysis.issues import InvalidError
from headrace.analysis.parameters import SOME_RUN
from headrace.analysis.tasks import check_task, compile_task, task_restart_hash
from headrace.analysis.validate import validate_job
from headrace.api.checkpoint import FORMAT_VERSION, Run
from headrace.api.connection import Connection, ConnectionSpec
from headrace.api.job import Job, RolloutStatus
from headrace.api.model import Model, digest
from headrace.api.orphans import find_orphans
from headrace.api.pipeline import Pipeline, PipelineSpec
from headrace.api.plan import Plan
from headrace.api.revision import Revision
from headrace.edits.history import History, with_supposed_delivery
from headrace.reconcile.checkpoints import JobCheckpoints
from headrace.reconcile.conditions import Stalled, Waiting
from headrace.reconcile.job.breaking import breaking_change, leaks, leaks_on_checkpoints
from headrace.reconcile.job.credentials import token_of_another
from headrace.reconcile.job.requests import table_tokens
from headrace.reconcile.job.triggers import after_cycle, wants_reset
from headrace.reconcile.messages import first_error
from headrace.reconcile.revisions import find_revision, is_genuine, pipeline_revisions
from headrace.reconcile.view import View

Obstacle = Waiting | Stalled


@dataclass(frozen=True)
class TargetVersion:
    """A pipeline version or a task that is known to compile with the Job's parameters and Connections."""

    # A task has neither.
    version: int | None
    digest: str | None
    connections: dict[str, ConnectionSpec]
    restart_hash: str
    # For the latest run, or a stand-in before the first.
    plan: Plan


def choose_target(
    job: Job, view: View, checkpoints: JobCheckpoints
) -> tuple[TargetVersion | None, Obstacle | None]:
    """The nearest to what the spec asks, unless that version has failed its probation."""
    if job.spec.task:
        task = _admit_task(job, view, checkpoints)
        return (task, None) if isinstance(task, TargetVersion) else (None, task)
    target, obstacle = _nearest_to_spec(job, view, checkpoints)
    rollout = target and rollback_from(job, target.version)
    if not rollout:
        return target, obstacle
    good = find_revision(pipeline_revisions(view, rollout.pipeline), rollout.last_good or 0)
    found = (
        _admit(job, good, view, checkpoints) if good else Stalled("VersionNotFound", "its Revision is gone")
    )
    if good and (findings := leaks(job, good, view)):
        return None, _cannot_roll_back(rollout, refusal(findings))
    if isinstance(found, TargetVersion):
        return found, obstacle or _rolled_back(rollout)
    return None, _cannot_roll_back(rollout, found.message)


def _nearest_to_spec(
    job: Job, view: View, checkpoints: JobCheckpoints
) -> tuple[TargetVersion | None, Obstacle | None]:
    """With an obstacle, the target is exactly what last ran if that still can, and otherwise None."""
    revisions = pipeline_revisions(view, job.spec.pipeline_name)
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
    name, pin = job.spec.pipeline_name, job.spec.pinned_version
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
    compiler = _Compiler(job, pipeline, version)
    connections = _connections(compiler.connection_names(), view)
    if not isinstance(connections, dict):
        return connections
    try:
        plan, restarts_on = compiler.compile(
            connections, checkpoints.terms.run if checkpoints.terms else SOME_RUN
        )
    except InvalidError as error:
        return Stalled("Invalid", f"with version {version}: {first_error(error.issues)}")
    if tokens := table_tokens(job, view, checkpoints):
        # Not in the restart hash, or the engine would be replaced as soon as it had taken them.
        plan = plan.but(reset_tables=plan.reset_tables | tokens)
    target = TargetVersion(version, revision.spec.digest, connections, restarts_on, plan)
    return next(filter(None, (gate(job, target, view, checkpoints) for gate in _GATES)), target)


def _admit_task(job: Job, view: View, checkpoints: JobCheckpoints) -> TargetVersion | Obstacle:
    assert job.spec.task
    connections = _connections(job.spec.task.connections, view)
    if not isinstance(connections, dict):
        return connections
    if error := first_error([*validate_job(job), *check_task(job, connections)]):
        return Stalled("Invalid", error)
    # No engine would ever finish the commits that are pending there, or give up a replication slot.
    if any(each.state.payload or each.state.packed or each.state.blob for each in checkpoints.specs):
        message = "a pipeline has run under this name and left its Checkpoints: give the task's Job another"
        return Stalled("NameTaken", message)
    plan = compile_task(job, connections, checkpoints.terms.run if checkpoints.terms else SOME_RUN)
    target = TargetVersion(None, None, connections, task_restart_hash(job, connections), plan)
    gates = (_newer_format, _waits_for_itself, _spends_token_of_another)
    return next(filter(None, (gate(job, target, view, checkpoints) for gate in gates)), target)


def _can_move(job: Job, view: View) -> bool:
    wanted = _wanted_revision(job, view, pipeline_revisions(view, job.spec.pipeline_name))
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
        last = find_revision(pipeline_revisions(view, job.spec.pipeline_name), job.status.version or 0)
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


def _spends_token_of_another(
    job: Job, target: TargetVersion, view: View, checkpoints: JobCheckpoints
) -> Obstacle | None:
    return token_of_another(job, target.connections, view, checkpoints)


# What a version that compiles must also pass before the Job moves to it.
_GATES: tuple[Callable[[Job, TargetVersion, View, JobCheckpoints], Obstacle | None], ...] = (
    _newer_format,
    _waits_for_itself,
    _spends_token_of_another,
    _unmasks,
    _orphaned_offsets,
    _unfit_edit,
)


def attempt_of(job: Job) -> str:
    """To stop, start or scale a Job mends nothing, so it earns a failed version no second try."""
    return digest(job.spec.but(state="Running", instances=1).dump())[-12:]


def rollback_from(job: Job, version: int | None) -> RolloutStatus | None:
    rollout = job.status.rollout
    if rollout and (rollout.state, rollout.version, rollout.attempt) == (
        "RolledBack",
        version,
        attempt_of(job),
    ):
        return rollout
    return None


def _rolled_back(rollout: RolloutStatus) -> Stalled:
    return Stalled(
        "RolledBack",
        f"it is back on version {rollout.last_good} until the Pipeline or the Job changes, "
        f"because version {rollout.version} {rollout.cause}",
    )


def _cannot_roll_back(rollout: RolloutStatus, why: str) -> Stalled:
    return Stalled(
        "CannotRollBack",
        f"version {rollout.version} {rollout.cause}. It cannot go back to version {rollout.last_good}: {why}",
    )


@dataclass(slots=True)
class _Compiled:
    connection_names: tuple[str, ...] | None = None
    # Of the latest plan: what else it was compiled from, its text, and its restart hash.
    latest: tuple[bytes, str, str] | None = None


@lru_cache(maxsize=16384)
def _cached(_: bytes) -> _Compiled:
    return _Compiled()


class _Compiler:
    """Compiles one Job with one pipeline version, and caches the answer across passes.

    Each checkpoint asks for a pass, and the answer seldom changes. Only a hash of the question and the text
    of the answer are kept: a tenth of the analysis behind them.
    """

    def __init__(self, job: Job, pipeline: PipelineSpec, version: int) -> None:
        self._job, self._pipeline, self._version = job, pipeline, version
        self._cached = _cached(_hash(repr((job.key, version)), job.spec, pipeline))

    def connection_names(self) -> tuple[str, ...]:
        if self._cached.connection_names is None:
            self._cached.connection_names = tuple(sorted(connection_names(self._job, self._pipeline)))
        return self._cached.connection_names

    def compile(self, connections: Mapping[str, ConnectionSpec], run: Run) -> tuple[Plan, str]:
        """The plan and the restart hash. Raises InvalidError."""
        given = _hash(repr([*connections]), *connections.values(), run)
        if not (latest := self._cached.latest) or latest[0] != given:
            plan = compile_plan(self._job, self._pipeline, self._version, connections, run)
            restarts_on = restart_hash(self._job, self._pipeline, connections)
            latest = self._cached.latest = (given, plan.model_dump_json(), restarts_on)
        return Plan.model_validate_json(latest[1]), latest[2]


def _hash(text: str, *models: Model) -> bytes:
    return hashlib.sha256("".join([text, *(each.model_dump_json() for each in models)]).encode()).digest()
