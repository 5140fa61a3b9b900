"""From the resources of one namespace to the versions that its Jobs run, or would run."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TypeVar

from headrace.analysis.diff import pipeline_digest
from headrace.analysis.impact.comparison import compare
from headrace.analysis.impact.findings import Finding, allowed_by, names_in
from headrace.analysis.lineage import Deployment
from headrace.api.connection import Connection
from headrace.api.gitsource import GitSource
from headrace.api.job import Job
from headrace.api.pipeline import Pipeline, PipelineSpec
from headrace.api.resource import Resource
from headrace.api.revision import Revision

R = TypeVar("R", bound=Resource)


class Namespace:
    """Its resources as they are or, given `earlier`, as they would be after a change."""

    def __init__(self, resources: Iterable[Resource], earlier: "Namespace | None" = None) -> None:
        self.resources = {(each.kind, each.name): each for each in resources}
        self._earlier = earlier
        self.connections = {name: each.spec for name, each in self.of(Connection).items()}
        # By pipeline, each version under its number and under its digest, oldest first.
        self._versions: dict[str, dict[str, PipelineSpec]] = {}
        for name, versions in earlier._versions.items() if earlier else ():
            self._versions[name] = dict(versions)
        for spec in sorted((each.spec for each in self.of(Revision).values()), key=lambda each: each.version):
            if spec.pipeline:
                self._note(spec.name, spec.pipeline, str(spec.version), spec.digest)
        for name, pipeline in self.of(Pipeline).items():
            if not pipeline.spec.draft:
                self._note(name, pipeline.spec, pipeline_digest(pipeline.spec), "latest")

    def of(self, kind: type[R]) -> dict[str, R]:
        return {name: each for (_, name), each in sorted(self.resources.items()) if isinstance(each, kind)}

    @cached_property
    def deployments(self) -> dict[str, Deployment]:
        """Less backfills, which stand for the past, and Jobs whose version is not known."""
        specs = ((job, self._version(job)) for job in self.of(Job).values() if not job.spec.backfill)
        jobs = ((job if self._earlier else job.as_accepted(), spec) for job, spec in specs)
        tasks = (job for job in self.of(Job).values() if job.spec.task and not job.spec.backfill)
        found = {job.name: Deployment(job, spec, self.connections) for job, spec in jobs if spec}
        return found | {job.name: Deployment.of_task(job, self.connections) for job in tasks}

    def _note(self, pipeline: str, spec: PipelineSpec, *pins: str) -> None:
        self._versions.setdefault(pipeline, {}).update(dict.fromkeys((*pins, "latest"), spec))

    def _version(self, job: Job) -> PipelineSpec | None:
        pipeline, pin = job.spec.pipeline_name, job.spec.pinned_version
        if job.spec.task:
            return None
        versions = self._versions.get(pipeline, {})
        # It may have been kept from the version that it asks for.
        taken = [*job.status.accepted[-1:], str(job.status.version)] if self._earlier is None else []
        if found := next((versions[each] for each in taken if each in versions), None):
            return found
        if pin is None and ("Pipeline", pipeline) not in self.resources:
            # A Job whose Pipeline is gone stays on what it has.
            kept = self._earlier.deployments.get(job.name) if self._earlier else None
            return kept.pipeline if kept and not kept.job.spec.task else None
        return versions.get(str(pin or "latest"))


def check_change(before: Iterable[Resource], after: Iterable[Resource], allowed: str = "") -> list[Finding]:
    """Both are whole namespaces. `allowed` adds to what the annotations in `after` allow."""
    present = Namespace(before)
    return judge(present, Namespace(after, present), allowed)


def judge(before: Namespace, after: Namespace, allowed: str = "") -> list[Finding]:
    consenting = [*after.of(Job).values(), *after.of(Pipeline).values(), *after.of(GitSource).values()]
    old, new = before.deployments, after.deployments
    # A Job whose new version is not known is not thereby deleted.
    new = {name: old[name] for name in old.keys() & after.of(Job).keys()} | new
    rolled_back = [name for name in old.keys() & new.keys() if _goes_back(old[name], new[name])]
    findings = compare(old, new, allowed_by(consenting) | names_in(allowed), rolled_back)
    return [*findings, *_blind_spots(after)]


def _goes_back(old: Deployment, new: Deployment) -> bool:
    was, now, status = old.job.spec, new.job.spec, old.job.status
    if was.task or now.task or old.pipeline.stages == new.pipeline.stages:
        return False
    pin = now.pinned_version if was.pipeline_name == now.pipeline_name else None
    is_older = isinstance(pin, int) and pin < (status.version or 0)
    return is_older or pipeline_digest(new.pipeline) in status.accepted


def _blind_spots(after: Namespace) -> Iterator[Finding]:
    for name, job in after.of(Job).items():
        pipeline, pin, deployment = (
            job.spec.pipeline_name,
            job.spec.pinned_version,
            after.deployments.get(name),
        )
        version = f"version {pin}" if pin else "a published version"
        gaps = deployment.footprint.gaps if deployment else [f"{version} of '{pipeline}' is not at hand"]
        if gaps and not job.spec.backfill:
            message = f"what {name} reads and writes cannot be known: {gaps[0]}"
            yield Finding(severity="Unknown", code="UnknownJob", job=name, message=message)
