"""`headrace engine`: what an engine pod or a child of `up` runs. Users never type it."""

import signal
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from headrace.cli.tuning import import_structlog_alone, reuse_batch_memory

if TYPE_CHECKING:
    from headrace.api.plan import Launch


def register(app: typer.Typer) -> None:
    app.command(hidden=True)(engine)


def engine(
    launch: Annotated[Path, typer.Option(help="The file that says what to run.")],
    report: Annotated[Path, typer.Option(help="The file in which to say how it ended.")],
    workdir: Annotated[Path, typer.Option(help="Holds volumes/, and anchors relative paths.")],
    secrets: Annotated[Path, typer.Option(help="Holds NAME/KEY for each Secret key.")],
    state: Annotated[Path | None, typer.Option(help="A state folder, in place of the cluster.")] = None,
    log: Annotated[Path | None, typer.Option(help="The file that its output goes to, to rotate.")] = None,
    parent_pipe: Annotated[
        int | None, typer.Option("--lifeline", help="A pipe whose closing ends this process.")
    ] = None,
) -> None:
    """Run one instance of a Job."""
    # Before the slow imports: a request to drain may come at any moment.
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    reuse_batch_memory()
    import_structlog_alone()

    from headrace.backends.embedded.log_file import keep_short
    from headrace.backends.embedded.parent_death import die_with_parent
    from headrace.backends.launches import encode_report
    from headrace.cli.logs import configure_logging

    if parent_pipe is not None:
        die_with_parent(parent_pipe, secrets)
    if log:
        keep_short(log)
    configure_logging(as_json=state is None)

    from headrace.operations.engine import run_instance

    ending = run_instance(launch, workdir, secrets, state, stop, _label_logs)
    report.write_bytes(encode_report(ending))
    raise typer.Exit(1 if ending.outcome == "Failed" else 0)


def _label_logs(launch: "Launch") -> None:
    from headrace.cli.logs import label_logs

    label_logs(
        kind="Job",
        namespace=launch.plan.namespace,
        name=launch.plan.job,
        run=launch.run.id,
        instance=launch.instance,
    )
