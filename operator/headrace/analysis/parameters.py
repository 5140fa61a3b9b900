"""A pipeline's parameters, and the values that a Job and a run give them."""

import json
import math
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from headrace.analysis.issues import Steps, issue, listed
from headrace.analysis.placeholders import Unknown
from headrace.analysis.shape import has_type, wrong_type
from headrace.api.checkpoint import Run
from headrace.api.model import Json
from headrace.api.pipeline import Issue, Parameter, PipelineSpec
from headrace.api.wording import did_you_mean, timestamp

# What holds for these holds for the values of any run.
ANY_RUN: Mapping[str, Json] = {
    "run.id": "20000101-000000",
    "run.date": "2000-01-01",
    "run.scheduledTime": "2000-01-01T00:00:00Z",
}
_SOME_TIME = datetime(2000, 1, 1, tzinfo=UTC)
# Stands in where there is no run yet.
SOME_RUN = Run(
    id="0",
    trigger="Created",
    first_epoch=0,
    started_at=_SOME_TIME,
    scheduled_time=_SOME_TIME,
    date="2000-01-01",
)


def run_values(run: Run) -> dict[str, Json]:
    scheduled = timestamp(run.scheduled_time)
    return {"run.id": run.id, "run.date": run.date, "run.scheduledTime": scheduled}


def given_values(spec: PipelineSpec, given: Mapping[str, Json]) -> dict[str, Json]:
    """The value of each parameter that has one of the right type: the Job's, or else the default."""
    chosen = [(each, _or_default(given.get(each.name), each)) for each in spec.parameters]
    return {each.name: value for each, value in chosen if value is not None and _fits(value, each)}


def all_values(spec: PipelineSpec, given: Mapping[str, Json], run: Mapping[str, Json]) -> dict[str, Json]:
    """Everything that a placeholder may name, with `Unknown` where there is no value."""
    return {each.name: Unknown() for each in spec.parameters} | given_values(spec, given) | dict(run)


def check_declarations(spec: PipelineSpec) -> Iterator[Issue]:
    seen: dict[str, str] = {}
    for index, parameter in enumerate(spec.parameters):
        at = ("spec", "parameters", index)
        # DuckDB's variables, which carry the values into SQL, ignore case.
        if earlier := seen.get(parameter.name.lower()):
            spelling = "" if earlier == parameter.name else f", once as '{earlier}'"
            message = f"the parameter '{parameter.name}' is declared twice{spelling}"
            yield issue("DuplicateParameter", (*at, "name"), message)
        seen[parameter.name.lower()] = parameter.name
        subject = f"the default of the parameter '{parameter.name}'"
        yield from _check_type(parameter.default, parameter, (*at, "default"), subject)


def check_given(spec: PipelineSpec, given: Mapping[str, Json]) -> Iterator[Issue]:
    """A Job's parameters against those that its pipeline declares."""
    declared = {each.name: each for each in spec.parameters}
    for name, value in given.items():
        at = ("spec", "parameters", name)
        if name in declared:
            yield from _check_type(value, declared[name], at, f"the parameter '{name}'")
        else:
            hint = did_you_mean(name, declared) or f"; it has {listed(declared) or 'none'}"
            yield issue("UnknownParameter", at, f"the pipeline has no parameter '{name}'{hint}")
    for name, parameter in declared.items():
        if _or_default(given.get(name), parameter) is None:
            message = f"the parameter '{name}' has no default, so it needs a value"
            yield issue("MissingParameter", ("spec", "parameters"), message)


def read_argument(spec: PipelineSpec, name: str, text: str) -> Json:
    """The value that `NAME=TEXT` on a command line means: JSON, unless the parameter is one of text."""
    declared = next((each for each in spec.parameters if each.name == name), None)
    if declared and (declared.type == "string" or (not declared.type and isinstance(declared.default, str))):
        return text
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return text
    # With nothing to go by, 1.10 and 1e5 may be names as well as numbers, so they keep their spelling.
    untyped = declared is None or (not declared.type and declared.default is None)
    return text if untyped and isinstance(value, int | float) and json.dumps(value) != text else value


def _or_default(value: Json, parameter: Parameter) -> Json:
    return parameter.default if value is None else value


def _fits(value: Json, parameter: Parameter) -> bool:
    return parameter.type is None or has_type(value, parameter.type)


def _check_type(value: Json, parameter: Parameter, at: Steps, subject: str) -> Iterator[Issue]:
    if value is not None and parameter.type and not _fits(value, parameter):
        yield issue("ParameterType", at, f"{subject} {wrong_type(value, [parameter.type])}")
