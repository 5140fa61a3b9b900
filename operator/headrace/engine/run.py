"""One engine's life, from its launch to its report."""

import tempfile
import threading
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import structlog

from headrace.api.plan import PLAN_FORMAT_VERSION, Launch, Report
from headrace.engine.actions import act_after, act_before
from headrace.engine.checkpointer import Checkpointer, Standing
from headrace.engine.ledger import FencedError, Ledger, newer_format
from headrace.engine.recovery import RestoredError, recover
from headrace.engine.session import Session
from headrace.engine.site import Site
from headrace.engine.store import CheckpointStore
from headrace.engine.tail import Watchers
from headrace.engine.vitals import Vitals
from headrace.plugin.context import Mounts, Writer
from headrace.plugin.errors import StageError, unexpected

log = structlog.get_logger(__name__)

# A termination message holds 4,096 bytes, and a character can take four.
_LONGEST_MESSAGE = 900


def run_engine(
    launch: Launch,
    store: CheckpointStore,
    mounts: Mounts,
    stop: threading.Event,
    watchers: Watchers | None = None,
    vitals: Vitals | None = None,
) -> Report:
    """Runs until this instance's share of the run is committed, or `stop` is set and it has drained."""
    plan = launch.plan
    own = log.bind(job=plan.job, run=launch.run.id)
    own.info("started", version=plan.version, instance=launch.instance, epoch=launch.epoch)
    watchers = Watchers() if watchers is None else watchers
    report = _report(lambda: _run(launch, store, mounts, stop, watchers, vitals or Vitals()))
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
    vitals: Vitals,
) -> Report:
    if launch.format_version > PLAN_FORMAT_VERSION:
        raise newer_format("the plan", launch.format_version)
    ledger = Ledger(store, launch.instance, launch.epoch)
    writer = Writer(ledger.spec.id, launch.instance, launch.instances, launch.epoch)
    with tempfile.TemporaryDirectory(prefix="headrace-") as scratch:
        site = Site(
            launch.plan, writer, launch.run.id, mounts, Path(scratch), watchers=watchers, vitals=vitals
        )
        try:
            with ExitStack() as cleanup:
                return _resume(site, ledger, stop, cleanup)
        except StageError as error:
            # A successor removes what we had staged. Failing over that is being fenced, and no fault.
            ledger.confirm()
            failure = _failure(error, error.__cause__)
            return _acted_on(site, failure.but(message=site.sources.in_message(failure.message)))


def _resume(site: Site, ledger: Ledger, stop: threading.Event, cleanup: ExitStack) -> Report:
    archive = site.archive()
    site.feeds.reset_epoch = ledger.spec.reset.epoch
    recovered = recover(site, ledger, archive)
    checkpointer = Checkpointer(site.plan, ledger, archive, site.pieces, recovered)
    state = recovered.state
    is_begun = state.run_id == site.run_id
    progress = state.progress if is_begun and state.instances == site.writer.instances else "Reading"
    if progress == "Done":
        # The state may have come from the stateStore, and the operator has yet to see it.
        checkpointer.store(
            Standing(lag_seconds=state.lag_seconds, warnings=state.warnings, left_behind=state.left_behind),
            "Done",
        )
        return Report(outcome="Succeeded")
    if not is_begun:
        act_before(site)
    session = Session(site, recovered, checkpointer, cleanup)
    return session.conclude("Succeeded") if progress == "Committing" else session.run(stop)


def _acted_on(site: Site, failure: Report) -> Report:
    try:
        act_after(site, failure)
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
