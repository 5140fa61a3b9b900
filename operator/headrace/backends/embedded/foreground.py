"""Runs one pipeline in this process, with no operator: it grants itself the epoch."""

import secrets as random_tokens
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from headrace.analysis.compile import compile_plan
from headrace.analysis.rules.credentials import holder_among, rotating_secrets, shared
from headrace.api.checkpoint import Checkpoint, CheckpointSpec, Reset, Run
from headrace.api.connection import ConnectionSpec
from headrace.api.job import Job, Records
from headrace.api.model import Model
from headrace.api.pipeline import PipelineSpec
from headrace.api.plan import Launch, Plan, Report
from headrace.api.resource import Resource
from headrace.backends.embedded.checkpoints import SqliteCheckpoints
from headrace.backends.embedded.secrets import Secrets, new_private_path, remove_secrets, write_secrets
from headrace.backends.launches import needed_claims, needed_secrets
from headrace.edits.history import History
from headrace.engines.checkpoint.store import load_all
from headrace.engines.standard.run import run_engine
from headrace.engines.standard.stats import EngineStats
from headrace.plugin.context import Mounts
from headrace.reconcile.checkpoints import JobCheckpoints, Terms
from headrace.reconcile.outcome import Create


@dataclass(frozen=True)
class Request:
    job: Job
    pipeline: PipelineSpec
    connections: Mapping[str, ConnectionSpec]
    secrets: Secrets
    volumes: Path
    # The Pipeline and any Job as their files have them, whose annotations may allow a breaking change.
    annotated: Sequence[Resource] = ()
    reset: bool = False
    # Whether the state folder is thrown away afterwards.
    ephemeral: bool = False
    adjust: Callable[[Plan], Plan] | None = None
    stats: EngineStats | None = None


class UnmaskingError(Exception):
    """The pipeline would show what it hid when it last ran on this state."""


class SharedTokenError(Exception):
    """The pipeline would spend a refresh token that another Job keeps in this state."""


class Finished(Model):
    pipeline: str
    run: str
    report: Report
    records: Records
    warnings: list[str]
    metrics: dict[str, dict[str, float]]


def run_in_foreground(request: Request, state_dir: Path, stop: threading.Event) -> Finished:
    """Raises InvalidError, UnmaskingError or SharedTokenError before it stores anything."""
    job = request.job
    store = SqliteCheckpoints(state_dir, job.metadata.namespace, job.name)
    report = Report(outcome="Restored")
    while report.outcome == "Restored":
        report = _run_once(request, state_dir, store, _grant(request, store), stop)
    spec = load_all(store.load)[0].spec
    stored = spec.state.run_id == spec.run.id
    return Finished(
        pipeline=job.spec.pipeline_name,
        run=spec.run.id,
        report=report,
        records=spec.state.records if stored else Records(),
        warnings=spec.state.warnings if stored else [],
        metrics=spec.state.metrics if stored else {},
    )


def _grant(request: Request, store: SqliteCheckpoints) -> Launch:
    checkpoints = JobCheckpoints.of(load_all(store.load))
    terms = _terms(checkpoints, datetime.now(UTC).replace(microsecond=0), reset=request.reset)
    plan = compile_plan(request.job, request.pipeline, None, request.connections, terms.run)
    _require_same_hiding(request, plan, checkpoints)
    _require_own_tokens(plan, store)
    for change in checkpoints.fence(request.job, terms):
        assert isinstance(change.resource, Checkpoint)
        (store.create if isinstance(change, Create) else store.swap)(change.resource)
    checkpoints = JobCheckpoints.of(load_all(store.load))
    granted = checkpoints.by_instance[0]
    spec: CheckpointSpec = store.swap(granted.but(spec=granted.spec.but(epoch=checkpoints.next_epoch))).spec
    plan = request.adjust(plan) if request.adjust else plan
    if request.ephemeral:
        # No later run will emit what this one would leave open.
        plan = plan.but(stages=[stage.but(at_end="Forget") for stage in plan.stages])
    return Launch(plan=plan.but(ephemeral=request.ephemeral, roomy=True), run=spec.run, epoch=spec.epoch)


def _require_own_tokens(plan: Plan, store: SqliteCheckpoints) -> None:
    for secret, connection in rotating_secrets(plan.connections).items():
        if (holder := holder_among(store.of_all_jobs(), secret)) and holder != plan.job:
            raise SharedTokenError(shared(connection, holder))


def _require_same_hiding(request: Request, plan: Plan, checkpoints: JobCheckpoints) -> None:
    if versions := History(plan, checkpoints.specs).edit():
        from headrace.analysis.impact import allowed_by, refusal, unmasked_since

        if found := unmasked_since(plan.job, plan.pipeline, versions, allowed_by(request.annotated)):
            raise UnmaskingError(refusal(found))


def run_by_command(now: datetime, epoch: int) -> Run:
    return Run(
        id=Run.new_id(now, epoch),
        trigger="Command",
        first_epoch=epoch,
        started_at=now,
        scheduled_time=now,
        date=now.date().isoformat(),
    )


def _terms(checkpoints: JobCheckpoints, now: datetime, *, reset: bool) -> Terms:
    """An interrupted run goes on. Otherwise a new one starts."""
    before, epoch = checkpoints.terms, checkpoints.next_epoch
    run = run_by_command(now, epoch)
    if before is None:
        return Terms(random_tokens.token_hex(8), None, 1, run, Reset())
    # A run that stored nothing has nothing to go on from, and its date may be long past.
    begun = any(spec.state.run_id == before.run.id for spec in checkpoints.specs)
    if begun and not checkpoints.run_succeeded and not reset:
        run = before.run
    return Terms(before.id, before.job_uid, 1, run, before.reset.but(epoch=epoch) if reset else before.reset)


def _run_once(
    request: Request, state_dir: Path, store: SqliteCheckpoints, launch: Launch, stop: threading.Event
) -> Report:
    # A trial run leaves no trace, not even an empty volume.
    for claim in () if request.adjust else needed_claims(launch.plan):
        (request.volumes / claim).mkdir(parents=True, exist_ok=True)
    private = new_private_path()
    try:
        write_secrets(private, launch.plan.namespace, needed_secrets(launch.plan), request.secrets)
        mounts = Mounts(request.volumes, private, state=state_dir)
        return run_engine(launch, store, mounts, stop, stats=request.stats)
    finally:
        remove_secrets(private)
