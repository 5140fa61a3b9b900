"""`headrace history`, `diff` and `rollback`."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from headrace.api.wording import printable, timestamp
from headrace.cli.command import with_client
from headrace.cli.completion import names_of
from headrace.cli.output import Table, note
from headrace.cli.runs import run_details, runs_table
from headrace.operations.answer import Answer
from headrace.operations.client import NamespaceClient

if TYPE_CHECKING:
    from headrace.operations.versions import Version

_PIPELINES = names_of("Pipeline")
NameArgument = Annotated[
    str, typer.Argument(metavar="PIPELINE|job/JOB", help="A Pipeline, or a Job.", autocompletion=_PIPELINES)
]


def register(app: typer.Typer) -> None:
    for command in (history, diff, rollback):
        app.command()(with_client(command))


async def history(
    client: NamespaceClient,
    name: NameArgument,
    run: Annotated[
        str | None, typer.Option(metavar="ID", help="Show what this run of the Job loaded.")
    ] = None,
) -> Answer:
    """List a Pipeline's versions, or a Job's runs."""
    from headrace.operations.history import listed_runs, require_run
    from headrace.operations.versions import read_history

    found = await read_history(client, f"job/{name}" if run and "/" not in name else name)
    if isinstance(found, list):
        if run:
            raise typer.BadParameter("a Pipeline has no runs: give job/NAME", param_hint="--run")
        return _versions(found)
    if run:
        return run_details(await require_run(client, found, run))
    return runs_table(found.name, await listed_runs(client, found, note))


def _versions(versions: list["Version"]) -> Table:
    entries = [
        {
            "version": revision.spec.version,
            "published": _time(revision.metadata.creation_timestamp),
            "digest": revision.spec.digest,
            "jobs": jobs,
            "message": revision.spec.message,
        }
        for revision, jobs in versions
    ]
    rows = [[_cell(value) for value in entry.values()] for entry in entries]
    return Table(entries, headings=[heading.upper() for heading in entries[0]], rows=rows)


def _time(moment: datetime | None) -> str | None:
    return timestamp(moment) if moment else None


def _cell(value: object) -> object:
    return (",".join(value) or "-") if isinstance(value, list) else "-" if value is None else value


async def diff(
    client: NamespaceClient,
    pipeline: Annotated[str, typer.Argument(help="The Pipeline's name.", autocompletion=_PIPELINES)],
    before: Annotated[str | None, typer.Argument(metavar="[FROM]", help="A version or digest.")] = None,
    after: Annotated[str | None, typer.Argument(metavar="[TO]", help="By default, the spec.")] = None,
) -> Answer:
    """Show how two versions differ. Without versions: the unpublished edit, or else the latest change."""
    from headrace.analysis.diff import SIGNS, describe_difference
    from headrace.operations.versions import compare_versions

    old, new, differences = await compare_versions(client, pipeline, before, after)
    lines = [printable(f"{SIGNS[each.change]} {describe_difference(each)}") for each in differences]
    data = {"from": old, "to": new, "diff": [each.dump() for each in differences]}
    return Answer(data, "\n".join([f"From {old} to {new}:", *(lines or ["no difference"])]))


async def rollback(
    client: NamespaceClient,
    name: NameArgument,
    to: Annotated[str | None, typer.Option(help="A version or digest. By default, the one before.")] = None,
) -> Answer:
    """Publish an earlier version of a Pipeline again, or pin one Job to it."""
    from headrace.operations.versions import roll_back

    return await roll_back(client, name, to)
