"""The options, the output and the exit codes that every importer has."""

import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from headrace.api.wording import printable
from headrace.cli.options import OutputOption
from headrace.cli.output import print_table

if TYPE_CHECKING:
    from headrace.importers.draft import Migration


def importing(translate: Callable[..., "Migration"]) -> Callable[..., None]:
    """Makes a command of a function that takes PATH and the tool's own options. It may raise SourceError."""

    def command(
        *,
        out: Annotated[Path | None, typer.Option(metavar="DIR", help="The folder for the manifests.")] = None,
        write_secrets: Annotated[
            bool,
            typer.Option("--write-secrets", help="Write the credentials to secrets.yaml, with mode 0600."),
        ] = False,
        force: Annotated[bool, typer.Option("--force", help="Overwrite files that differ.")] = False,
        coverage: Annotated[
            bool, typer.Option("--coverage", help="Write nothing, and count how much would be translated.")
        ] = False,
        output: OutputOption = "text",
        **own: Any,
    ) -> None:
        from headrace.importers import checking, report
        from headrace.importers.draft import SourceError
        from headrace.importers.output import OutputError, write

        if coverage == (out is not None):
            raise typer.BadParameter("give either --out DIR or --coverage")
        try:
            migration = translate(**own)
            outcomes = checking.check(migration)
            written = write(outcomes, out, with_secrets=write_secrets, force=force) if out else []
        except (SourceError, OutputError) as error:
            _fail(error)
        data = report.report(outcomes, migration.skipped, written)
        if output == "json":
            typer.echo(json.dumps(data, indent=2))
        elif coverage:
            _print_coverage(data["coverage"])
        else:
            typer.echo("\n".join(map(printable, report.report_lines(data))))
        raise typer.Exit(report.exit_code(outcomes))

    *shared, _ = inspect.signature(command).parameters.values()
    parameters = [*inspect.signature(translate).parameters.values(), *shared]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    command.__doc__ = translate.__doc__
    return command


def named_values(given: list[str] | None, option: str = "--param") -> dict[str, str]:
    if not all("=" in each for each in given or ()):
        raise typer.BadParameter(f"{option} takes NAME=VALUE")
    return dict(each.split("=", 1) for each in given or ())


def _fail(error: Exception) -> NoReturn:
    typer.echo(f"error: {printable(str(error))}", err=True)
    raise typer.Exit(1)


def _print_coverage(coverage: dict[str, dict[str, int]]) -> None:
    rows = [
        (measure, each["translated"], each["total"], f"{each['translated'] / (each['total'] or 1):.1%}")
        for measure, each in coverage.items()
    ]
    print_table(("MEASURE", "TRANSLATED", "TOTAL", "SHARE"), rows)
