"""`headrace init`: a folder of manifests that runs as it is."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from headrace.cli.options import OutputOption
from headrace.cli.output import finish
from headrace.operations.answer import Answer


def register(app: typer.Typer) -> None:
    app.command()(init)


def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where. It is made if need be.")] = Path(),
    schemas: Annotated[
        bool, typer.Option("--schemas", help="Only write or renew the editor schemas.")
    ] = False,
    output: OutputOption = "text",
) -> None:
    """Start a config repository, with samples that run and schemas for your editor."""
    from headrace.operations.init import SCHEMAS, SECRETS, init_folder

    written = init_folder(folder, only_schemas=schemas)
    if written.extended_gitignore:
        typer.echo(f"note: added {SECRETS} and what runs write to your .gitignore", err=True)
    lines = [
        *(f"Wrote {folder / name}" for name in written.samples),
        f"Wrote {folder / SCHEMAS}, for editors",
    ]
    lines += [] if schemas else ["", f"Run it: headrace up {shlex.quote(str(folder))}"]
    data = {"folder": str(folder), "files": [*written.samples, *written.schemas]}
    finish(Answer(data, "\n".join(lines)), output)
