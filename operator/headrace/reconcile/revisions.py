"""Names and finds Revisions. They have no owner, so numbering goes on after a delete and re-apply."""

from collections.abc import Iterable

from headrace.analysis.diff import pipeline_digest
from headrace.api.pipeline import PipelineStatus
from headrace.api.resource import PIPELINE_LABEL, Metadata, Resource
from headrace.api.revision import Revision, RevisionSpec
from headrace.api.topology import TopologyStatus
from headrace.reconcile.view import ResourceReader


def revision_name(kind: str, name: str, version: int) -> str:
    """The kind leads and the number ends it, so no two kinds, names or versions share one."""
    return f"{kind.lower()}-{name}-v{version}"


def next_version(status: PipelineStatus | TopologyStatus, latest: RevisionSpec | None, digest: str) -> int:
    """If someone deleted the latest Revision, its number may return only with the same content."""
    return max((status.version or 0) + (status.digest != digest), latest.version + 1 if latest else 1)


def as_revision(of: Resource, label: str, spec: RevisionSpec) -> Revision:
    name = revision_name(spec.kind, spec.name, spec.version)
    metadata = Metadata(name=name, namespace=of.metadata.namespace, labels={label: of.name})
    return Revision(metadata=metadata, spec=spec)


def is_genuine(spec: RevisionSpec) -> bool:
    """Users create Revisions when they apply an export, and may have edited the file."""
    return spec.pipeline is not None and pipeline_digest(spec.pipeline) == spec.digest


def oldest_first(revisions: Iterable[Revision], kind: str, name: str) -> list[Revision]:
    own = (each for each in revisions if (each.spec.kind, each.spec.name) == (kind, name))
    return sorted(own, key=lambda each: each.spec.version)


def pipeline_revisions(view: ResourceReader, name: str) -> list[Revision]:
    return oldest_first(view.labelled(Revision, PIPELINE_LABEL, name), "Pipeline", name)


def find_revision(revisions: list[Revision], pin: int | str) -> Revision | None:
    """By number or by digest. Of several with one digest, the newest."""
    matching = (
        each for each in reversed(revisions) if str(pin) in (str(each.spec.version), each.spec.digest)
    )
    return next(matching, None)


def pinned_or_latest(revisions: list[Revision], pin: int | str | None) -> Revision | None:
    """What a Job with this `pipeline.version` asks for."""
    return next(reversed(revisions), None) if pin is None else find_revision(revisions, pin)
