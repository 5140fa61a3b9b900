"""`headrace import`: manifests from another tool's files."""

from importlib import import_module

import typer

# Modules of this package, each with a `command` that `shared.importing` has made.
TOOLS = ["streamsets", "pipelinewise", "cdap", "sqlstream", "dbt"]


def register(app: typer.Typer) -> None:
    group = typer.Typer(no_args_is_help=True, help="Turn another tool's files into manifests.")
    for tool in TOOLS:
        group.command(tool)(import_module(f"{__name__}.{tool}").command)
    app.add_typer(group, name="import")
