"""`headrace engine`: what an engine pod or a child of `up` runs. Users never type it."""

import os
import signal
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from secrets import token_hex
from typing import TYPE_CHECKING, Annotated

import typer

from headrace.cli.tuning import import_structlog_alone, reuse_batch_memory

if TYPE_CHECKING:
    from headrace.api.plan import Plan, Report
    from headrace.engines.checkpoint.store import CheckpointStore


def register(app: typer.Typer) -> None:
    app.command(hidden=True)(engine)


def engine(
    launch: Annotated[Path, typer.Option(help="The file that says what to run.")],
    report: Annotated[Path, typer.Option(help="The file in which to say how it ended.")],
    workdir: Annotated[Path, typer.Option(help="Holds volumes/, and anchors relative paths.")],
    secrets: Annotated[Path, typer.Option(help="Holds NAME/KEY for each Secret key.")],
    state: Annotated[Path | None, typer.Option(help="A state folder, in place of the cluster.")] = None,
    log: Annotated[Path | None, typer.Option(help="The file that its output goes to, to rotate.")] = None,
    lifeline: Annotated[int | None, typer.Option(help="A pipe whose closing ends this process.")] = None,
) -> None:
    """Run one instance of a Job."""
    # Before the slow imports: a request to drain may come at any moment.
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    reuse_batch_memory()
    import_structlog_alone()

    from headrace.backends.embedded.lifeline import die_with_parent
    from headrace.backends.embedded.log_file import keep_short
    from headrace.backends.handover import encode_report
    from headrace.cli.logs import configure_logging

    if lifeline is not None:
        die_with_parent(lifeline, secrets)
    if log:
        keep_short(log)
    configure_logging(as_json=state is None)
    ending = _run(launch, workdir, secrets, state, stop)
    report.write_bytes(encode_report(ending))
    raise typer.Exit(1 if ending.outcome == "Failed" else 0)


def _run(file: Path, workdir: Path, secrets: Path, state: Path | None, stop: threading.Event) -> "Report":
    from headrace.api.plan import METRICS_VARIABLE, TAIL_PORT, Report
    from headrace.backends.embedded.engines import EngineFiles
    from headrace.backends.handover import decode_launch
    from headrace.cli.logs import label_logs
    from headrace.control.monitoring.serving import serving_metrics
    from headrace.engines.checkpoint.store import UnavailableError
    from headrace.engines.standard.run import run_engine
    from headrace.engines.standard.stats import EngineStats
    from headrace.engines.standard.tail import Watchers, serving
    from headrace.plugin.context import Mounts

    try:
        launch = decode_launch(file.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        return Report(outcome="Failed", reason="UnreadablePlan", message=str(error), retryable=False)
    label_logs(
        kind="Job",
        namespace=launch.plan.namespace,
        name=launch.plan.job,
        run=launch.run.id,
        instance=launch.instance,
    )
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


def _checkpoints(plan: "Plan", state: Path | None) -> "CheckpointStore":
    if state:
        from headrace.backends.embedded.checkpoints import SqliteCheckpoints

        return SqliteCheckpoints(state, plan.namespace, plan.job)
    from headrace.backends.kube.checkpoints import KubeCheckpoints, PodIdentity

    return KubeCheckpoints(PodIdentity.of_this_pod(), plan.namespace, plan.job)
