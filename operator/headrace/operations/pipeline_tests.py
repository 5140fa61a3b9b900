"""Finds and runs the tests of `headrace test`."""

import json
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from pydantic import ValidationError

from headrace.analysis.expectations import PipelineTest, mismatches
from headrace.analysis.graph import parse_lane
from headrace.analysis.manifests.documents import Document, DocumentBuilder
from headrace.analysis.manifests.problems import UnreadableError
from headrace.analysis.manifests.syntax import decode, event_streams
from headrace.api.model import Json
from headrace.api.wording import did_you_mean
from headrace.backends.embedded.trial import run_trial
from headrace.operations.lookup import cause
from headrace.operations.selection import select_pipeline


def run_tests(path: Path, files: Sequence[Path] | None, *, env_secrets: bool) -> Iterator[dict[str, Json]]:
    """For each test: its `place`, its `name` and its `problems`."""
    for file in files or sorted((path if path.is_dir() else path.parent).rglob("*.test.y*ml")):
        try:
            documents = _documents(file)
        except UnreadableError as error:
            yield {"place": f"{file}:{error.line}", "name": "", "problems": [str(error)]}
            continue
        for document in documents:
            place = f"{file}:{document.line_of('')}"
            try:
                test = PipelineTest.model_validate(document.value)
            except ValidationError as error:
                yield {"place": place, "name": "", "problems": [cause(error)]}
            else:
                yield {
                    "place": place,
                    "name": test.name or "",
                    "problems": list(_problems(test, path, file, env_secrets)),
                }


def _documents(file: Path) -> list[Document]:
    try:
        streams, builder = event_streams(decode(file.read_bytes()), is_json=False), DocumentBuilder()
    except OSError as error:
        raise UnreadableError(1, f"cannot be read: {error.strerror}") from None
    return [
        document for events in streams for document in builder.documents(events) if document.value is not None
    ]


def _problems(test: PipelineTest, path: Path, file: Path, env_secrets: bool) -> Iterator[str]:
    selection = select_pipeline(
        path, pipeline=test.pipeline, job=test.job, arguments=test.parameters, env_secrets=env_secrets
    )
    origins = [stage.name for stage in selection.pipeline.spec.stages if not stage.inputs]
    for name in sorted(test.given.keys() - set(origins)):
        yield f"given: there is no origin '{name}'{did_you_mean(name, origins)}"
        return
    given = {
        name: str(file.parent / each) if isinstance(each, str) else each for name, each in test.given.items()
    }
    trial = run_trial(selection.request(), threading.Event(), given=given)
    if trial.report.outcome != "Succeeded":
        yield f"the run failed in stage '{trial.report.stage}': {trial.report.message}"
        return
    for lane, expected in test.expect.items():
        if (found := trial.lanes.get(parse_lane(lane))) is None:
            yield f"expect: there is no lane '{lane}'{did_you_mean(lane, map(str, trial.lanes))}"
            continue
        for what, record in mismatches(test, expected, found):
            yield f"{lane}: {what} {json.dumps(record, ensure_ascii=False, default=float)}"
