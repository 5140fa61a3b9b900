"""One engine's life, from its launch to its report."""

import tempfile
import threading
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import structlog

from headrace.api.errors import AbandonedError, StageError, unexpected
from headrace.api.plan import PLAN_FORMAT_VERSION, Launch, Report
from headrace.engines.checkpoint.checkpointer import Checkpointer, EnginePosition
from headrace.engines.checkpoint.credentials import CheckpointCredentials
from headrace.engines.checkpoint.handle import CheckpointHandle, FencedError, newer_format
from headrace.engines.checkpoint.recovery import RestoredError, recover
from headrace.engines.checkpoint.store import CheckpointStore
from headrace.engines.standard.actions import act_after, act_before
from headrace.engines.standard.session import Session
from headrace.engines.standard.stage_factory import StageFactory
from headrace.engines.standard.stats import EngineStats
from headrace.engines.standard.tail import Watchers
from headrace.plugin.context import Mounts, Writer

log = structlog.get_logger(__name__)

# A termination message holds 4,096 bytes, and a character can take four.
_LONGEST_MESSAGE = 900


def run_engine(
    launch: Launch,
    store: CheckpointStore,
    mounts: Mounts,
    stop: threading.Event,
    watchers: Watchers | None = None,
    stats: EngineStats | None = None,
) -> Report:
    """Runs until this instance's share of the run is committed, or `stop` is set and it has drained."""
    plan = launch.plan
    own = log.bind(job=plan.job, run=launch.run.id)
    own.info("started", version=plan.version, instance=launch.instance, epoch=launch.epoch)
    watchers = Watchers() if watchers is None else watchers
    report = _report(lambda: _run(launch, store, mounts, stop, watchers, stats or EngineStats()))
    details = report.model_dump(exclude={"outcome", "retryable"}, exclude_defaults=True)
    (own.error if report.outcome == "Failed" else own.info)(report.outcome.lower(), **details)
    return report


def _report(run: Callable[[], Report]) -> Report:
    try:
        return run()
    except FencedError:
        return Report(outcome="Fenced", message="its epoch is no longer granted")
    except RestoredError:
        return Report(outcome="Restored", message="the Checkpoints were restored from the stateStore")
    except StageError as error:
        return _failure(error, error.__cause__)
    except Exception as error:
        return _failure(unexpected(error), error)


def _run(
    launch: Launch,
    store: CheckpointStore,
    mounts: Mounts,
    stop: threading.Event,
    watchers: Watchers,
    stats: EngineStats,
) -> Report:
    if launch.format_version > PLAN_FORMAT_VERSION:
        raise newer_format("the plan", launch.format_version)
    handle = CheckpointHandle(store, launch.instance, launch.epoch)
    writer = Writer(handle.spec.id, launch.instance, launch.instances, launch.epoch)
    with tempfile.TemporaryDirectory(prefix="headrace-") as scratch:
        factory = StageFactory(
            launch.plan, writer, launch.run.id, mounts, Path(scratch), watchers=watchers, stats=stats
        )
        factory.draining = stop
        factory.credentials = None if launch.plan.ephemeral else CheckpointCredentials(store, handle)
        try:
            with ExitStack() as cleanup:
                return _resume(factory, handle, stop, cleanup)
        except AbandonedError as error:
            return Report(outcome="Abandoned", message=f"{error}, and will read that part again")
        except StageError as error:
            # A successor removes what we had staged. Failing over that is being fenced, and no fault.
            handle.confirm()
            failure = _failure(error, error.__cause__)
            return _acted_on(factory, failure.but(message=factory.sources.in_message(failure.message)))


def _resume(
    factory: StageFactory, handle: CheckpointHandle, stop: threading.Event, cleanup: ExitStack
) -> Report:
    archive = factory.archive()
    factory.feeds.reset_epoch = handle.spec.reset.epoch
    recovered = recover(factory, handle, archive)
    checkpointer = Checkpointer(factory.plan, handle, archive, factory.pieces, recovered)
    state = recovered.state
    is_begun = state.run_id == factory.run_id
    progress = state.progress if is_begun and state.instances == factory.writer.instances else "Reading"
    if progress == "Done":
        # The state may have come from the stateStore, and the operator has yet to see it.
        checkpointer.store(
            EnginePosition(
                lag_seconds=state.lag_seconds, warnings=state.warnings, left_behind=state.left_behind
            ),
            "Done",
        )
        return Report(outcome="Succeeded")
    if not is_begun:
        act_before(factory)
    session = Session(factory, recovered, checkpointer, cleanup)
    return session.conclude("Succeeded") if progress == "Committing" else session.run(stop)


def _acted_on(factory: StageFactory, failure: Report) -> Report:
    try:
        act_after(factory, failure)
    except StageError as error:
        log.error("an action on failure failed too", stage=error.stage, message=str(error))
    return failure


def _failure(error: StageError, cause: BaseException | None) -> Report:
    if error.reason == "Crashed" and cause:
        # Only where it happened: what the exception says could quote a record or a secret.
        log.error(
            "crashed", error=type(cause).__name__, trace="".join(traceback.format_tb(cause.__traceback__))
        )
        log.debug("crashed", exc_info=cause)
    message = str(error)[:_LONGEST_MESSAGE]
    return Report(
        outcome="Failed", reason=error.reason, stage=error.stage, message=message, retryable=error.retryable
    )
