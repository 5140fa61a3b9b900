"""`headrace offsets show`, `export` and `import`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from headrace.api.wording import shorten
from headrace.cli.command import JobArgument, with_client
from headrace.cli.output import Table
from headrace.operations.answer import Answer
from headrace.operations.client import NamespaceClient

StateStoreOption = Annotated[
    Path | None,
    typer.Option(
        "--state-store",
        exists=True,
        file_okay=False,
        help="The Job's folder in its stateStore, or a copy, for state that has outgrown the Checkpoint.",
    ),
]


def register(app: typer.Typer) -> None:
    group = typer.Typer(no_args_is_help=True, help="Show, export or import how far a Job has read.")
    group.command("show")(with_client(show))
    group.command("export")(with_client(export))
    group.command("import")(with_client(import_))
    app.add_typer(group, name="offsets")


async def show(client: NamespaceClient, job: JobArgument, stored: StateStoreOption = None) -> Answer:
    """List the offset in each split of each origin."""
    from headrace.operations.offsets import shown_offsets

    offsets = await shown_offsets(client, job, stored)
    rows = [
        (stage, origin.source, split or "-", shorten(json.dumps(value, ensure_ascii=False), 120))
        for stage, origin in offsets.origins.items()
        for split, value in origin.splits.items()
    ]
    text = "" if rows else f"the Job '{job}' has no offsets"
    return Table(offsets.dump(), text, headings=("ORIGIN", "SOURCE", "SPLIT", "OFFSET"), rows=rows)


async def export(client: NamespaceClient, job: JobArgument, stored: StateStoreOption = None) -> Answer:
    """Print the offsets as JSON, for `import`."""
    from headrace.operations.offsets import read_offsets

    offsets = (await read_offsets(client, job, stored)).dump()
    return Answer(offsets, json.dumps(offsets, indent=2))


async def import_(
    client: NamespaceClient,
    job: JobArgument,
    file: Annotated[
        typer.FileBinaryRead, typer.Argument(help="What `export` printed, or - for standard input.")
    ],
    stored: StateStoreOption = None,
) -> Answer:
    """Replace all offsets of a Job that is stopped or held."""
    from headrace.operations.offsets import import_offsets, parse_offsets

    return await import_offsets(client, job, parse_offsets(getattr(file, "name", "-"), file.read()), stored)
