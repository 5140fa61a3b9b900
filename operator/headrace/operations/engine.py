"""Runs one instance of a Job, in an engine pod or in a child of `headrace up`."""

import os
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from secrets import token_hex

from headrace.api.plan import METRICS_VARIABLE, TAIL_PORT, Launch, Plan, Report
from headrace.backends.embedded.engines import EngineFiles
from headrace.backends.launches import decode_launch
from headrace.control.monitoring.serving import serving_metrics
from headrace.engines.checkpoint.store import CheckpointStore, UnavailableError
from headrace.engines.standard.run import run_engine
from headrace.engines.standard.stats import EngineStats
from headrace.engines.standard.tail import Watchers, serving
from headrace.plugin.context import Mounts


def run_instance(
    file: Path,
    workdir: Path,
    secrets: Path,
    state: Path | None,
    stop: threading.Event,
    on_launch: Callable[[Launch], None],
) -> Report:
    """`file` holds the launch, which `on_launch` gets before anything is logged."""
    try:
        launch = decode_launch(file.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        return Report(outcome="Failed", reason="UnreadablePlan", message=str(error), retryable=False)
    on_launch(launch)
    try:
        store = _checkpoints(launch.plan, state)
    except UnavailableError as error:
        return Report(outcome="Failed", reason="CheckpointUnavailable", message=str(error))
    watchers, stats, token = Watchers(), EngineStats(), token_hex() if state else ""
    with ExitStack() as stack:
        # A Job runs on without it, if a sidecar has taken the port.
        with suppress(OSError):
            port = stack.enter_context(serving(launch.plan, watchers, 0 if state else TAIL_PORT, token))
            if state:
                EngineFiles(file.parent).note_tail(port, token)
        if address := os.environ.get(METRICS_VARIABLE):
            stack.enter_context(serving_metrics(address, launch, stats))
        return run_engine(
            launch, store, Mounts(workdir / "volumes", secrets, workdir, state), stop, watchers, stats
        )


def _checkpoints(plan: Plan, state: Path | None) -> CheckpointStore:
    if state:
        from headrace.backends.embedded.checkpoints import SqliteCheckpoints

        return SqliteCheckpoints(state, plan.namespace, plan.job)
    from headrace.backends.kube.checkpoints import KubeCheckpoints, PodIdentity

    return KubeCheckpoints(PodIdentity.of_this_pod(), plan.namespace, plan.job)
