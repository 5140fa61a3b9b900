"""`headrace run`: one pipeline or task in the foreground."""

import json
import signal
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from headrace.cli.options import (
    EnvSecretsOption,
    JobOption,
    OutputOption,
    ParamOption,
    PathArgument,
    PipelineOption,
)
from headrace.cli.output import Reading, progress_bar
from headrace.cli.tuning import import_structlog_alone, reuse_batch_memory

if TYPE_CHECKING:
    from headrace.api.job import Records
    from headrace.backends.embedded.foreground import Finished


def register(app: typer.Typer) -> None:
    app.command()(run)


def run(
    path: PathArgument,
    pipeline: PipelineOption = None,
    job: JobOption = None,
    param: ParamOption = None,
    state: Annotated[
        Path | None, typer.Option(help="Keep offsets in this folder, and resume from it.")
    ] = None,
    reset: Annotated[bool, typer.Option("--reset", help="Forget the offsets in --state first.")] = False,
    reset_table: Annotated[
        list[str] | None, typer.Option(metavar="SCHEMA.TABLE", help="Sync this table anew first. Repeatable.")
    ] = None,
    discard_offsets: Annotated[
        list[str] | None,
        typer.Option(metavar="TOKEN", help="Give up orphaned offsets, as an error names them."),
    ] = None,
    env_secrets: EnvSecretsOption = False,
    output: OutputOption = "text",
) -> None:
    """Run one pipeline, or the task of a Job, in the foreground. Ctrl-C drains it."""
    stop = _stop_on_signal()
    reuse_batch_memory()
    import_structlog_alone()

    from headrace.cli.logs import configure_logging
    from headrace.engines.standard.stats import EngineStats
    from headrace.operations.answer import UsageError
    from headrace.operations.run import run_pipeline, run_task
    from headrace.operations.selection import select_pipeline, select_task

    configure_logging(as_json=False)
    if job and not pipeline and (task := select_task(path, job, env_secrets=env_secrets)):
        if param or state or reset or reset_table or discard_offsets:
            raise UsageError(f"the Job '{job}' runs a task, which has neither parameters nor offsets")
        finished = run_task(task, stop)
        _print_task(job, finished, as_json=output == "json")
        raise typer.Exit(0 if finished.report.outcome == "Succeeded" else 1)
    selection = select_pipeline(
        path, pipeline=pipeline, job=job, arguments=param or [], env_secrets=env_secrets
    )
    selection = selection.discarding(discard_offsets or []).resetting(reset_table or [])
    stats = EngineStats()
    with progress_bar(selection.job.name, lambda: Reading(stats.share_read(), _counts(stats.counted))):
        finished = run_pipeline(selection, state, stop, stats, reset=reset)
    _print(finished, as_json=output == "json")
    raise typer.Exit(0 if finished.report.outcome in ("Succeeded", "Drained") else 1)


def _stop_on_signal() -> threading.Event:
    stop = threading.Event()

    def drain(number: int, _frame: object) -> None:
        stop.set()
        # A second signal ends the process at once, which loses nothing either.
        signal.signal(number, signal.SIG_DFL)

    signal.signal(signal.SIGINT, drain)
    signal.signal(signal.SIGTERM, drain)
    return stop


def _counts(records: "Records") -> str:
    return f"{records.in_:,} in, {records.out:,} out, {records.errors:,} errors"


def _print_task(job: str, finished: "Finished", *, as_json: bool) -> None:
    report = finished.report
    if as_json:
        typer.echo(json.dumps({"job": job, "run": finished.run} | report.dump(), indent=2))
    else:
        typer.echo(f"{job}: {report.outcome}" + (f": {report.message}" if report.message else "."))


def _print(finished: "Finished", *, as_json: bool) -> None:
    report, records = finished.report, finished.records
    if report.reason == "TimedOut":
        typer.echo(f"error: {report.message}", err=True)
    if report.reason == "OrphanedOffsets":
        typer.echo("Here, discardOffsets is --discard-offsets, and resetToken is --reset.", err=True)
    if report.reason in ("ResyncNeeded", "TargetMissing"):
        options = "--reset-table for a table, --reset for all, and --discard-offsets for discardOffsets"
        typer.echo(f"Here, run again with {options}.", err=True)
    takes_consent = report.reason in ("MaskMatchesNothing", "MaskChanged", "InputGone")
    if takes_consent and "discardOffsets" in (report.message or ""):
        typer.echo("Here, discardOffsets is --discard-offsets.", err=True)
    if as_json:
        result = finished.dump()
        typer.echo(json.dumps(result.pop("report") | result, indent=2))
    else:
        counts = _counts(records)
        counts = f"Committed so far: {counts}" if report.message else counts
        typer.echo(f"{finished.pipeline}: {report.outcome}. {counts}.")
