"""Checks a set of manifests as a whole: each resource, and the references between them.

What a reference names may be missing from the set and yet exist in the cluster. Whether that is an error
or a warning depends on the set's extent.
"""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from headrace.analysis.compile import check_job, connection_names
from headrace.analysis.connections import check_use, connection_uses, resolve_connection
from headrace.analysis.graph import Graph, build_graph, sort_with_cycles
from headrace.analysis.issues import Steps, errors_in, issue, path_text
from headrace.analysis.manifests import Manifest, Manifests, Problem
from headrace.analysis.parameters import ANY_RUN, all_values, check_given
from headrace.analysis.rules.credentials import SHARED, rotating_secrets, shared
from headrace.analysis.rules.files import check_jobs_files, check_removed_inputs, check_replaced_inputs
from headrace.analysis.rules.kinds import check_git_source, check_pod_template, check_sla, check_topology
from headrace.analysis.rules.pools import check_pool_limits
from headrace.analysis.rules.runs import continuous_origins
from headrace.analysis.rules.tables import TableWriter, first_rival, table_writers
from headrace.analysis.tasks import check_task, task_uses
from headrace.analysis.validate import validate_connection, validate_job, validate_pipeline
from headrace.api.connection import Connection, ConnectionSpec
from headrace.api.gitsource import GitSource
from headrace.api.job import Job
from headrace.api.pipeline import Issue, Pipeline
from headrace.api.resource import Resource
from headrace.api.sla import DataSLA, unfit_for_task
from headrace.api.topology import Topology
from headrace.plugin.config import Connections
from headrace.stages.database.owners import collision

# complete: always an error. partial: never. files: if the set has a name much like it.
# folders: also if they look like a whole namespace, with Pipelines, Jobs, and others of the missing kind.
Extent = Literal["complete", "folders", "files", "partial"]

_NEAR = 0.8


def check_manifests(manifests: Manifests, extent: Extent = "files") -> list[Problem]:
    """Every problem, the loader's included, in the order of files and lines."""
    namespaces = _namespaces(manifests, extent)
    problems = list(manifests.problems)
    for entry in manifests.entries:
        issues = namespaces[entry.key.namespace].check(entry.resource) if entry.resource else []
        problems += [entry.place.problem(each) for each in issues if not _follows_from_refusal(each, entry)]
    for name, namespace in namespaces.items():
        problems += [
            *namespace.check_after_cycles(),
            *namespace.check_shared_outputs(name),
            *namespace.check_order(),
        ]
        problems += namespace.check_shared_tokens()
    refused = {(each.file, each.line) for each in problems if each.severity == "Error"}
    return sorted(
        {each for each in problems if each.code != "AmbiguousValue" or (each.file, each.line) not in refused}
    )


def repeats_between_jobs(manifests: Manifests) -> list[Problem]:
    """An engine sees one Job, and cannot refuse these. So whatever starts it must."""
    return [
        each
        for name, namespace in _namespaces(manifests, "partial").items()
        for each in namespace.check_shared_outputs(name)
        if each.code == "RepeatedRecords"
    ]


def _namespaces(manifests: Manifests, extent: Extent) -> dict[str, "_Namespace"]:
    namespaces: dict[str, _Namespace] = {}
    # A file that cannot be read may hold anything that seems to be missing.
    blind = any(each.code in ("Unreadable", "UnknownKind") for each in manifests.problems)
    for entry in manifests.entries:
        namespace = namespaces.setdefault(entry.key.namespace, _Namespace(extent, blind))
        namespace.entries.setdefault(entry.key.kind, {})[entry.key.name] = entry
    return namespaces


def _follows_from_refusal(found: Issue, entry: Manifest) -> bool:
    """A field that was refused has been left out, and that it is missing is no second mistake."""
    for steps in entry.refused:
        if found.path == path_text(steps[:-1]) or f"{found.path}.".startswith(f"{path_text(steps)}."):
            return True
    lost_parameters = any(len(each) == 2 and _close(str(each[1]), ["parameters"]) for each in entry.refused)
    return lost_parameters and found.code in ("UnknownParameter", "MissingParameter")


def _close(name: str, names: list[str]) -> list[str]:
    return difflib.get_close_matches(name, names, n=1, cutoff=_NEAR)


