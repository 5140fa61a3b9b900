"""Verifies each table of a Job. It stores nothing, and opens no origin and no destination."""

import secrets
import tempfile
import traceback
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import structlog

from headrace.analysis.compile import compile_plan
from headrace.api.checkpoint import Run
from headrace.api.errors import StageError, unexpected
from headrace.api.plan import Plan, PlannedStage
from headrace.backends.embedded.foreground import Request
from headrace.backends.embedded.secrets import new_private_path, remove_secrets, write_secrets
from headrace.backends.embedded.state import find_state
from headrace.backends.launches import needed_secrets
from headrace.control.ports import StoreError
from headrace.engines.standard.branches import data_stages
from headrace.engines.standard.stage_factory import StageFactory
from headrace.operations.answer import CommandError
from headrace.operations.verify.comparison import Comparison, IncomparableColumnError, ReshapedError
from headrace.operations.verify.expected import evaluating
from headrace.operations.verify.leftovers import has_deleted_rows
from headrace.operations.verify.progress import Progress, StoredState
from headrace.operations.verify.replicas import Replica, find_replicas, paths
from headrace.operations.verify.results import TableResult, Verification
from headrace.operations.verify.settling import judge
from headrace.operations.verify.suspects import Suspects
from headrace.plugin.config import plan_in
from headrace.plugin.context import Mounts, Writer
from headrace.sql.relational import Filter, Route
from headrace.stages.database.comparing import CannotJudgeError
from headrace.stages.database.write_options import DatabaseWrite
from headrace.stages.registry import config_of

log = structlog.get_logger(__name__)

_ATTEMPTS = 3


def verify(request: Request, state: Path | None, wait: float | None = None) -> Verification:
    """`wait` is the most seconds to wait, for each table, until the Job has delivered what differs."""
    job = request.job
    stored = StoredState(job, state and state_folder(state))
    if state and not stored.specs():
        raise CommandError(f"the Job '{job.name}' has not run with {state}. Check --job and --state")
    run = stored.finished_run()
    with _factory(request, plan_of(request, run)) as factory, ExitStack() as cleanup:
        replicas, unjudged = find_replicas(factory, cleanup)
        by_dataset = defaultdict(list)
        replicas = [each for each in replicas if _is_reached(factory, each)]
        for each in replicas:
            by_dataset[each.dataset].append(each)
        tables = [
            _verified(factory, request, stored, each, by_dataset[each.dataset], wait, has_run=bool(run))
            for each in replicas
        ]
    if not (tables := [*tables, *unjudged]):
        raise CommandError(f"the Pipeline '{job.spec.pipeline_name}' writes no table")
    return Verification(job=job.name, equal=all(each.verdict == "Equal" for each in tables), tables=tables)


def keeping_deleted_rows(request: Request, run: Run | None, tables: Sequence[str]) -> dict[str, str]:
    """For those of the source tables that have one: a target with rows that are marked as deleted."""
    found = {}
    with _factory(request, plan_of(request, run)) as factory, ExitStack() as cleanup:
        for each in find_replicas(factory, cleanup)[0]:
            if each.name in tables and each.write.deletes == "Soft":
                # Without its scope's column, none of its rows are known to be this Job's.
                with each.target.target(each.placement) as target, suppress(CannotJudgeError):
                    if target and has_deleted_rows(each, target):
                        found[each.name] = str(each.placement)
    return found


def appending_again(request: Request, run: Run | None, tables: Sequence[str]) -> dict[str, str]:
    """For those of the source tables that have one: a destination that would get their rows again.

    Each run loads a FullTable table anyway, and a new copy of a LogBased one begins with a truncate.
    """
    found = {}
    with _factory(request, plan_of(request, run)) as factory, ExitStack() as cleanup:
        appending = [path for path in paths(data_stages(factory.stages)) if _appends(path[-1])]
        for each in find_replicas(factory, cleanup)[0] if appending else ():
            if each.name in tables and each.entry.method == "Incremental":
                for path in (path for path in appending if path[0].name == each.path[0].name):
                    if _is_reached(factory, replace(each, path=path)):
                        found[each.name] = path[-1].name
    return found


