"""What `headrace preview` finds, and how it is shown."""

import json
import threading
from collections.abc import Mapping

import typer

from headrace.api.model import Json
from headrace.api.suggest import did_you_mean
from headrace.api.wording import printable, shorten
from headrace.backends.embedded.trial import Records, run_trial
from headrace.cli.logs import configure_logging
from headrace.cli.selection import Selection
from headrace.cli.table import print_table

_WIDEST_CELL = 40


def previewed(selection: Selection, records: int, only: str | None, timeout: float) -> dict[str, Json]:
    names = [stage.name for stage in selection.pipeline.spec.stages]
    if only and only not in names:
        raise typer.BadParameter(
            f"there is no stage '{only}'{did_you_mean(only, names)}", param_hint="--stage"
        )
    configure_logging(as_json=False, level="CRITICAL")
    timer = threading.Timer(timeout, (stop := threading.Event()).set)
    timer.start()
    try:
        trial = run_trial(selection.request(), stop, sample=records)
    finally:
        timer.cancel()
    stages = [
        {
            "name": stage.name,
            "type": stage.type,
            "inputs": list(map(str, stage.inputs)),
            "input": trial.input_of(stage),
            "lanes": {str(lane): found for lane, found in trial.lanes.items() if lane.stage == stage.name},
        }
        for stage in trial.stages
        if only in (None, stage.name)
    ]
    report = trial.report
    error = (
        (f"stage '{report.stage}': " if report.stage else "") + report.message
        if report.outcome == "Failed"
        else None
    )
    waited = [f"stopped waiting for records after {timeout:g} s"] if stop.is_set() else []
    return {"stages": stages, "warnings": [*trial.warnings, *waited], "error": error}


def print_preview(result: Mapping[str, Json], *, with_input: bool) -> None:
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


def _print_lane(lane: str, records: Records, widest: int = _WIDEST_CELL) -> None:
    typer.secho(f"-> {lane}: {len(records)}", dim=True)
    if names := list(dict.fromkeys(name for record in records for name in record)):
        print_table(names, [[_cell(record.get(name), widest) for name in names] for record in records])


def _cell(value: Json, widest: int) -> str:
    is_spelled_alike = value is not None and not isinstance(value, dict | list | bool)
    text = str(value) if is_spelled_alike else json.dumps(value, ensure_ascii=False, default=float)
    return shorten(text, widest)
