"""`headrace start`, `stop`, `hold`, `release`, `rerun`, `reset`, and the other commands on one Job."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from headrace.api.wording import printable
from headrace.cli.command import JobArgument, with_client
from headrace.cli.output import Reading, Table, finish, note, progress_bar
from headrace.cli.runs import run_details
from headrace.operations.answer import Answer
from headrace.operations.client import NamespaceClient

if TYPE_CHECKING:
    from headrace.api.model import Json
    from headrace.api.request import BackfillProgress
    from headrace.operations.logs import LogLine

_DAY = ["%Y-%m-%d"]


def register(app: typer.Typer) -> None:
    for command in (start, stop, hold, release, rerun, reset, errors, logs, tail, backfill, replay):
        app.command()(with_client(command))


async def start(client: NamespaceClient, job: JobArgument) -> Answer:
    """Let a stopped Job go on from its checkpoint."""
    from headrace.operations.edits import start_job

    return await start_job(client, job)


async def stop(client: NamespaceClient, job: JobArgument) -> Answer:
    """Drain a Job and keep it stopped."""
    from headrace.operations.edits import stop_job

    return await stop_job(client, job)


async def hold(
    client: NamespaceClient,
    job: JobArgument,
    reason: Annotated[str, typer.Option(help="Why, for the Job's status.", show_default=False)] = "true",
) -> Answer:
    """Stop a Job at once, without committing what it has read. It works on a Job from git too."""
    from headrace.operations.edits import set_hold

    if reason.lower() == "false":
        raise typer.BadParameter("a hold of 'false' holds nothing; to end one, use `headrace release`")
    return await set_hold(client, job, reason)


async def release(client: NamespaceClient, job: JobArgument) -> Answer:
    """End a hold."""
    from headrace.operations.edits import set_hold

    return await set_hold(client, job, None)


async def rerun(client: NamespaceClient, job: JobArgument) -> Answer:
    """Start a new run, which reads what is new since the checkpoint."""
    from headrace.operations.requests import rerun_job

    return await rerun_job(client, job)


async def reset(
    client: NamespaceClient,
    job: JobArgument,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask, even in a terminal.")] = False,
    table: Annotated[
        list[str] | None, typer.Option(metavar="SCHEMA.TABLE", help="Sync only this table anew. Repeatable.")
    ] = None,
) -> Answer:
    """Forget a Job's offsets and read everything again. What it wrote before stays."""
    from headrace.operations.requests import reset_job, reset_tables

    if table:
        return await reset_tables(client, job, table)
    if not yes and sys.stdin.isatty():
        typer.confirm(f"Make '{job}' read and write all of its input again?", abort=True, err=True)
    return await reset_job(client, job)


async def errors(client: NamespaceClient, job: JobArgument) -> Answer:
    """Show what has gone wrong in a Job: failed engines and runs, and refused records by stage."""
    from headrace.operations.job_errors import read_errors

    return _errors_table(await read_errors(client, job))


def _errors_table(found: dict[str, "Json"]) -> Table:
    lines = [line.replace("\n", " ") for line in _error_lines(found)]
    lines = lines or [f"'{found['job']}' has had no errors."]
    rows = [
        (each["stage"], each["in"], each["errors"], f"{each['errors'] / max(each['in'], 1):.1%}")
        for each in found["stages"]
    ]
    lines += ["", f"In run {found['run']}:"] if rows else []
    return Table(found, "\n".join(lines), headings=("STAGE", "IN", "ERRORS", "SHARE"), rows=rows)


def _error_lines(found: dict[str, "Json"]) -> Iterator[str]:
    if found["stalled"] and all(each.get("retryAt") for each in found["failures"]):
        yield f"Stalled: {found['stalled']}"
    elif found["waiting"] and not found["failures"]:
        yield f"Waiting: {found['waiting']}"
    for each in found["failures"]:
        where = f" at '{each['stage']}'" if each.get("stage") else ""
        retry = f"; it starts again at {each['retryAt']}" if each.get("retryAt") else ""
        yield (
            f"Instance {each['instance']} failed{where} ({each['reason']}, {each['count']} in a row{retry}): "
            f"{each.get('message', '')}"
        )
    for each in (each for each in found["failedRuns"] if each["id"] != found["run"] or not found["failures"]):
        yield f"Run {each['id']} failed: {each.get('message', '')}"
    yield from (f"Warning: {each}" for each in found["warnings"])
    if found["refused"]:
        stored = f", stored in {', '.join(found['storedIn'])}" if found["storedIn"] else ""
        yield f"Records refused in all runs: {found['refused']:,}{stored}"
    if last := found["lastError"]:
        yield f"The latest, by '{last['stage']}' at {last['time'][:19]}Z ({last['code']}): {last['message']}"