def _appends(destination: PlannedStage) -> bool:
    mode = destination.config.get("mode")
    return mode == "Append" or not (mode or isinstance(config_of(destination), DatabaseWrite))


def state_folder(given: Path) -> Path:
    try:
        return find_state(given)
    except StoreError:
        raise CommandError(f"{given} holds no state of `headrace run` or `headrace up`") from None


def plan_of(request: Request, run: Run | None = None) -> Plan:
    now = datetime.now(UTC)
    run = run or Run(
        id="verify", trigger="Command", first_epoch=1, started_at=now, scheduled_time=now, date=f"{now:%F}"
    )
    return compile_plan(request.job, request.pipeline, None, request.connections, run).but(ephemeral=True)


@contextmanager
def _factory(request: Request, plan: Plan) -> Iterator[StageFactory]:
    private = new_private_path()
    try:
        write_secrets(private, plan.namespace, needed_secrets(plan), request.secrets)
        with tempfile.TemporaryDirectory(prefix="headrace-") as scratch:
            # With the Job's own id, a lookup's session would take the engine's for its predecessor.
            writer = Writer(secrets.token_hex(8))
            yield StageFactory(plan, writer, "verify", Mounts(request.volumes, private), Path(scratch))
    except StageError as error:
        raise CommandError(str(error)) from None
    finally:
        remove_secrets(private)


def _is_reached(factory: StageFactory, replica: Replica) -> bool:
    """A filter or a route may choose by the table. In doubt it is reached, and the comparison says more."""
    operations = (each for stage in replica.path for each in plan_in(config_of(stage)))
    if not any(isinstance(each, Filter | Route) for each in operations):
        return True
    try:
        with (
            evaluating(factory, replica.path) as evaluator,
            replica.source.source(replica.name, replica.entry) as table,
        ):
            return bool(evaluator.output(table.records(None)[0], table.info))
    except (CannotJudgeError, StageError):
        replica.source.close()
        return True


def _verified(
    factory: StageFactory,
    request: Request,
    stored: StoredState,
    replica: Replica,
    writers: Sequence[Replica],
    wait: float | None,
    *,
    has_run: bool,
) -> TableResult:
    if reason := _why_no_replica(replica, writers):
        return replica.unjudged(reason)
    # Only a load has all its rows from one run.
    knows_run = has_run and replica.entry.method == "FullTable" and replica.write.mode != "Upsert"
    skipped: dict[str, str] = {}
    attempts = 0
    while attempts < _ATTEMPTS:
        try:
            with evaluating(factory, replica.path) as evaluator:
                progress = Progress(request.job, stored, replica)
                comparison = Comparison(factory, replica, evaluator, skipped, knows_run=knows_run)
                with closing(Suspects(factory.scratch / "spill", is_keyed=comparison.is_keyed)) as suspects:
                    return judge(replica, comparison, progress, suspects, wait)
        except Exception as error:
            # A session that has failed is spent.
            replica.source.close()
            replica.target.close()
            reason = _explained(error)
            if isinstance(error, IncomparableColumnError) and error.field not in skipped:
                skipped[error.field] = reason
            elif isinstance(error, ReshapedError):
                attempts += 1
            else:
                break
    return replica.unjudged(reason or "")


def _why_no_replica(replica: Replica, writers: Sequence[Replica]) -> str | None:
    mode = replica.write.mode
    if mode == "Append":
        return "with mode Append the target keeps each form of a row, and is no replica"
    if mode == "Replace" and not (replica.entry.method == "FullTable" or replica.read.reads_everything()):
        return "with mode Replace the target has only the rows that were new in the last run"
    if replica.read.event_time:
        return "with eventTime, which rows arrive depends on their order"
    if other := next(filter(replica.overlaps, writers), None):
        return (
            f"{other.name} from '{other.path[0].name}' goes to the same table, and no scope keeps them apart"
        )
    return None


def _explained(error: Exception) -> str:
    if isinstance(error, CannotJudgeError):
        return str(error)
    if isinstance(error, StageError):
        return f"stage '{error.stage}': {error}" if error.stage else str(error)
    # Only where it happened: what the exception says could quote a row.
    log.error("crashed", error=type(error).__name__, trace="".join(traceback.format_tb(error.__traceback__)))
    return str(unexpected(error))
