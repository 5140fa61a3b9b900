"""Validates what was drafted, as `validate` will. So nothing is reported whole that it would refuse."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from headrace.analysis.folder import check_manifests
from headrace.analysis.manifests import Problem, load_sources
from headrace.api.model import Json
from headrace.api.pipeline import UNSUPPORTED
from headrace.importers.consents import plain_text_note, state_consents
from headrace.importers.credentials import Scrubber, holds_credential
from headrace.importers.draft import Connection, Migration, Note, Source, Stage
from headrace.importers.manifests import Manifest, connection_manifest, job_manifest, pipeline_manifest
from headrace.operations.yaml_text import as_yaml


@dataclass(frozen=True)
class Outcome:
    source: Source
    # The text of each manifest, by the name of its file.
    files: dict[str, str]
    connections: list[Connection]
    gaps: list[Note]
    notes: list[Note]
    failure: str | None

    @property
    def state(self) -> Literal["Whole", "Gaps", "Failed"]:
        return "Failed" if self.failure else "Gaps" if self.gaps else "Whole"


def check(migration: Migration) -> list[Outcome]:
    scrubber = Scrubber(migration.secret_values())
    for stage in (it for source in migration.sources for each in source.pipelines for it in each.stages):
        _withhold_credential(stage)
    state_consents(migration)
    return [_outcome(each, migration, scrubber) for each in migration.sources]


def _withhold_credential(stage: Stage) -> None:
    """As a gap, it is written without the credential."""
    if stage.type != UNSUPPORTED and holds_credential(stage.config):
        reason = "it holds a credential, and only a Connection takes one"
        original = {"type": stage.type, "config": stage.config}
        stage.make_gap(reason, original)


def _outcome(source: Source, migration: Migration, scrubber: Scrubber) -> Outcome:
    manifests = [pipeline_manifest(each, scrubber) for each in source.pipelines]
    manifests += map(job_manifest, source.jobs)
    used = set(_connection_names([each["spec"] for each in manifests]))
    connections = [each for each in migration.connections.values() if each.name in used]
    manifests += map(connection_manifest, connections)
    files = {_file_name(each): as_yaml([each]) for each in manifests}

    # The Jobs that `after` names may come from another source.
    others = {f"'{job.name}'" for each in migration.sources for job in each.jobs}
    expected = {f"'{name}'" for name in source.expected}
    problems = [
        each
        for each in check_manifests(
            load_sources((name, text.encode()) for name, text in files.items()), "complete"
        )
        if each.code != "Unsupported"
        and not (each.code == "JobNotFound" and others & set(each.message.split()))
        and not (each.code.endswith("NotFound") and expected & set(each.message.split()))
    ]
    gaps = [
        Note(f"{pipeline.name}/{stage.name}", stage.config["reason"])
        for pipeline in source.pipelines
        for stage in pipeline.stages
        if stage.type == UNSUPPORTED
    ]
    gaps += source.gaps
    gaps += [_as_note(each) for each in problems if each.severity == "Error"]
    notes = [*source.notes, *(_as_note(each) for each in problems if each.severity == "Warning")]
    notes += filter(None, map(plain_text_note, connections))
    gaps, notes = (
        [Note(each.place, scrubber.text(each.message)) for each in found] for found in (gaps, notes)
    )
    failure = source.failure and scrubber.text(source.failure)
    return Outcome(source, files | source.files, connections, gaps, notes, failure)


def _file_name(manifest: Manifest) -> str:
    return f"{manifest['kind'].lower()}-{manifest['metadata']['name']}.yaml"


def _connection_names(value: Json) -> Iterator[str]:
    """A Connection that only a gap names is still written: whoever closes the gap needs it."""
    if isinstance(value, dict):
        yield from (item for key, item in value.items() if key == "connection" and isinstance(item, str))
        yield from _connection_names(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from _connection_names(item)


def _as_note(problem: Problem) -> Note:
    in_stage = re.match(r"stage '([^']+)': (.*)", problem.message, re.DOTALL)
    if in_stage and problem.resource.startswith("Pipeline/"):
        return Note(f"{problem.resource.removeprefix('Pipeline/')}/{in_stage[1]}", in_stage[2])
    return Note(problem.resource or problem.file, problem.message)