@dataclass
class _Namespace:
    extent: Extent
    blind: bool
    # By kind and name.
    entries: dict[str, dict[str, Manifest]] = field(default_factory=dict)

    def check(self, resource: Resource) -> list[Issue]:
        issues = [
            each for reference in _references(resource) for each in self._check_exists(*reference, resource)
        ]
        if isinstance(resource, Connection):
            issues += validate_connection(resource.spec)
        elif isinstance(resource, Pipeline):
            issues += [*validate_pipeline(resource.spec), *self._check_connections(resource)]
        elif isinstance(resource, Job):
            issues += [*self._check_job(resource), *check_pod_template(resource.spec.pod_template or {})]
        elif isinstance(resource, GitSource):
            issues += check_git_source(resource.spec)
        elif isinstance(resource, DataSLA):
            issues += [
                *check_sla(resource.spec),
                *self._check_recipients(resource),
                *self._check_metric(resource),
            ]
        elif isinstance(resource, Topology):
            issues += check_topology(resource.spec)
        return issues

    def check_after_cycles(self) -> Iterator[Problem]:
        jobs = self.entries.get("Job", {})
        waits = {
            name: [each for each in entry.resource.spec.after if each != name]
            for name, entry in jobs.items()
            if isinstance(entry.resource, Job)
        }
        for cycle in sort_with_cycles(waits)[1]:
            message = (
                f"these Jobs wait for each other, so none would start: {' after '.join(reversed(cycle))}"
            )
            yield jobs[cycle[0]].place.problem(issue("AfterCycle", ("spec", "after"), message))

    def check_shared_tokens(self) -> Iterator[Problem]:
        jobs, holders = self.entries.get("Job", {}), dict[str, str]()
        specs = self._connections(list(self.entries.get("Connection", {})))
        for name in sorted(jobs) if rotating_secrets(specs) else ():
            used = {each: specs[each] for each in self._used_connections(name) & specs.keys()}
            for secret, connection in rotating_secrets(used).items():
                if (holder := holders.setdefault(secret, name)) != name:
                    yield jobs[name].place.problem(issue(SHARED, ("spec",), shared(connection, holder)))

    def _used_connections(self, name: str) -> set[str]:
        if not isinstance(job := self._sound("Job", name), Job):
            return set()
        if job.spec.task:
            return set(job.spec.task.connections)
        pipeline = self._sound("Pipeline", job.spec.pipeline_name)
        return connection_names(job, pipeline.spec) if isinstance(pipeline, Pipeline) else set()

    def check_order(self) -> Iterator[Problem]:
        entries = self.entries.get("Job", {})
        jobs = {name: job for name in entries if isinstance(job := self._sound("Job", name), Job)}
        found = list(check_pool_limits(jobs))
        if any(job.spec.schedule for job in jobs.values()):
            found += self._check_unfollowed_writers(jobs)
        return (entries[name].place.problem(each) for name, each in found)

    def _check_unfollowed_writers(self, jobs: dict[str, Job]) -> Iterator[tuple[str, Issue]]:
        # These load networkx, which would add a tenth to the start of every run.
        from headrace.analysis.discovery import Footprint, discover, footprint, task_footprint
        from headrace.analysis.rules.ordering import check_unfollowed_writers

        connections = self._connections(list(self.entries.get("Connection", {})))

        def finite_footprint(job: Job) -> Footprint | None:
            """That of a Job which is to run a task or a Pipeline of this set, in runs that end."""
            if job.spec.task:
                return task_footprint(job, connections)
            pipeline = self._sound("Pipeline", job.spec.pipeline_name)
            if not isinstance(pipeline, Pipeline) or job.spec.pinned_version is not None:
                return None
            graph = build_graph(pipeline.spec, all_values(pipeline.spec, job.spec.parameters, ANY_RUN))
            return None if continuous_origins(graph) else footprint(job, pipeline.spec, connections)

        footprints = (finite_footprint(job) for job in jobs.values() if job.spec.state == "Running")
        return check_unfollowed_writers(jobs, discover(filter(None, footprints)))

    def check_shared_outputs(self, namespace: str) -> Iterator[Problem]:
        jobs = self.entries.get("Job", {})
        found = {name: self._writing_graph(entry.resource) for name, entry in jobs.items()}
        graphs = {name: graph for name, graph in found.items() if graph}
        specs = self._connections(list(self.entries.get("Connection", {}))) if graphs else {}
        known = {name: config for name, each in specs.items() if (config := resolve_connection(each).model)}
        repeating = {
            name
            for name, entry in jobs.items()
            if isinstance(job := entry.resource, Job) and (job.spec.schedule or job.spec.after)
        }
        for name, each in (
            *self._shared_tables(graphs, known),
            *check_jobs_files(namespace, graphs, known),
            *check_removed_inputs(graphs, known),
            *check_replaced_inputs(graphs, repeating, known),
        ):
            yield jobs[name].place.problem(each)

    def _shared_tables(self, graphs: dict[str, Graph], known: Connections) -> Iterator[tuple[str, Issue]]:
        earlier: dict[str, list[TableWriter]] = {}
        for name, graph in graphs.items():
            job = self.entries["Job"][name].resource
            assert isinstance(job, Job)
            for writer in table_writers(graph, f"{job.metadata.namespace}/{job.parent or job.name}", known):
                others = earlier.setdefault(writer.place, [])
                if rival := first_rival(
                    writer, [each for each in others if each.owner.job != writer.owner.job]
                ):
                    message = (
                        f"stage '{writer.node.name}': {collision(writer.table, writer.owner, rival.owner)}"
                    )
                    yield name, issue("TablesCollide", ("spec", "pipeline"), message)
                others.append(writer)

    def _writing_graph(self, job: Resource | None) -> Graph | None:
        """That of a Job which is to run a Pipeline of this set, and may write through a Connection."""
        if not isinstance(job, Job):
            return None
        pipeline, spec = self._sound("Pipeline", job.spec.pipeline_name), job.spec
        if not isinstance(pipeline, Pipeline) or spec.pinned_version is not None or spec.state != "Running":
            return None
        if not any("connection" in stage.config and stage.inputs for stage in pipeline.spec.stages):
            return None
        # No two Jobs have one run.
        of_run = {**ANY_RUN, "run.id": job.name}
        return build_graph(pipeline.spec, all_values(pipeline.spec, spec.parameters, of_run))

    def _sound(self, kind: str, name: str) -> Resource | None:
        entry = self.entries.get(kind, {}).get(name)
        return entry.resource if entry and entry.sound else None

    def _connections(self, names: list[str]) -> dict[str, ConnectionSpec]:
        found = [self._sound("Connection", name) for name in names]
        return {each.name: each.spec for each in found if isinstance(each, Connection)}

    def _check_exists(self, kind: str, name: str, at: Steps, referrer: Resource) -> Iterator[Issue]:
        names = self.entries.get(kind, {})
        if name in names or self.blind:
            return
        others = [each for each in names if (kind, each) != (referrer.kind, referrer.name)]
        near = _close(name, others)
        looks_whole = self.extent == "folders" and {"Pipeline", "Job", kind} <= self.entries.keys()
        message = f"there is no {kind} '{name}' in these files"
        hint = f"; did you mean '{near[0]}'?" if near else ""
        if self.extent == "complete" or looks_whole or (near and self.extent != "partial"):
            yield issue(f"{kind}NotFound", at, message + hint)
        else:
            yield issue(f"{kind}NotFound", at, f"{message}, so it must exist in the cluster{hint}", "Warning")

    def _check_connections(self, pipeline: Pipeline, job: Job | None = None) -> Iterator[Issue]:
        given, state_store = (job.spec.parameters, job.spec.state_store) if job else ({}, None)
        graph = build_graph(pipeline.spec, all_values(pipeline.spec, given, ANY_RUN))
        for use in connection_uses(graph, state_store):
            if "${" not in use.name:
                yield from self._check_exists("Connection", use.name, use.steps, pipeline)
                found = check_use(use, self._connections([use.name]))
                yield from (each for each in found if each.code == "ConnectionType")

    def _check_recipients(self, sla: DataSLA) -> Iterator[Issue]:
        names = [each.connection for each in sla.spec.notify]
        for name, spec in self._connections(names).items():
            if spec.type != "http":
                message = f"the Connection '{name}' has the type {spec.type}, but http is needed"
                yield issue("ConnectionType", ("spec", "notify", names.index(name), "connection"), message)

    def _check_metric(self, sla: DataSLA) -> Iterator[Issue]:
        job = self._sound("Job", sla.spec.job or "")
        if isinstance(job, Job) and job.spec.task and (why := unfit_for_task(sla.spec)):
            yield issue("NotForTask", ("spec", "metric"), why)

    def _check_job(self, job: Job) -> list[Issue]:
        if task := job.spec.task:
            return [*validate_job(job), *check_task(job, self._connections(task.connections))]
        pipeline = self._sound("Pipeline", job.spec.pipeline_name)
        # A pinned version may be another than the one in the files.
        if not isinstance(pipeline, Pipeline) or job.spec.pinned_version is not None:
            return validate_job(job)
        own = validate_pipeline(pipeline.spec)
        if errors_in(own):
            return [*validate_job(job), *check_given(pipeline.spec, job.spec.parameters)]
        found = [each for each in check_job(job, pipeline.spec, {}) if each.code != "ConnectionNotFound"]
        found += self._check_connections(pipeline, job)
        reported = [*own, *self._check_connections(pipeline)]
        return [_at_job(each, pipeline) for each in found if each not in reported]


