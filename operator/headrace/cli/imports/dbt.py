"""`headrace import dbt`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from headrace.cli.imports.shared import importing, named_values

if TYPE_CHECKING:
    from headrace.importers.draft import Migration


@importing
def command(
    path: Annotated[Path, typer.Argument(readable=False, help="The manifest.json that dbt compile wrote.")],
    connection: Annotated[
        str, typer.Option(metavar="NAME", help="The Connection of the database that dbt builds in.")
    ] = "warehouse",
    database: Annotated[
        list[str] | None,
        typer.Option(metavar="DATABASE=NAME", help="The Connection of another database. Repeatable."),
    ] = None,
    name: Annotated[str | None, typer.Option(help="The Job's name. By default the project's.")] = None,
    image: Annotated[str | None, typer.Option(help="An image that has dbt and the project.")] = None,
    project_dir: Annotated[
        str | None, typer.Option(metavar="DIR", help="Where the task finds the project and its profiles.yml.")
    ] = None,
    after: Annotated[
        list[str] | None, typer.Option(metavar="JOB", help="A Job to follow. Repeatable.")
    ] = None,
    jobs: Annotated[
        Path | None,
        typer.Option(
            exists=True, metavar="DIR", help="Follow the Jobs in these manifests that load a source."
        ),
    ] = None,
    schedule: Annotated[str | None, typer.Option(metavar="CRON", help="When the Job runs.")] = None,
) -> "Migration":
    """Import a dbt project as a Job with a task."""
    from headrace.importers.dbt import Settings, import_project

    databases = named_values(database, "--database")
    return import_project(
        path, Settings(connection, databases, name, image, project_dir, schedule, after or (), jobs)
    )
