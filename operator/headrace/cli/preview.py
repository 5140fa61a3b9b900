"""`headrace preview` and `headrace test`: runs that write nothing and move no offset."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from headrace.api.wording import printable, shorten
from headrace.cli.options import (
    EnvSecretsOption,
    JobOption,
    OutputOption,
    ParamOption,
    PathArgument,
    PipelineOption,
)
from headrace.cli.output import print_table

if TYPE_CHECKING:
    from headrace.api.model import Json

_WIDEST_CELL = 40


def register(app: typer.Typer) -> None:
    app.command()(preview)
    app.command()(test)


def preview(
    path: PathArgument,
    pipeline: PipelineOption = None,
    job: JobOption = None,
    param: ParamOption = None,
    records: Annotated[int, typer.Option(min=1, help="How many records to take from each origin.")] = 10,
    stage: Annotated[str | None, typer.Option(help="Show only this stage, with its input.")] = None,
    timeout: Annotated[float, typer.Option(min=0, help="Seconds to wait for records.")] = 30,
    env_secrets: EnvSecretsOption = False,
    output: OutputOption = "text",
) -> None:
    """Run a sample through a pipeline, and show what enters and leaves each stage."""
    from headrace.cli.logs import configure_logging
    from headrace.operations.preview import preview_pipeline
    from headrace.operations.selection import select_pipeline

    selection = select_pipeline(
        path, pipeline=pipeline, job=job, arguments=param or [], env_secrets=env_secrets
    )
    configure_logging(as_json=False, level="CRITICAL")
    result = preview_pipeline(selection, records, stage, timeout)
    if output == "json":
        typer.echo(json.dumps(result, indent=2, default=float))
    else:
        _print_preview(result, with_input=stage is not None)
    raise typer.Exit(1 if result["error"] else 0)


def _print_preview(result: Mapping[str, "Json"], *, with_input: bool) -> None:
    for stage in () if result["error"] else result["stages"]:
        source = f", {len(stage['input'])} from {', '.join(stage['inputs'])}" if stage["inputs"] else ""
        typer.secho(f"{stage['name']} ({stage['type']}){source}", bold=True)
        for lane, records in ({"input": stage["input"]} if with_input and source else {}).items():
            _print_lane(lane, records)
        for lane, records in stage["lanes"].items():
            if not lane.endswith(".errors"):
                _print_lane(lane, records)
            elif records:
                _print_lane(
                    lane,
                    [{name: each[name] for name in ("code", "message", "record")} for each in records],
                    widest=120,
                )
        typer.echo()
    for warning in result["warnings"]:
        typer.echo(f"warning: {printable(warning)}", err=True)
    if result["error"]:
        typer.echo(f"error: {printable(result['error'])}", err=True)


def _print_lane(lane: str, records: list[dict[str, "Json"]], widest: int = _WIDEST_CELL) -> None:
    typer.secho(f"-> {lane}: {len(records)}", dim=True)
    if names := list(dict.fromkeys(name for record in records for name in record)):
        print_table(names, [[_cell(record.get(name), widest) for name in names] for record in records])


def _cell(value: "Json", widest: int) -> str:
    is_spelled_alike = value is not None and not isinstance(value, dict | list | bool)
    text = str(value) if is_spelled_alike else json.dumps(value, ensure_ascii=False, default=float)
    return shorten(text, widest)


def test(
    path: PathArgument,
    tests: Annotated[
        list[Path] | None, typer.Argument(help="By default every *.test.yaml below PATH.")
    ] = None,
    env_secrets: EnvSecretsOption = False,
    output: OutputOption = "text",
) -> None:
    """Check that given input makes the expected output."""
    from headrace.cli.logs import configure_logging
    from headrace.operations.pipeline_tests import run_tests

    configure_logging(as_json=False, level="CRITICAL")
    results = list(run_tests(path, tests, env_secrets=env_secrets))
    if output == "json":
        typer.echo(json.dumps(results, indent=2))
    for result in results if output == "text" else ():
        typer.echo(
            printable(
                f"{'FAIL' if result['problems'] else 'ok  '} {result['place']} {result['name']}".rstrip()
            )
        )
        for problem in result["problems"]:
            typer.echo(f"       {printable(problem)}")
    if not results:
        typer.echo(f"error: there is no *.test.yaml in {path}", err=True)
    raise typer.Exit(0 if results and not any(result["problems"] for result in results) else 1)