async def logs(
    client: NamespaceClient,
    job: JobArgument,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on, across restarts, until the Job rests.")
    ] = False,
    instance: Annotated[int | None, typer.Option(min=0, help="Only this instance.")] = None,
    previous: Annotated[bool, typer.Option("--previous", "-p", help="The engine before the latest.")] = False,
    run: Annotated[str | None, typer.Option(metavar="ID", help="All engines of this run.")] = None,
) -> None:
    """Print the logs of a Job's latest engines."""
    from headrace.operations.logs import LogReader

    if follow and previous:
        raise typer.BadParameter("an earlier engine has ended, so --previous cannot go with --follow")
    if run and previous:
        raise typer.BadParameter("--run gives all engines of the run, so --previous cannot go with it")
    reader = LogReader(client, job, instance, _print_log_line)
    if run is None:
        await (reader.follow() if follow else reader.read(previous=previous))
    elif without_log := await reader.read_run(run, follow=follow):
        finish(replace(run_details(without_log), is_done=False), "text")


def _print_log_line(line: "LogLine") -> None:
    prefix = "" if line.instance is None else f"[{line.instance}] "
    typer.echo(prefix + printable(line.text), err=line.is_notice)


async def tail(
    client: NamespaceClient,
    job: JobArgument,
    lane: Annotated[str, typer.Argument(metavar="STAGE", help="A stage, or a lane such as typed.errors.")],
    where: Annotated[
        str | None, typer.Option(metavar="SQL", help="Only records for which this is true.")
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="End after this many records.")] = None,
) -> None:
    """Print a sample of what passes a running Job's stage, as JSON lines, without what masks cover."""
    from headrace.operations.logs import sample_lane

    await sample_lane(client, job, lane, where, limit, lambda record: typer.echo(printable(record)))


async def backfill(
    client: NamespaceClient,
    job: JobArgument,
    first: Annotated[datetime | None, typer.Option("--from", formats=_DAY, help="The first date.")] = None,
    last: Annotated[
        datetime | None, typer.Option("--to", formats=_DAY, help="The last date, included.")
    ] = None,
    parallel: Annotated[int, typer.Option(min=1, help="How many dates run at a time.")] = 1,
    again: Annotated[bool, typer.Option("--again", help="Also redo dates that are backfilled.")] = False,
    downstream: Annotated[
        bool, typer.Option("--downstream", help="Carry each date on through the Jobs that follow.")
    ] = False,
    cancel: Annotated[bool, typer.Option("--cancel", help="End the Job's backfills instead.")] = False,
) -> Answer:
    """Run a Job for past dates, each with its own ${run.date} and Checkpoints. Repeat it to resume."""
    from headrace.operations.backfill import cancel_backfills, run_backfill

    if cancel:
        return await cancel_backfills(client, job)
    if first is None or last is None:
        raise typer.BadParameter("give --from and --to")
    if first > last:
        raise typer.BadParameter("--from is after --to")
    reading = Reading(0, "starting")

    def on_progress(progress: "BackfillProgress") -> None:
        nonlocal reading
        reading = Reading(progress.done / progress.steps, f"{progress.done} of {progress.steps} steps")

    with progress_bar("backfill", lambda: reading):
        results = await run_backfill(
            client,
            job,
            (first.date(), last.date()),
            lambda text: note(printable(text)),
            on_progress,
            parallel=parallel,
            again=again,
            downstream=downstream,
        )
    return Table(
        results,
        is_done=all(each["result"] in ("Succeeded", "Skipped") for each in results),
        headings=[heading.upper() for heading in results[0]],
        rows=[list(each.values()) for each in results],
    )


async def replay(
    client: NamespaceClient,
    job: JobArgument,
    stage: Annotated[str, typer.Option(help="The stage that refused the records.")],
    since: Annotated[str | None, typer.Option(help="A date or time in UTC, or an age such as 12h.")] = None,
    until: Annotated[str | None, typer.Option(help="The same. Errors from then on are left out.")] = None,
) -> Answer:
    """Feed stored error records back in at their stage, through the Job's present pipeline version."""
    from headrace.operations.replay import Window, run_replay

    return await run_replay(client, job, Window.parse(stage, since, until, datetime.now(UTC)), note)
