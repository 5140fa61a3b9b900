"""Runs one pipeline in this process, or one task below it, to its end or until it is told to stop."""

import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from headrace.analysis.tasks import compile_task
from headrace.api.job import Job, Records
from headrace.api.model import seconds
from headrace.api.plan import Launch, Report
from headrace.backends.embedded.foreground import (
    Finished,
    SharedTokenError,
    UnmaskingError,
    run_by_command,
    run_in_foreground,
)
from headrace.backends.embedded.foreground_task import run_task_in_foreground
from headrace.backends.embedded.state import exclusively
from headrace.control.ports import StoreError
from headrace.engines.checkpoint.store import UnavailableError
from headrace.engines.standard.stats import EngineStats
from headrace.operations.answer import RunError
from headrace.operations.selection import Selection, TaskSelection


def run_pipeline(
    selection: Selection, state: Path | None, stop: threading.Event, stats: EngineStats, *, reset: bool
) -> Finished:
    """Without a state folder no offsets are kept. Another thread may read `stats` meanwhile."""
    request = replace(selection.request(), reset=reset, ephemeral=state is None, stats=stats)
    try:
        with ExitStack() as stack:
            folder = state or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="headrace-")))
            stack.enter_context(exclusively(folder))
            return _within_timeout(selection.job, stop, lambda: run_in_foreground(request, folder, stop))
    except (StoreError, UnavailableError, UnmaskingError, SharedTokenError, OSError) as error:
        raise RunError(str(error)) from None


def run_task(selection: TaskSelection, stop: threading.Event) -> Finished:
    """One attempt, of which nothing is stored."""
    job, run = selection.job, run_by_command(datetime.now(UTC).replace(microsecond=0), 1)
    launch = Launch(plan=compile_task(job, selection.connections, run), run=run, epoch=1)

    def attempt() -> Finished:
        report = run_task_in_foreground(launch, selection.secrets, selection.volumes, stop)
        return Finished(pipeline="", run=run.id, report=report, records=Records(), warnings=[], metrics={})

    try:
        return _within_timeout(job, stop, attempt)
    except OSError as error:
        raise RunError(str(error)) from None


def _within_timeout(job: Job, stop: threading.Event, attempt: Callable[[], Finished]) -> Finished:
    if (timeout := job.spec.timeout) is None:
        return attempt()
    is_late = threading.Event()

    def expire() -> None:
        if not stop.is_set():
            is_late.set()
            stop.set()

    timer = threading.Timer(min(seconds(timeout), threading.TIMEOUT_MAX), expire)
    timer.start()
    try:
        finished = attempt()
    finally:
        timer.cancel()
    is_cut_short = is_late.is_set() and finished.report.outcome != "Succeeded"
    return finished.but(report=Report.timed_out(timeout)) if is_cut_short else finished