def _at_job(found: Issue, pipeline: Pipeline) -> Issue:
    """The pipeline is sound by itself, so what is wrong in it now comes from the Job's parameters."""
    if not found.path.startswith("spec.stages"):
        return found
    return found.but(
        path="spec.parameters", message=f"with these parameters, in '{pipeline.name}': {found.message}"
    )


def _references(resource: Resource) -> Iterator[tuple[str, str, Steps]]:
    if isinstance(resource, Job):
        if pipeline := resource.spec.pipeline:
            yield "Pipeline", pipeline.name, ("spec", "pipeline", "name")
        if task := resource.spec.task:
            yield from (("Connection", use.name, use.steps) for use in task_uses(task))
        yield from (("Job", name, ("spec", "after", index)) for index, name in enumerate(resource.spec.after))
        if store := resource.spec.state_store:
            yield "Connection", store.connection, ("spec", "stateStore", "connection")
    elif isinstance(resource, Topology):
        yield from (
            ("Job", name, ("spec", "jobs", index)) for index, name in enumerate(resource.spec.jobs or [])
        )
    elif isinstance(resource, DataSLA):
        measured = {"Job": resource.spec.job, "Topology": resource.spec.topology}
        yield from ((kind, name, ("spec", kind.lower())) for kind, name in measured.items() if name)
        for index, recipient in enumerate(resource.spec.notify):
            yield "Connection", recipient.connection, ("spec", "notify", index, "connection")
