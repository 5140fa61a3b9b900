"""Writes Topologies, with all that they need, as manifests for another namespace or cluster."""

import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from headrace.analysis.compile import connection_names
from headrace.analysis.connections import resolve_connection
from headrace.analysis.diff import pipeline_digest
from headrace.api.connection import Connection
from headrace.api.job import Job
from headrace.api.pipeline import Pipeline
from headrace.api.resource import API_VERSION, GROUP, MESSAGE_ANNOTATION, PIPELINE_LABEL
from headrace.api.revision import Revision
from headrace.api.sla import DataSLA
from headrace.api.topology import Topology
from headrace.control.ports import Body
from headrace.operations.answer import Answer, CommandError
from headrace.operations.client import NamespaceClient
from headrace.operations.namespace import ResourceIndex, read_namespace, topology_named
from headrace.operations.yaml_text import as_yaml
from headrace.reconcile.revisions import pinned_or_latest, pipeline_revisions
from headrace.reconcile.topology.survey import jobs_of

# kubectl applies files by name. A Pipeline that came before its Revisions would take their numbers.
_FILES = {
    "Revision": "1-revisions.yaml",
    "Connection": "2-connections.yaml",
    "Pipeline": "3-pipelines.yaml",
    "Job": "4-jobs.yaml",
    "Topology": "5-topologies.yaml",
    "DataSLA": "6-slas.yaml",
}
# Labels and annotations under these say who manages an object here, or what someone did to it here.
_LOCAL = (GROUP, "kubectl.kubernetes.io", "toolkit.fluxcd.io", "argocd.argoproj.io", "meta.helm.sh")
_Name = tuple[str, str]


async def export_topologies(client: NamespaceClient, names: Sequence[str], out: Path) -> Answer:
    index, bodies = await read_namespace(client)
    topologies = [topology_named(index, name) for name in names] or index.all(Topology)
    if not topologies:
        raise CommandError(f"there is no Topology in the namespace '{client.namespace}'")
    bundle = _Bundle(index, bodies)
    bundle.gather(topologies)
    documents: dict[str, list[Body]] = {}
    for (kind, _), manifest in sorted(bundle.manifests.items()):
        documents.setdefault(_FILES[kind], []).append(manifest)
    _write({name: as_yaml(each) for name, each in documents.items()}, out)
    needs = sorted(set(bundle.needs()))
    lines = [f"exported {len(bundle.manifests)} resources to {out}"]
    lines += ["the other side must have:", *(f"  {each}" for each in needs)] if needs else []
    exported = [f"{kind}/{name}" for kind, name in sorted(bundle.manifests)]
    return Answer({"path": str(out), "resources": exported, "needs": needs}, "\n".join(lines))


class _Bundle:
    def __init__(self, index: ResourceIndex, bodies: Mapping[_Name, Body]) -> None:
        self._index = index
        self._bodies = bodies
        self.manifests: dict[_Name, Body] = {}

    def gather(self, topologies: Sequence[Topology]) -> None:
        waiting = [job.name for each in topologies for job in jobs_of(each.spec, self._index)]
        for topology in topologies:
            self._add("Topology", topology.name)
            waiting += topology.spec.jobs or []
        while waiting:
            if ("Job", name := waiting.pop()) not in self.manifests:
                waiting += self._add_job(name).spec.after
        for sla in self._index.all(DataSLA):
            if all(reference in self.manifests for reference in sla.references()):
                self._add("DataSLA", sla.name)
                for recipient in sla.spec.notify:
                    self._add_connection(recipient.connection)

    def needs(self) -> Iterator[str]:
        for connection in self._index.all(Connection):
            if ("Connection", connection.name) in self.manifests:
                spec = connection.spec
                yield from (
                    f"the Secret '{ref.name}' with the key '{ref.key}'" for ref in spec.secrets.values()
                )
                if spec.type == "volume":
                    yield f"the PersistentVolumeClaim '{spec.config['claimName']}'"

    def _add(self, kind: str, name: str) -> Body:
        if (kind, name) not in self._bodies:
            raise CommandError(f"the export needs the {kind} '{name}', and there is none")
        return self.manifests.setdefault((kind, name), portable(self._bodies[kind, name]))

    def _add_job(self, name: str) -> Job:
        manifest, job = self._add("Job", name), self._index.get(Job, name)
        if job is None:
            raise CommandError(f"the Job '{name}' is not valid")
        if job.spec.task:
            for connection in job.spec.task.connections:
                self._add_connection(connection)
            return job
        pipeline, pin = job.spec.pipeline_name, job.spec.pinned_version
        history = pipeline_revisions(self._index, pipeline)
        revision = pinned_or_latest(history, pin)
        if revision is None or revision.spec.pipeline is None:
            raise CommandError(f"the Job '{name}' needs a version of '{pipeline}' that is not published")
        self._add_pipeline(history[-1])
        if pin is not None:
            # A number means something only here.
            manifest["spec"] = {
                **manifest["spec"],
                "pipeline": {"name": pipeline, "version": revision.spec.digest},
            }
            self._add("Revision", revision.name)["metadata"]["labels"] = {PIPELINE_LABEL: pipeline}
        for connection in connection_names(job, revision.spec.pipeline):
            self._add_connection(connection)
        return job

    def _add_pipeline(self, latest: Revision) -> None:
        """As it is published: a draft or a broken edit would run nothing over there."""
        name, content = latest.spec.name, latest.spec.pipeline
        manifest, present = self._add("Pipeline", name), self._index.get(Pipeline, name)
        if content and (
            not present or present.spec.draft or pipeline_digest(present.spec) != latest.spec.digest
        ):
            manifest["spec"] = content.model_dump(mode="json", exclude_defaults=True)

    def _add_connection(self, name: str) -> None:
        self._add("Connection", name)
        connection = self._index.get(Connection, name)
        if connection is None or resolve_connection(connection.spec).issues:
            raise CommandError(
                f"the Connection '{name}' is not valid, and so could hold a secret in plain text"
            )


def portable(body: Body) -> Body:
    """The manifest, without what belongs to the place where it is stored."""
    metadata = {"name": body["metadata"]["name"]}
    for field in ("labels", "annotations"):
        marks = body["metadata"].get(field, {}).items()
        if kept := {key: value for key, value in marks if not _is_local(key)}:
            metadata[field] = kept
    return {"apiVersion": API_VERSION, "kind": body["kind"], "metadata": metadata, "spec": body["spec"]}


def _is_local(key: str) -> bool:
    return "/" in key and key.partition("/")[0].endswith(_LOCAL) and key != MESSAGE_ANNOTATION


def _write(files: Mapping[str, str], out: Path) -> None:
    try:
        if out.suffix.lower() == ".zip":
            out.parent.mkdir(parents=True, exist_ok=True)
            with zipfile.ZipFile(out, "x", zipfile.ZIP_DEFLATED) as archive:
                for name, text in sorted(files.items()):
                    archive.writestr(name, text)
            return
        out.mkdir(parents=True, exist_ok=True)
        if any(out.iterdir()):
            raise CommandError(f"{out} is not empty")
        for name, text in files.items():
            (out / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise CommandError(f"cannot write {out}: {error.strerror}") from None
