"""`headrace validate`: checks manifests without a cluster."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from headrace.cli.options import ManifestsArgument, OutputOption


def register(app: typer.Typer) -> None:
    app.command()(validate)


def validate(
    paths: ManifestsArgument,
    output: OutputOption = "text",
    complete: Annotated[
        bool | None,
        typer.Option(
            "--complete/--partial",
            show_default=False,
            help="Whether a reference to a resource that is not in these files is an error, or a warning. "
            "By default it is an error if a name is much like it, or a folder seems to hold everything.",
        ),
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 on warnings too.")] = False,
) -> None:
    """Check manifests offline, and print every problem as file:line: message."""
    from headrace.operations.validate import validate_manifests

    found = validate_manifests(paths, complete=complete)
    problems = found.problems
    counts = {
        "resources": found.resources,
        "skipped": found.skipped,
        "errors": found.errors,
        "warnings": found.warnings,
    }
    valid = not (problems if strict else found.errors)
    if output == "json":
        typer.echo(json.dumps({"valid": valid, **counts, "problems": list(map(asdict, problems))}, indent=2))
    else:
        for problem in problems:
            typer.echo(str(problem))
        typer.echo(_summary(counts), err=bool(problems))
    raise typer.Exit(0 if valid else 1)


def _summary(counts: dict[str, int]) -> str:
    def counted(plural: str) -> str:
        return f"{counts[plural] or 'no'} {plural.removesuffix('s') if counts[plural] == 1 else plural}"

    skipped = f" Skipped {counts['skipped']} not for Headrace." if counts["skipped"] else ""
    return f"Checked {counted('resources')}: {counted('errors')}, {counted('warnings')}.{skipped}"
