"""`headrace verify`: whether each target has what its source table has."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from headrace.cli.options import EnvSecretsOption, OutputOption, ParamOption, PathArgument, PipelineOption
from headrace.cli.tuning import import_structlog_alone, reuse_batch_memory

if TYPE_CHECKING:
    from headrace.operations.verify.results import TableResult, Verification

_KEYS_SHOWN = 10


def register(app: typer.Typer) -> None:
    app.command()(verify)


def verify(
    path: PathArgument,
    pipeline: PipelineOption = None,
    job: Annotated[str | None, typer.Option(help="Verify this Job's Pipeline, with its parameters.")] = None,
    param: ParamOption = None,
    state: Annotated[
        Path | None, typer.Option(help="The state folder of `run` or `up`, which tells how far the Job is.")
    ] = None,
    wait: Annotated[
        float | None,
        typer.Option(
            min=0, metavar="SECONDS", help="How long to wait for the Job to deliver a table's rows."
        ),
    ] = None,
    repair: Annotated[bool, typer.Option("--repair", help="Load anew the tables that differ.")] = False,
    env_secrets: EnvSecretsOption = False,
    output: OutputOption = "text",
) -> None:
    """Compare each source table, as the pipeline would transform it, with its target."""
    reuse_batch_memory()
    import_structlog_alone()

    from headrace.api.wording import printable
    from headrace.cli.logs import configure_logging
    from headrace.operations.selection import select_pipeline
    from headrace.operations.verify.pipeline import verify_pipeline

    configure_logging(as_json=False, level="WARNING")
    selection = select_pipeline(
        path, pipeline=pipeline, job=job, arguments=param or [], env_secrets=env_secrets
    )
    found = verify_pipeline(selection, state, wait, by_job=bool(job), repair=repair)
    if output == "json":
        typer.echo(json.dumps(found.dump(), indent=2))
    else:
        typer.echo("\n".join(map(printable, _lines(found))))
    raise typer.Exit(0 if found.equal else 1)


def _lines(found: "Verification") -> Iterator[str]:
    repair = found.repair
    if repair and repair.done:
        yield from (line for table in repair.found for line in _table_lines(table))
        yield from (f"Loaded anew: {', '.join(repair.tables)}", "")
    yield from (line for table in found.tables for line in _table_lines(table))
    if repair and repair.message:
        yield from f"Not repaired: {repair.message}".split("\n")


def _table_lines(table: "TableResult") -> Iterator[str]:
    verdict = {"Equal": "equal", "Different": "differs", "CannotJudge": "cannot judge"}[table.verdict]
    counts = f", {table.rows:,} row{'s' * (table.rows != 1)}" if table.compared_by else ""
    counts += f", {table.in_flight:,} in flight" if table.in_flight else ""
    yield f"{table.source} -> {table.target}: {verdict}{counts}"
    for name in ("missing", "extra", "different", "unsettled"):
        if (rows := getattr(table, name)).count:
            keys = [
                " ".join(f"{column}={json.dumps(value, ensure_ascii=False)}" for column, value in key.items())
                for key in rows.keys[:_KEYS_SHOWN]
            ]
            more = ", ..." if rows.count > len(keys) else ""
            yield f"  {rows.count:,} {name}" + (f": {', '.join(keys)}{more}" if keys else "")
    if table.reason:
        yield f"  {table.reason}"
