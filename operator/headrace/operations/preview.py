"""Runs a sample through a pipeline, writing nothing, and returns what enters and leaves each stage."""

import threading

from headrace.api.model import Json
from headrace.api.wording import did_you_mean
from headrace.backends.embedded.trial import run_trial
from headrace.operations.answer import UsageError
from headrace.operations.selection import Selection


def preview_pipeline(selection: Selection, records: int, only: str | None, timeout: float) -> dict[str, Json]:
    names = [stage.name for stage in selection.pipeline.spec.stages]
    if only and only not in names:
        raise UsageError(f"there is no stage '{only}'{did_you_mean(only, names)}", option="--stage")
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
