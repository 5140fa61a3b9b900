"""Picks one pipeline out of manifests, with all that running it takes, or says why it cannot."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from headrace.analysis.compile import check_job
from headrace.analysis.connections import check_use
from headrace.analysis.folder import repeats_between_jobs
from headrace.analysis.issues import errors_in, listed
from headrace.analysis.manifests import Manifests, Problem, load_manifests
from headrace.analysis.manifests import env_secrets as secrets_in_environment
from headrace.analysis.parameters import read_argument
from headrace.analysis.tasks import check_task, task_uses
from headrace.analysis.validate import validate_pipeline
from headrace.api.connection import Connection, ConnectionSpec
from headrace.api.job import Job, JobSpec, PipelineRef
from headrace.api.model import Json
from headrace.api.pipeline import Pipeline, PipelineSpec
from headrace.api.resource import Metadata, Resource
from headrace.api.wording import did_you_mean
from headrace.backends.embedded.foreground import Request
from headrace.backends.embedded.secrets import Secrets
from headrace.operations.answer import CommandError, ManifestError, UsageError

R = TypeVar("R", bound=Resource)
# Values for parameters, or texts of the form NAME=VALUE.
Arguments = Mapping[str, Json] | Sequence[str]


@dataclass(frozen=True)
class Selection:
    pipeline: Pipeline
    job: Job
    connections: Mapping[str, ConnectionSpec]
    secrets: Secrets
    volumes: Path
    # The Jobs of the manifests that run this Pipeline.
    declared_jobs: Sequence[Job] = ()

    def request(self) -> Request:
        annotated = (self.pipeline, self.job)
        return Request(self.job, self.pipeline.spec, self.connections, self.secrets, self.volumes, annotated)

    def resetting(self, tables: Sequence[str]) -> "Selection":
        tokens = self.job.spec.reset_tables | dict.fromkeys(tables, os.urandom(8).hex())
        return replace(self, job=self.job.but(spec=self.job.spec.but(reset_tables=tokens)))

    def discarding(self, tokens: Sequence[str]) -> "Selection":
        spec = self.job.spec
        return replace(
            self, job=self.job.but(spec=spec.but(discard_offsets=[*spec.discard_offsets, *tokens]))
        )


def select_pipeline(
    path: Path, *, pipeline: str | None, job: str | None, arguments: Arguments, env_secrets: bool
) -> Selection:
    """What it needs must be valid. Other resources in the folder need only be readable."""
    if pipeline and job:
        raise UsageError("give --pipeline or --job, not both")
    manifests = load_manifests([path])
    refuse(manifests.errors)
    named_job = _pick(manifests.of_kind(Job), job, "Job") if job else None
    if named_job and named_job.spec.task:
        raise CommandError(f"the Job '{job}' runs a task, and this command needs a pipeline")
    chosen = _pick(
        manifests.of_kind(Pipeline), named_job.spec.pipeline_name if named_job else pipeline, "Pipeline"
    )
    refuse(manifests.problem(chosen, each) for each in errors_in(validate_pipeline(chosen.spec)))
    namespace = chosen.metadata.namespace
    connections = _connections_in(manifests, namespace)
    runner = _job_for(chosen, named_job, _parameters(chosen.spec, arguments))
    refuse(manifests.problem(chosen, each) for each in errors_in(check_job(runner, chosen.spec, connections)))
    if named_job and (named_job.spec.schedule or named_job.spec.after):
        refuse(each for each in repeats_between_jobs(manifests) if each.resource == f"Job/{named_job.name}")
    secrets = secrets_for(manifests, namespace, connections.values() if env_secrets else ())
    jobs = [
        each
        for each in manifests.of_kind(Job)
        if (each.metadata.namespace, each.spec.pipeline_name) == (namespace, chosen.name)
    ]
    return Selection(chosen, runner, connections, secrets, volumes_beside(path), jobs)


@dataclass(frozen=True)
class TaskSelection:
    job: Job
    connections: dict[str, ConnectionSpec]
    secrets: Secrets
    volumes: Path


def select_task(path: Path, job: str, *, env_secrets: bool) -> TaskSelection | None:
    """None if that Job runs a pipeline."""
    manifests = load_manifests([path])
    refuse(manifests.errors)
    chosen = _pick(manifests.of_kind(Job), job, "Job")
    if (task := chosen.spec.task) is None:
        return None
    namespace = chosen.metadata.namespace
    connections = _connections_in(manifests, namespace)
    issues = [each for use in task_uses(task) for each in check_use(use, connections)]
    refuse(manifests.problem(chosen, each) for each in errors_in([*issues, *check_task(chosen, connections)]))
    used = {name: connections[name] for name in task.connections}
    secrets = secrets_for(manifests, namespace, used.values() if env_secrets else ())
    return TaskSelection(chosen, used, secrets, volumes_beside(path))


def _connections_in(manifests: Manifests, namespace: str) -> dict[str, ConnectionSpec]:
    return {
        each.name: each.spec for each in manifests.of_kind(Connection) if each.metadata.namespace == namespace
    }


def volumes_beside(path: Path) -> Path:
    return (path if path.is_dir() else path.parent) / "volumes"


def _job_for(pipeline: Pipeline, named: Job | None, parameters: dict[str, Json]) -> Job:
    if named:
        return named.but(spec=named.spec.but(instances=1, parameters=named.spec.parameters | parameters))
    metadata = Metadata(name=pipeline.name, namespace=pipeline.metadata.namespace)
    return Job(
        metadata=metadata, spec=JobSpec(pipeline=PipelineRef(name=pipeline.name), parameters=parameters)
    )


def _parameters(spec: PipelineSpec, arguments: Arguments) -> dict[str, Json]:
    if isinstance(arguments, Mapping):
        return dict(arguments)
    parameters = {}
    for argument in arguments:
        name, equals, text = argument.partition("=")
        if not equals:
            raise UsageError(f"expected NAME=VALUE, not '{argument}'", option="--param")
        parameters[name] = read_argument(spec, name, text)
    return parameters


def secrets_for(manifests: Manifests, namespace: str, from_environment: Iterable[ConnectionSpec]) -> Secrets:
    secrets: dict[tuple[str, str], Mapping[str, bytes]] = dict(manifests.secrets)
    for name, values in secrets_in_environment(from_environment, os.environ).items():
        secrets[namespace, name] = {**secrets.get((namespace, name), {}), **values}
    return secrets


def _pick(candidates: list[R], name: str | None, kind: str) -> R:
    names = [each.name for each in candidates]
    matching = [each for each in candidates if name in (None, each.name)]
    if len(matching) == 1:
        return matching[0]
    if not matching:
        raise CommandError(
            f"found no {kind} named '{name}'{did_you_mean(name, names)}" if name else f"found no {kind}"
        )
    if name:
        raise CommandError(
            f"several namespaces have a {kind} named '{name}'; give the file that holds the one to run"
        )
    raise UsageError(f"choose one of {listed(names, 'or')}", option="--pipeline")


def refuse(problems: Iterable[Problem]) -> None:
    if lines := [str(problem) for problem in problems]:
        raise ManifestError("\n".join(lines))
